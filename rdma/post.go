package rdma

import (
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// The IDs of operations on the send queue. They complete in order, so the class is enough.
const (
	idData uint64 = iota
	idControl
	idPiece
	idProbe
)

// batch is what one goroutine, the poster, is posting without the lock.
type batch struct {
	posting bool
	ops     []endpoint.Op
	recvs   []endpoint.Recv
}

// control is the state of the control frames that this side sends.
type control struct {
	posted, completed, credited uint64
	helloDue                    bool
	due                         wire.Flags
	finished                    bool // Finish has been posted
}

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// flush is pump, including the frame that small messages are still joining.
func (c *Conn) flush() bool {
	c.out.urgent = c.hasUnposted()
	return c.pump()
}

// pump posts all that can be posted, and reports whether it released the lock
// to do so. If another goroutine is posting, that one picks the work up.
func (c *Conn) pump() (posted bool) {
	for b := &c.batch; !b.posting && c.cause == nil && c.greeted; posted = true {
		frames := c.out.posted
		if c.gather(); len(b.ops) == 0 {
			break
		}
		hasData := c.out.posted != frames
		b.posting = true
		c.mu.Unlock()
		start := now()
		err := b.post(c.dev.endpoint)
		end := now()
		c.mu.Lock()
		b.posting = false
		if hasData {
			c.out.notePost(start, end)
		}
		if err != nil {
			c.lose(err)
		}
		if c.cause != nil {
			c.followers.wakeAll()
		}
	}
	return posted
}

// post puts the receives first, since the frames grant credit for them.
func (b *batch) post(ep *endpoint.Endpoint) (err error) {
	if len(b.recvs) > 0 {
		_, err = ep.PostRecv(b.recvs)
	}
	if err == nil {
		_, err = ep.PostSend(b.ops)
	}
	clear(b.ops)
	b.ops, b.recvs = b.ops[:0], b.recvs[:0]
	return err
}

// gather fills the batch, and counts what it holds as posted.
func (c *Conn) gather() {
	if c.control.helloDue {
		c.gatherControl()
	}
	c.gatherData()
	c.gatherPieces()
	if c.controlDue() && c.mayPostControl() {
		c.gatherControl()
	}
	c.gatherProbe()
}

func (c *Conn) gatherData() {
	o := &c.out
	for c.hasUnposted() && (o.urgent || o.hasSealed()) {
		if o.posted-o.credited == uint64(c.peer.Depth) {
			c.noteStall()
			return
		}
		f := o.frame(o.posted)
		f.sealed = true
		c.header(wire.Data).Put(f.buf)
		op := endpoint.Op{ID: idData, Local: c.dev.segment(f.buf)}
		if f.lent[0].Bytes != nil {
			op.More, o.lentUntil = f.lent[:], o.posted+1
		}
		c.batch.ops = append(c.batch.ops, op)
		o.posted, o.stalled = o.posted+1, false
		c.stats.FramesSent++
	}
	o.urgent = false
}

// noteStall counts a wait for the peer's Recv, once until the next frame is posted.
func (c *Conn) noteStall() {
	if !c.out.stalled {
		c.out.stalled = true
		c.stats.CreditStalls++
	}
}

// hasUnposted reports whether data frames are waiting that the peer still wants.
func (c *Conn) hasUnposted() bool {
	return c.out.posted != c.out.opened && !c.out.peerStopped && !c.control.finished
}

// hasBacklog reports whether something waits to be posted.
func (c *Conn) hasBacklog() bool { return c.hasUnposted() || c.controlDue() }

func (c *Conn) finishDue() bool {
	return c.out.closed && !c.control.finished && (c.out.posted >= c.out.committed.frames || c.out.peerStopped)
}

func (c *Conn) controlDue() bool {
	owed := &c.in.owed
	return c.creditDue() || owed.ControlCredits >= wire.ControlDepth/2 || owed.ChunksRead > 0 || owed.LoansReturned > 0 ||
		c.control.due != 0 || c.finishDue()
}

func (c *Conn) creditDue() bool { return 2*int(c.in.owed.DataCredits) >= c.dev.depth }

// mayPostControl keeps the last control credit for a frame that returns one,
// so that the two sides can never both run out.
func (c *Conn) mayPostControl() bool {
	ctl := &c.control
	credits := wire.ControlDepth - (ctl.posted - ctl.credited)
	return ctl.posted-ctl.completed < wire.ControlDepth && (credits > 1 || credits == 1 && c.in.owed.ControlCredits > 0)
}

func (c *Conn) gatherControl() {
	ctl := &c.control
	frame := c.dev.controlSlot(ctl.posted)[:wire.HeaderSize]
	if ctl.helloDue {
		c.header(wire.Hello).Put(frame)
		frame, ctl.helloDue = c.terms().Append(frame), false
	} else {
		if c.finishDue() {
			ctl.due, ctl.finished = ctl.due|wire.Finish, true
		}
		c.header(wire.Control).Put(frame)
		frame = wire.Notice{Flags: ctl.due, Received: uint32(c.in.arrived), Loan: uint32(c.out.loans)}.Append(frame)
		ctl.due = 0
	}
	c.batch.ops = append(c.batch.ops, endpoint.Op{ID: idControl, Local: c.dev.segment(frame)})
	ctl.posted++
	c.stats.FramesSent++
}

// header pays what the peer is owed. Data frames leave credits to gather for a
// while, so that receives are posted in groups.
func (c *Conn) header(kind wire.Kind) wire.Header {
	in := &c.in
	h := in.owed
	h.Kind, in.owed = kind, wire.Header{}
	if kind == wire.Data && h.ControlCredits == 0 && 4*int(h.DataCredits) < c.dev.depth {
		in.owed.DataCredits, h.DataCredits = h.DataCredits, 0
		return h
	}
	for _, index := range in.emptied {
		c.batch.recvs = append(c.batch.recvs, c.dev.receive(index))
	}
	in.emptied = in.emptied[:0]
	return h
}
