package rpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/pool"
	"github.com/anyrdma/anyrdma/rdma/internal/conn"
)

var errStalled = errors.New("the client held up a large request or reply for Server.StallTimeout while others waited")

// serverConn is the server's end of a connection. One goroutine at a time reads it.
type serverConn struct {
	channel
	server *Server
	quota  quota
	inline inlineWatch
	stalls stallWatch

	unread     []byte           // the rest of the records that the reader is on
	calls      map[uint64]*Call // those whose handler has not returned
	unanswered int
	lastID     uint64
	lastMethod *tally // saves most lookups
	tallies    map[*method]*tally
	unknown    uint64 // calls of methods that have no handler
	greeted    bool   // this side's hello has been sent
	started    bool   // a handler has been, since the reader last received
	draining   bool
	freed      bool
}

func newServerConn(s *Server, impl *conn.Conn) *serverConn {
	c := &serverConn{channel: channel{conn: impl}, server: s, calls: map[uint64]*Call{}, tallies: map[*method]*tally{}}
	c.quota.init(s.limits)
	c.inline = inlineWatch{mu: &c.mu, read: c.read}
	c.stalls = stallWatch{mu: &c.mu, timeout: s.limits.stallTimeout, progress: impl.Progress, stalled: func() {
		if c.quota.othersWait() {
			c.end(errStalled)
		}
	}}
	return c
}

// serve takes the lock.
func (c *serverConn) serve() {
	c.mu.Lock()
	c.greet()
	c.mu.Unlock()
	if _, err := c.awaitHello(context.Background(), clientMagic); err != nil {
		c.fail(err)
	}
	c.read()
}

// greet sends the hello, unless that has been done.
func (c *serverConn) greet() {
	if !c.greeted {
		c.greeted = true
		c.sayHello(serverMagic, c.quota.server.connCalls)
	}
}

// read is the reader. It takes the lock, and returns when the connection has ended or another has taken over.
func (c *serverConn) read() {
	var buf []byte // A reader that was replaced keeps its own, for the handler that it is running.
	c.mu.Lock()
	for reading := true; reading && c.err == nil; {
		if call := c.step(&buf); call != nil {
			c.inline.enter(call)
			c.mu.Unlock()
			call.run()
			c.mu.Lock()
			reading = c.inline.leave(call)
		}
	}
	c.mu.Unlock()
}

// step takes in what comes next, and returns a call that the reader is to run.
func (c *serverConn) step(buf *[]byte) *Call {
	if len(c.unread) == 0 {
		return c.readMore(buf)
	}
	call, err := c.takeNote()
	if err != nil {
		c.end(c.conn.Reject(err))
	}
	return call
}

// readMore sends the answers to the last records, together, and then receives. It takes nothing
// from a client that leaves its answers unread.
func (c *serverConn) readMore(buf *[]byte) *Call {
	if c.started {
		c.started = false
		c.yield()
	}
	records, whole, err := c.receive(context.Background(), buf, true)
	if c.unread = records; err != nil {
		c.end(err)
	}
	if whole == nil {
		return nil
	}
	call := c.calls[whole.ID()]
	if call == nil || call.body == nil || !call.body.claim() {
		return nil
	}
	switch call.endAsking(); {
	case !c.quota.tryEnter():
		go call.awaitPlace()
	case call.method.isQuick():
		return call
	default:
		c.start(call)
	}
	return nil
}

// hasLoneCall reports, during a call, whether no other is running or waiting to be read.
func (c *serverConn) hasLoneCall() bool { return len(c.calls) == 1 && len(c.unread) == 0 }

// start runs a call that has its request and its place, in a goroutine.
func (c *serverConn) start(call *Call) {
	c.started = true
	go call.run()
}

// takeNote takes the next note. It returns a call that the reader is to run. Its error describes what the peer sent.
func (c *serverConn) takeNote() (_ *Call, err error) {
	var n note
	switch c.unread, err = n.parse(c.unread); {
	case err != nil:
		return nil, err
	case n.kind == kindCall:
		return c.accept(&n)
	case n.kind != kindCancel || n.id > c.lastID && !c.draining:
		return nil, unexpected(&n)
	}
	if call := c.calls[n.id]; call != nil && !call.left {
		if call.left = true; n.expired {
			call.ctx.expire()
		} else {
			call.ctx.cancel()
		}
		if n.flag {
			go c.confirmCancel(n.id)
		}
	} else if call == nil && n.flag {
		c.tell(kindCancelled, n.id) // A large reply is the last that the client has heard.
	}
	return nil, nil
}

