package rpc

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/anyrdma/anyrdma/internal/pool"
	"github.com/anyrdma/anyrdma/rdma"
	"github.com/anyrdma/anyrdma/rdma/internal/conn"
)

// Call is a call as its handler sees it. Request and Reply may be used until the handler returns.
type Call struct {
	conn    *serverConn
	id      uint64
	method  *tally
	request []byte
	ctx     callContext
	// request lies in the reader's records, or else in one of these.
	buffer   *pool.Buffer
	borrowed []byte

	// The channel's lock guards the rest.
	body     *requestBody // while the request is on its way
	answered bool
	left     bool // the caller has
	outcome  outcome
	posting  time.Duration // the time in Reply that is not the handler's
}

// requestBody is a request that the client has been asked for.
type requestBody struct {
	conn.Body
	// claim reports whether the call goes on. If not, its context has ended and giveUp has started.
	claim func() bool
}

// Request returns the caller's request. It is valid until the handler returns.
func (c *Call) Request() []byte { return c.request }

// Conn returns the connection that the call came on. Its TLS, RemoteAddr, PrivateData and Route say
// who called. It also serves for Regions and one-sided transfers, but not to send or receive.
func (c *Call) Conn() *rdma.Conn { return c.conn.public() }

// Reply answers the call with the bytes of parts, one after the other, and returns when parts may
// be reused. What the handler returns after that is not sent. A call has one reply: a second fails,
// unless the first was refused for its size or because ctx had already ended. The caller then has
// its memory back, so finish the call's Reads and Writes first.
//
// A reply of up to 31 KiB is queued at once. A larger one may wait for the client, until ctx or the
// call's context ends. Its parts that lie in an [rdma.Region] with [rdma.AccessRemoteRead] are not
// copied, if they have 1 KiB each and more than 32 KiB in a row: the client fetches them from there.
func (c *Call) Reply(ctx context.Context, parts ...[]byte) error {
	sc, size := c.conn, conn.SizeOf(parts)
	if err := cmp.Or(ctx.Err(), sc.checkSize("reply", size)); err != nil {
		return err
	}
	if ctx != &c.ctx {
		c.awaitTransfers()
	}
	var held conn.Hold
	if size > maxInline {
		held = sc.conn.Hold(parts...)
		defer held.Release()
	}
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if size <= maxInline {
		return c.answer(replied, &note{kind: kindReply, id: c.id}, parts...)
	}
	return c.sendReply(ctx, size, slices.Clone(parts), held.IsReadable()) // The copy keeps a small reply's parts off the heap.
}

// awaitTransfers waits for those under the call's context, if that has ended.
func (c *Call) awaitTransfers() {
	if c.ctx.Err() != nil {
		c.ctx.cancel() // It waits for the derived contexts.
		c.conn.conn.AwaitCancelled()
	}
}

// sendReply sends a large reply. It releases the lock meanwhile.
func (c *Call) sendReply(ctx context.Context, size int, parts [][]byte, lent bool) error {
	sc := c.conn
	if !sc.hasLoneCall() {
		sc.inline.takeOver(c) // A lone call is left to the watch, since most replies are out by then.
	}
	// The client may take the call for ended from here on, and make another in its place.
	if err := c.answer(gaveUp, &note{kind: kindLargeReply, id: c.id, size: size, flag: lent}); err != nil {
		return err
	}
	sc.stalls.begin(0)
	sc.mu.Unlock()
	start, either := now(), context.Context(&c.ctx)
	if ctx != either {
		var cancel context.CancelFunc
		either, cancel = context.WithCancel(either)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
	}
	whole, err := sc.conn.SendBody(either, c.id, parts, size, sc.quota.server.stallTimeout)
	if !whole {
		c.awaitTransfers()
	}
	sc.mu.Lock()
	c.posting += now() - start
	if sc.stalls.end(0); whole {
		c.outcome = replied
	} else if sc.err == nil { // Otherwise the connection's end tells the client, and names the cause.
		_ = sc.post(conn.Now, failure(c.id, &Error{Message: "the server gave up its reply: " + err.Error()}, false))
	}
	if err != nil {
		return cmp.Or(sc.err, ctx.Err(), err)
	}
	return nil
}

