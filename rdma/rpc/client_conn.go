package rpc

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/internal/pool"
	"github.com/anyrdma/anyrdma/rdma/internal/conn"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
)

// maxCached bounds the memory that a connection keeps for the replies that it fetches.
const maxCached = 64 << 20

// clientConn is the client's end of a connection. Somebody reads it whenever the server owes
// something: a caller that is alone, and otherwise a goroutine.
type clientConn struct {
	channel
	slots    chan struct{} // a token for each of calls
	retired  chan struct{} // closed once it takes no more calls
	ended    chan struct{} // closed with err
	unusable atomic.Bool   // follows retired, and is quicker to ask
	answered atomic.Bool   // some call has been

	calls    map[uint64]*pending // those that the server has not answered, also if cancelled
	spare    []*pending
	callers  int // those that have yet to return, also if answered
	lastID   uint64
	reading  bool
	yielding bool   // the reader is about to read on, which sends what has been posted
	method   []byte // of the call that is being posted
	cache    pool.Cache
	buf      []byte // the reader's
	read     func() // bound once, so that starting the reader allocates nothing
}

func newClientConn(impl *conn.Conn) *clientConn {
	c := &clientConn{channel: channel{conn: impl}, retired: make(chan struct{}), ended: make(chan struct{}), calls: map[uint64]*pending{}}
	c.read, c.cache.Limit = c.readWhileOwed, maxCached
	return c
}

// greet comes before any other use.
func (c *clientConn) greet(ctx context.Context) error {
	c.sayHello(clientMagic, 0)
	calls, err := c.awaitHello(ctx, serverMagic)
	c.slots = make(chan struct{}, calls)
	return err
}

func (c *clientConn) isUsable() bool {
	return c != nil && !c.unusable.Load() && c.conn.Life().Err() == nil
}

// supervise frees the connection once it has ended, or the client's life has.
func (c *clientConn) supervise(life context.Context) {
	select {
	case <-life.Done():
		c.mu.Lock()
		c.end(errClientClosed)
		c.mu.Unlock()
	case <-c.ended:
	case <-c.conn.Life().Done():
		c.mu.Lock()
		c.retire()
		c.keepReading() // Answers may have arrived before the end.
		c.mu.Unlock()
		<-c.ended
	}
	hangUp(c.public())
}

// end fails every call with the first cause.
func (c *clientConn) end(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	c.retire()
	for _, p := range c.calls {
		p.lost = true
		c.finish(p, err)
	}
	close(c.ended)
}

func (c *clientConn) retire() {
	if !c.unusable.Swap(true) {
		close(c.retired)
	}
}

// isOwed reports whether the server has more to send. On a retired connection that is its close.
func (c *clientConn) isOwed() bool { return c.err == nil && (len(c.calls) > 0 || c.unusable.Load()) }

// keepReading starts the reading goroutine if there is need of one.
func (c *clientConn) keepReading() {
	if !c.reading && c.isOwed() {
		c.reading = true
		go c.read()
	}
}

func (c *clientConn) readWhileOwed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.isOwed() {
		owed := len(c.calls)
		if c.readOnce(context.Background()); len(c.calls) < owed {
			c.yieldToCallers()
		}
	}
	c.reading = false
}

// yieldToCallers lets the callers that have been answered go first, so that their next calls leave together.
func (c *clientConn) yieldToCallers() {
	c.yielding = true
	if c.yield(); c.callers > len(c.calls) {
		c.yield() // The scheduler has come back early, as it does after 61 goroutines.
	}
	c.yielding = false
}

// readOnce takes in what comes next, unless ctx ends first.
func (c *clientConn) readOnce(ctx context.Context) {
	records, whole, err := c.receive(ctx, &c.buf, false)
	if err != nil {
		if err != ctx.Err() { //nolint:errorlint // An error that only wraps it is the connection's end.
			c.end(err)
		}
		return
	}
	if whole != nil {
		if p := c.calls[whole.ID()]; p != nil {
			p.expecting = false
			c.finish(p, nil)
		}
	}
	var n note
	for len(records) > 0 && c.err == nil {
		if records, err = n.parse(records); err == nil {
			err = c.take(&n)
		}
		if err != nil {
			c.end(c.conn.Reject(err))
		}
	}
}

// take acts on a note. Its error describes what the peer sent.
func (c *clientConn) take(n *note) error {
	if n.kind == kindGoAway {
		c.goAway(n.id)
		return nil
	}
	switch p := c.calls[n.id]; {
	case n.kind == kindCancelled: // It may follow the answer.
		if p != nil {
			p.quiet = true
			notify(p.wake)
		}
	case p == nil && n.kind == kindFailure && n.id <= c.lastID: // Both sides have given a large reply up.
	case p == nil:
		return unexpected(n)
	case n.kind == kindFailure:
		var err error = &Error{Code: n.code, Message: printable(n.body)}
		if n.flag {
			err = notRun(err)
		}
		c.finish(p, err)
	case n.kind == kindReady && p.stage <= sentInline && p.size > 0:
		p.stage = asked
		notify(p.wake)
	case n.kind == kindLease && p.isAwaitingReply() && len(p.leases) < flow.MaxLeases:
		p.leases = append(p.leases, n.lease)
	case n.kind == kindReply && p.isAwaitingReply():
		c.finish(p, p.takeReply(n.body))
	case n.kind == kindLargeReply && p.isAwaitingReply():
		return c.expectReply(p, n.size, n.flag)
	default:
		return unexpected(n)
	}
	return nil
}

func (p *pending) takeReply(reply []byte) (err error) {
	if !p.abandoned {
		p.reply = slices.Grow(p.reply[:0], len(reply))[:len(reply)]
		_, err = memfault.Copy(p.reply, reply)
	}
	return err
}

// goAway takes the server's word that it runs no call after last.
func (c *clientConn) goAway(last uint64) {
	c.retire()
	for id, p := range c.calls {
		if id > last {
			c.finish(p, errRetired)
		}
	}
}

// expectReply says where a large reply goes, whose pieces follow.
func (c *clientConn) expectReply(p *pending, size int, lent bool) error {
	if size > c.conn.MaxMessageSize() {
		return fmt.Errorf("a reply of %d bytes, over the limit of %d", size, c.conn.MaxMessageSize())
	}
	id, reply, where := p.id, p.reply, inBuffer
	if p.stage = receiving; !p.abandoned && (size > cap(reply) || lent && !p.inRegion) {
		c.mu.Unlock() // Clearing that much memory takes time.
		if size > cap(reply) {
			reply, where = make([]byte, size), inNewSlice
		} else {
			reply, where = c.cache.Get(size), inCache
		}
		c.mu.Lock()
	}
	if c.calls[id] == p && !p.abandoned {
		p.reply, p.landing, p.expecting = reply[:size], where, true
		c.conn.Expect(&p.body, id, p.reply)
		return nil
	}
	if where == inCache {
		c.cache.Put(reply)
	}
	if c.calls[id] == p {
		c.finish(p, nil) // Its pieces are dropped.
	}
	return nil
}

// finish ends a call that the server will say no more about.
func (c *clientConn) finish(p *pending, err error) {
	if !p.lost && !c.answered.Load() {
		c.answered.Store(true)
	}
	if delete(c.calls, p.id); p.abandoned {
		c.releaseLeases(p)
	}
	<-c.slots
	if p.finished, p.err = true, err; p.stopSending != nil {
		p.stopSending()
	}
	notify(p.wake)
}
