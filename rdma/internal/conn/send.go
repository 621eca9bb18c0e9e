package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// Send sends the one message that parts make together.
func (c *Conn) Send(ctx context.Context, parts [][]byte) error {
	size := SizeOf(parts)
	if handled, err := c.sendAtOnce(ctx, parts, size, false); handled {
		return err
	}
	err := c.sending.enter(ctx, &c.mu)
	if err == nil {
		err = c.send(ctx, parts, size, true)
		c.endSend()
	}
	c.leave()
	return err
}

// sendAtOnce takes the lock, and reports whether a small message, or a few of a stream's bytes, have
// needed no turn: they have joined a burst that the driver is about to see to, or have left alone.
// If so, it has unlocked again.
func (c *Conn) sendAtOnce(ctx context.Context, parts [][]byte, size int, stream bool) (handled bool, err error) {
	c.mu.Lock()
	free := !c.sending.held && c.flow.Life.IsOpen() && ctx.Err() == nil
	if free && !c.poster.due && c.isLone() {
		return c.sendLone(parts, size, stream)
	} else if !free || !c.poster.due {
		return false, nil
	}
	if handled, err = c.flow.Out.Join(parts, size, stream); err != nil {
		return true, c.failSend(err)
	} else if handled {
		c.poster.replied = false
		c.mu.Unlock()
	}
	return handled, nil
}

// failSend ends the connection for a message that could not be read, and unlocks.
func (c *Conn) failSend(fault error) error {
	defer c.leave()
	c.fault(fault)
	return c.sendError()
}

// SendBatch sends each of msgs, with no other between them.
func (c *Conn) SendBatch(ctx context.Context, msgs [][]byte) (n int, err error) {
	c.mu.Lock()
	defer c.leave()
	if err := c.sending.enter(ctx, &c.mu); err != nil {
		return 0, err
	}
	for ; n < len(msgs); n++ {
		if err = c.send(ctx, msgs[n:n+1], len(msgs[n]), false); err != nil {
			break
		}
	}
	c.endSend()
	return n, err
}

// Write sends the next bytes of a stream, and returns how many it has taken.
func (c *Conn) Write(ctx context.Context, p []byte) (n int, err error) {
	if handled, err := c.sendAtOnce(ctx, [][]byte{p}, len(p), true); err != nil {
		return 0, err
	} else if handled {
		return len(p), nil
	}
	defer c.leave()
	if err := c.sending.enter(ctx, &c.mu); err != nil {
		return 0, err
	}
	defer c.endSend()
	out, large := &c.flow.Out, len(p) > wire.MaxWhole
	lend := large || c.lends(len(p))
	for err = c.sendError(); err == nil; {
		taken, fault := out.Write(p[n:], lend)
		if c.fault(fault); n+taken == len(p) && fault == nil {
			n = len(p)
			break
		}
		if n += taken; fault == nil {
			err = c.wait(ctx, &c.waiters.writer)
		}
		err = cmp.Or(c.sendError(), err)
	}
	if lend {
		err = c.reclaim(ctx, &c.waiters.writer, large && err == nil, err)
	}
	return n, err
}

// Flush returns when the peer's library holds every message that has been sent.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.leave()
	out := &c.flow.Out
	if c.flow.Life.Released() {
		return c.closedError()
	}
	sent := out.Committed()
	err := c.await(ctx, func() bool {
		if out.Delivered(sent) || out.PeerStopped() {
			return true
		}
		c.flow.Confirm(sent)
		return false
	})
	switch {
	case err != nil || out.Delivered(sent):
		return err
	case out.PeerStopped():
		return ErrPeerClosed
	default:
		return c.flow.Life.Cause()
	}
}

// SizeOf returns how many bytes parts have together.
func SizeOf(parts [][]byte) (size int) {
	for _, part := range parts {
		size += min(len(part), math.MaxInt-size)
	}
	return size
}

// CheckSize fails for a message that one of the two sides does not allow.
func (c *Conn) CheckSize(size int) error {
	if size <= c.flow.Limit() {
		return nil
	}
	return fmt.Errorf("%w: %d bytes, but Config.MaxMessageSize is %d here and %d at the peer",
		ErrMessageTooLarge, size, c.cfg.MaxMessageSize, c.flow.Peer().MaxMessage)
}

// send returns when the message is committed or given up, and the caller has its memory back.
// alone means that no other is sure to follow.
func (c *Conn) send(ctx context.Context, parts [][]byte, size int, alone bool) error {
	out := &c.flow.Out
	if size > min(wire.MaxWhole, c.flow.Limit()) {
		if err := c.CheckSize(size); err != nil {
			return err
		}
		_, err := c.sendPieces(ctx, &flow.Outgoing{Parts: parts, Size: size}, c.cfg.CancelGrace)
		return err
	}
	for !c.flow.Life.IsOpen() || !out.IsOpen() || !out.Fits(size) {
		if err := c.sendError(); err != nil {
			return err
		}
		if err := c.wait(ctx, &c.waiters.writer); err != nil {
			return err
		}
	}
	lend := alone && c.lends(size)
	if fault := out.Whole(parts, size, lend); fault != nil {
		c.fault(fault)
		return c.reclaim(ctx, &c.waiters.writer, false, c.sendError())
	}
	if lend {
		return c.reclaim(ctx, &c.waiters.writer, false, nil)
	}
	return nil
}