// answer sends the note that answers the call, unless that has been done. The reader sends its own
// answers together, and so do handlers that run side by side. That of a lone call leaves at once.
func (c *Call) answer(o outcome, n *note, parts ...[]byte) error {
	sc := c.conn
	if c.answered {
		return errAnswered
	}
	if sc.err != nil {
		return sc.err
	}
	c.answered, c.outcome = true, o
	sc.unanswered--
	lone := sc.hasLoneCall()
	if sc.inline.call == c && !lone || n.kind == kindLargeReply {
		return sc.post(conn.Later, n, parts...)
	}
	when, start := conn.Soon, now()
	if lone {
		when = conn.Now
	}
	err := sc.post(when, n, parts...)
	c.posting += now() - start
	return err
}

// awaitMemory is for a call whose request has to wait for memory. It takes the lock.
func (c *Call) awaitMemory(size int) {
	memory, err := c.conn.quota.borrow(&c.ctx, size)
	if err != nil {
		c.refuse(err)
		return
	}
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	c.ask(conn.Now, memory)
}

// ask has the client send the request. The call takes a place only once that has come, so a slow
// one keeps no other handler from running.
func (c *Call) ask(when conn.Urgency, memory []byte) {
	sc, body := c.conn, new(requestBody)
	c.body, c.borrowed, c.request = body, memory, slices.Clip(memory)
	sc.conn.Expect(&body.Body, c.id, memory)
	sc.stalls.begin(len(memory))
	body.claim = context.AfterFunc(&c.ctx, c.giveUp)
	_ = sc.post(when, &note{kind: kindReady, id: c.id}) // The reader tells of a failure.
}

// endAsking undoes ask.
func (c *Call) endAsking() (body *requestBody) {
	c.conn.stalls.end(len(c.borrowed))
	body, c.body = c.body, nil
	return body
}

// giveUp ends a call whose context has ended before its request has come. It takes the lock.
func (c *Call) giveUp() {
	c.conn.mu.Lock()
	body := c.endAsking()
	c.conn.mu.Unlock()
	c.refuse(c.conn.conn.Forget(&body.Body, c.ctx.Err()))
}

// awaitPlace runs a call that has its request, once its turn has come.
func (c *Call) awaitPlace() {
	if err := c.conn.quota.enter(&c.ctx); err != nil {
		c.refuse(err)
	} else {
		c.run()
	}
}

// refuse ends a call that has not run.
func (c *Call) refuse(err error) {
	c.stop()
	c.finish(gaveUp, failure(c.id, errorOf(err), true))
}

// run runs the handler of a call that has its place.
func (c *Call) run() {
	start, returned := now(), false
	o, last := replied, note{kind: kindReply, id: c.id}
	defer func() {
		if !returned { // It has panicked, or ended its goroutine.
			o, last = panicked, *c.panicked(recover())
		}
		took := now() - start
		c.stop()
		c.conn.quota.leave()
		c.method.note(took - c.finish(o, &last))
	}()
	if err := c.method.handler(&c.ctx, c); err != nil {
		o, last = failed, *failure(c.id, errorOf(err), false)
		if c.ctx.Err() != nil {
			o = gaveUp
		}
	}
	returned = true
}

// panicked logs a handler's panic, and returns an answer that gives none of the server's data away.
func (c *Call) panicked(value any) *note {
	c.conn.server.logger().Error("rpc: handler panicked", slog.String("method", c.method.name),
		slog.Any("remote", c.Conn().RemoteAddr()), slog.String("panic", fmt.Sprint(value)), slog.String("stack", string(debug.Stack())))
	return failure(c.id, &Error{Code: CodePanic, Message: "the handler panicked"}, false)
}

// stop ends the call's context, waits for the transfers under that, and gives the request's memory back.
func (c *Call) stop() {
	c.ctx.cancel()
	c.conn.conn.AwaitCancelled()
	pool.Put(c.buffer)
	c.conn.quota.giveBack(c.borrowed)
}

// finish ends a call that has stopped, with last as its answer if it has none. It returns the time
// that Reply spent on posting.
func (c *Call) finish(o outcome, last *note) (posting time.Duration) {
	sc := c.conn
	sc.mu.Lock()
	defer sc.mu.Unlock()
	posting = c.posting
	_ = c.answer(o, last) // It may have one, and the reader tells of a failure.
	c.method.counts[c.outcome]++
	sc.remove(c)
	return posting
}
