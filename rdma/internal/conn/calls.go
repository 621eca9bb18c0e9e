package conn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anyrdma/anyrdma/rdma/internal/flow"
)

// This file has what package rpc needs beyond messages: small ones that never wait, and large
// bodies that have no order and go where the receiver says.

// Urgency says when a posted message leaves.
type Urgency uint8

// The urgencies.
const (
	// Now posts it before Post returns.
	Now Urgency = iota
	// Soon lets the goroutines that are ready to run add theirs first.
	Soon
	// Later leaves it for the next call that waits, which the caller vouches for.
	Later
)

// Post is Send for a message of at most wire.MaxWhole bytes, and never waits for the peer. If that
// has no room, the message waits here, so the caller must bound how many it posts.
func (c *Conn) Post(when Urgency, parts ...[]byte) error {
	c.mu.Lock()
	if !c.flow.Life.IsOpen() || !c.flow.Out.IsOpen() {
		defer c.leave()
		return c.sendError()
	}
	size := SizeOf(parts)
	if c.poster.timed = false; when == Now {
		if handled, err := c.sendLone(parts, size, false); handled {
			return err
		}
	}
	if fault := c.flow.Out.Whole(parts, size, false); fault != nil {
		return c.failSend(fault)
	}
	switch {
	case when == Now:
		c.flush()
	case c.flow.Out.Ready():
		c.pump()
	}
	if when == Later {
		c.mu.Unlock()
		return nil
	}
	c.poster.lax = when == Soon
	c.leave()
	return nil
}

// SendBody sends the size bytes of parts to where the peer expects the body with that id, which is
// not 0. It returns as Send does, with grace in place of Config.CancelGrace. Messages and other
// bodies pass between its pieces. Unless it was committed, the peer never gets it whole.
func (c *Conn) SendBody(ctx context.Context, id uint64, parts [][]byte, size int, grace time.Duration) (committed bool, err error) {
	c.mu.Lock()
	defer c.leave()
	return c.sendPieces(ctx, &flow.Outgoing{Body: id, Parts: parts, Size: size}, grace)
}

// Body is one that is expected.
type Body = flow.Body

// Expect has the body with the given id land in dst, which is in use until RecvRecords gives the
// body or until Forget. The pieces of a body that is not expected when their turn comes are dropped.
func (c *Conn) Expect(b *Body, id uint64, dst []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flow.In.Expect(b, id, dst)
}

// Forget gives up an expected body for a call that fails with err. It returns when nothing writes
// to its memory, as a cancelled Recv does.
func (c *Conn) Forget(b *Body, err error) error {
	c.Drop(b)
	c.mu.Lock()
	defer c.leave()
	return c.awaitMemory(err, c.cfg.CancelGrace, b.Busy, hasTransfers)
}

// Drop is Forget without the wait, for memory that is left to the collector.
func (c *Conn) Drop(b *Body) {
	c.mu.Lock()
	defer c.leave()
	c.flow.In.Forget(b)
	c.flush()
}

// Progress returns how many bytes of messages and bodies have moved, in either direction.
func (c *Conn) Progress() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.flow.Progress()
}

// RecvRecords is Recv for a connection that carries calls. It returns either the records of some
// small messages, in buf's storage as far as they fit, or an expected body that has become whole.
// With needRoom it first waits until the peer has taken most of what was posted.
func (c *Conn) RecvRecords(ctx context.Context, buf []byte, needRoom bool) (records []byte, whole *Body, err error) {
	c.mu.Lock()
	defer c.leave()
	for needRoom && c.flow.Life.IsOpen() && c.flow.Out.IsOpen() && c.flow.Out.IsBackedUp() {
		if err := c.wait(ctx, &c.waiters.writer); err != nil {
			return nil, nil, err
		}
	}
	if err := c.receiving.enter(ctx, &c.mu); err != nil {
		return nil, nil, err
	}
	defer c.endReceive()
	in := &c.flow.In
	for err = c.recvError(); err == nil; {
		records, fault := in.TakeRecords(buf[:0])
		if len(records) > 0 {
			c.refuse(fault)
			return records, nil, nil
		}
		step := flow.Wait
		if fault == nil {
			whole, step, fault = in.Assemble(nil)
		}
		switch {
		case step == flow.Done && whole.ID() != 0:
			return nil, whole, nil
		case step == flow.Done, step == flow.Grow:
			err = c.awaitData(ctx, errors.New("a large message among calls"))
		case step == flow.Wait, fault != nil:
			err = c.awaitData(ctx, fault)
		default:
			err = c.makeRoom()
		}
	}
	return nil, nil, err
}

// Reject ends the connection for a peer that has sent what violation describes, and returns the cause.
func (c *Conn) Reject(violation error) error {
	c.mu.Lock()
	defer c.leave()
	return c.reject(violation)
}

// IsExposed reports whether the peer can reach any Region.
func (c *Conn) IsExposed() bool {
	return c.own.IsExposed() || c.cfg.Group != nil && c.cfg.Group.IsExposed()
}

// AwaitCancelled returns when no Read or Write is in progress whose context has ended. A message
// that is sent afterwards arrives behind all that those have written.
func (c *Conn) AwaitCancelled() {
	if c.transferring.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.leave()
	if !slices.ContainsFunc(c.waiters.out, (*call).isCancelled) {
		return
	}
	cancelled := slices.DeleteFunc(slices.Clone(c.waiters.out), func(k *call) bool { return !k.isCancelled() })
	_ = c.await(context.Background(), func() bool { return !slices.ContainsFunc(cancelled, (*call).isCancelled) })
}

func (k *call) isCancelled() bool { return k.ctx != nil && k.ctx.Err() != nil }