// sendLone reports whether a message has gone straight into a frame and to the link, or has ended the
// connection on its way. If so, it has unlocked.
func (c *Conn) sendLone(parts [][]byte, size int, stream bool) (handled bool, err error) {
	ps := &c.poster
	if len(c.paths) != 1 || !c.mayPost() {
		return false, nil
	}
	if handled, err = c.flow.Out.Lone(parts, size, stream); err != nil {
		defer c.leave()
		c.withdraw(err)
		return true, c.sendError()
	} else if !handled {
		return false, nil
	}
	ps.replied, ps.asked = false, false
	if c.post(c.paths[0]); ps.asked || c.flow.HasEvents() || !c.flow.Life.Up() {
		c.pump()
		c.leave()
		return true, nil
	}
	c.noteUntidy()
	c.mu.Unlock()
	return true, nil
}

// lends reports whether a message should go to the link straight from the caller's memory. That
// spares a copy, but taking a burst in one frame saves more, above all on a link that gathers. There,
// a frame would be copied after all if it had to queue, as it may until the last is known to be out.
func (c *Conn) lends(size int) bool {
	if size < flow.LendSize || c.replay || len(c.paths) == 0 {
		return false
	}
	if l := &c.paths[0].link; l.Gathers() && l.IsSending() {
		return false
	} else if !l.Gathers() && size >= 4*flow.LendSize {
		return true
	}
	return !c.poster.due && c.isLone()
}

// isLone reports whether a message that is sent now should leave at once, rather than wait for
// company. It is not asked while the driver is due.
func (c *Conn) isLone() bool {
	ps := &c.poster
	ps.timed = !ps.replied || !c.flow.In.IsEmpty()
	return !ps.timed || now() > ps.burstUntil
}

// endSend posts a lone message at once. In a burst it posts only full frames, and leaves the rest
// to the driver or to the next call that waits.
func (c *Conn) endSend() {
	out := &c.flow.Out
	if c.sending.exit(); !c.poster.due && out.Coalescing() && c.isLone() {
		out.Push()
	}
	if c.poster.replied = false; out.Ready() {
		c.pump()
	}
}

// sendPieces is send for a large message or body. The bodies take turns, so that only one at a
// time competes for room with the messages.
func (c *Conn) sendPieces(ctx context.Context, msg *flow.Outgoing, grace time.Duration) (committed bool, err error) {
	k, w := c.waiters.newCall(), &c.waiters.writer
	defer c.waiters.endCall(k)
	if msg.Body != 0 {
		w = &c.waiters.bulkWriter
	} else {
		c.hold(k, msg.Parts...) // The caller of SendBody has a Hold.
	}
	step := flow.Again
	for err == nil && step != flow.Done {
		if step == flow.Lent {
			err = c.wait(ctx, &k.waiter)
		}
		if err = cmp.Or(c.sendError(), err); err == nil && !k.loan.Out() {
			step, err = c.takeTurn(ctx, msg, &k.loan, w)
		}
	}
	if k.loan.Out() {
		c.flow.Out.Withdraw(&k.loan)
	}
	if step != flow.Done {
		err = c.reclaim(ctx, w, false, err)
	}
	if err = c.awaitMemory(err, grace, k.loan.Out, anyPath); k.loan.Out() {
		c.flow.Out.Forfeit(&k.loan)
	}
	return step == flow.Done, err
}

// takeTurn writes as much of msg as there is room for, and then waits once for more.
func (c *Conn) takeTurn(ctx context.Context, msg *flow.Outgoing, loan *flow.Loan, w *waiter) (flow.Step, error) {
	if msg.Body != 0 {
		if err := c.bulk.enter(ctx, &c.mu); err != nil {
			return flow.Wait, err
		}
		defer c.bulk.exit()
		if err := c.sendError(); err != nil {
			return flow.Wait, err
		}
	}
	switch step, fault := c.flow.Out.Send(msg, loan); {
	case fault != nil:
		c.fault(fault)
		return flow.Wait, nil
	case step == flow.Wait:
		return step, c.wait(ctx, w)
	case step == flow.Done:
		return step, c.reclaim(ctx, w, true, nil)
	default:
		return step, nil
	}
}

// reclaim takes a caller's memory back from the lane and the links, for a call that has failed with
// err unless that is nil. If it is patient, it first gives the links time to take most of it. The
// rest is copied.
func (c *Conn) reclaim(ctx context.Context, w *waiter, patient bool, err error) error {
	out, life := &c.flow.Out, &c.flow.Life
	end := out.Committed()
	if !out.Lending() {
		return err
	}
	c.flush()
	for patient && life.IsOpen() && out.IsWorthWaiting() {
		patient = c.wait(ctx, w) == nil
	}
	if out.Lending() {
		c.detach()
	}
	if err == nil && !life.Up() && (!out.HasLeft(end) || errors.Is(life.Cause(), memfault.ErrFault)) {
		return c.sendError()
	}
	return err
}

func (c *Conn) detach() {
	out, ps := &c.flow.Out, &c.poster
	if out.IsRead() {
		// A post in progress may have some of it. That does not wait for the peer.
		ps.settling++
		c.awaitOthers(func() bool { return !ps.posting })
		ps.settling--
		for _, p := range c.paths {
			if p.started && !p.removed {
				p.link.Detach()
				if err := p.link.Endpoint.Err(); err != nil && errors.Is(err, memfault.ErrFault) {
					c.lose(p, err)
				}
			}
		}
		c.flow.Detached()
	}
	c.fault(out.CopyLent())
	c.pump()
}