// confirmCancel tells the client once the call's transfers have stopped. It takes the lock.
func (c *serverConn) confirmCancel(id uint64) {
	c.conn.AwaitCancelled()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tell(kindCancelled, id)
}

// accept starts a call, or returns it for the reader to run.
func (c *serverConn) accept(n *note) (*Call, error) {
	switch {
	case c.draining:
		return nil, nil // The client has been told that it will not run.
	case n.id <= c.lastID:
		return nil, fmt.Errorf("call %d after call %d", n.id, c.lastID)
	case c.unanswered == c.quota.server.connCalls:
		return nil, fmt.Errorf("more than %d calls at once", c.unanswered)
	case n.size > c.conn.MaxMessageSize():
		return nil, fmt.Errorf("a request of %d bytes, over the limit of %d", n.size, c.conn.MaxMessageSize())
	}
	if c.lastID = n.id; c.lastMethod == nil || c.lastMethod.name != string(n.method) {
		c.lastMethod = c.tallyOf(c.server.lookUp(n.method))
	}
	if c.lastMethod == nil {
		c.unknown++
		_ = c.post(conn.Later, failure(n.id, &Error{Code: CodeUnknownMethod, Message: fmt.Sprintf("unknown method %q", n.method)}, true))
		return nil, nil
	}
	call := &Call{conn: c, id: n.id, method: c.lastMethod}
	if n.timeout > 0 {
		call.ctx.deadline = time.Now().Add(n.timeout)
	}
	c.calls[n.id] = call
	c.unanswered++
	switch {
	case n.size > maxInline:
		if memory := c.quota.tryBorrow(n.size); memory != nil {
			call.ask(conn.Later, memory)
		} else {
			go call.awaitMemory(n.size)
		}
	case !c.quota.tryEnter():
		if n.size == 0 {
			go call.awaitPlace()
		} else {
			go call.awaitMemory(n.size) // It asks for the request again, so that the memory counts.
		}
	case call.method.isQuick():
		call.request = n.body
		return call, nil
	default:
		call.buffer = pool.Get(n.size)
		call.request = call.buffer.Bytes[:n.size:n.size]
		copy(call.request, n.body)
		c.start(call)
	}
	return nil, nil
}

func failure(id uint64, err *Error, notRun bool) *note {
	return &note{kind: kindFailure, id: id, code: err.Code, flag: notRun, body: []byte(err.Message[:min(len(err.Message), maxText)])}
}

// drain has the connection closed once the calls that have arrived are done. It takes the lock.
func (c *serverConn) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.draining || c.err != nil {
		return
	}
	c.draining = true
	c.greet()
	if c.tell(kindGoAway, c.lastID); len(c.calls) == 0 {
		go c.close()
	}
}

// remove forgets a call whose handler has returned.
func (c *serverConn) remove(call *Call) {
	if delete(c.calls, call.id); len(c.calls) > 0 {
		return
	}
	if c.freed {
		c.server.removeConn(c)
	} else if c.draining && c.err == nil {
		go c.close()
	}
}

// close lets the open leases end, and delivers the last answers. The reader then finds the connection closed.
func (c *serverConn) close() {
	_ = c.conn.AwaitLeases(context.Background()) // Shutdown aborts the connection if its time runs out.
	_ = c.public().Close()                       // A client that missed an answer learns that from its own end.
}

// fail is end without the lock.
func (c *serverConn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(err)
}

// end cancels every call, and frees the connection.
func (c *serverConn) end(err error) {
	if c.err != nil {
		return
	}
	if c.err = err; errors.Is(err, errStalled) {
		c.conn.Fail(endpoint.CauseTimedOut, err)
	}
	for _, call := range c.calls {
		call.ctx.cancel()
	}
	go c.free(err)
}

func (c *serverConn) free(cause error) {
	if errors.Is(cause, errStalled) || errors.Is(cause, endpoint.CauseProtocolError) || errors.Is(cause, endpoint.CauseIncompatible) {
		c.server.logger().Debug("rpc: client dropped", slog.Any("remote", c.conn.Peer().Remote), slog.Any("error", cause))
	}
	if errors.Is(cause, ErrServerClosed) {
		c.conn.Abort()
	}
	hangUp(c.public())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.freed = true; len(c.calls) == 0 {
		c.server.removeConn(c)
	}
}
