package rdma

import (
	"context"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// The bounds on how soon after a post a Send counts as part of a burst.
const minBurstGap, maxBurstGap = 2 * time.Microsecond, 50 * time.Microsecond

// outbox is the ring of data frames on their way to the peer. Its counters only grow.
type outbox struct {
	turn      turn
	frames    [sendSlots]frame
	frameSize int

	opened, posted, completed uint64
	credited                  uint64 // emptied by the peer
	confirmed                 uint64 // known to have reached the peer
	lentUntil                 uint64 // once so many complete, no frame holds a caller's memory
	committed                 mark   // the end of the last whole message
	loans, loansReturned      uint64

	urgent      bool // the open frame is to be posted too
	stalled     bool
	answered    bool // a message was received since the last was sent
	burstUntil  time.Duration
	closed      bool
	peerStopped bool
}

// mark is a point in what has been sent.
type mark struct{ frames, chunks uint64 }

type frame struct {
	buf []byte
	// lent is a caller's memory that follows buf, which has room for a copy.
	lent   [1]endpoint.Segment
	sealed bool
}

func (o *outbox) frame(number uint64) *frame { return &o.frames[number%sendSlots] }

func (o *outbox) last() *frame { return o.frame(o.opened - 1) }

// hasSealed reports whether an unposted frame takes no more records.
func (o *outbox) hasSealed() bool { return o.posted != o.opened && o.frame(o.posted).sealed }

// room returns how long a payload the open frame can take. It is negative if not even an empty one.
func (o *outbox) room() int {
	if f := o.last(); !f.sealed {
		return cap(f.buf) - len(f.buf) - wire.RecordHeaderSize
	}
	return -1
}

// maxPayload is the room of an empty frame.
func (o *outbox) maxPayload() int { return o.frameSize - wire.HeaderSize - wire.RecordHeaderSize }

// record adds a record's header to the open frame, for the caller to append the payload.
func (o *outbox) record(t wire.Type, length int) *frame {
	f := o.last()
	at := len(f.buf)
	f.buf = f.buf[:at+wire.RecordHeaderSize]
	wire.PutRecordHeader(f.buf[at:], t, length)
	return f
}

func (o *outbox) complete() {
	o.frame(o.completed).lent[0].Bytes = nil
	o.completed++
}

// notePost opens the time in which another Send is a burst: a caller that is
// back sooner than a post takes would spend most of its time posting.
func (o *outbox) notePost(start, end time.Duration) {
	o.burstUntil = end + min(max(end-start, minBurstGap), maxBurstGap)
}

// reserve waits until the open frame has room for a payload of size bytes. The
// record must follow before the lock is released, since a frame is never empty.
func (c *Conn) reserve(ctx context.Context, size int) error {
	for o := &c.out; ; {
		if err := c.sendError(); err != nil {
			return err
		}
		if o.room() >= size {
			return nil
		}
		if o.opened-o.completed < sendSlots {
			o.last().sealed = true
			*o.frame(o.opened) = frame{buf: c.dev.dataSlot(o.opened)[:wire.HeaderSize:o.frameSize]}
			o.opened++
			return nil
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
}

// sendError says why no message can be sent, if so.
func (c *Conn) sendError() error {
	if c.cause != nil {
		c.awaitEnd() // the peer's last words may give a better reason
	}
	switch {
	case c.closing:
		return errClosed
	case c.out.closed:
		return errWriteClosed
	case c.out.peerStopped:
		return ErrPeerClosed
	default:
		return c.cause
	}
}

// commit notes that the records so far end with a whole message.
func (c *Conn) commit(size int) {
	c.out.committed = mark{frames: c.out.opened, chunks: c.bulk.out.taken}
	c.stats.MessagesSent++
	c.stats.BytesSent += uint64(size)
}

// dispatch posts a lone message at once. In a burst it posts only full frames,
// and leaves the open one to the driver or to the next call that waits.
func (c *Conn) dispatch() {
	o := &c.out
	if !o.urgent && !c.kicked {
		expectsMore := !o.answered || !c.in.isEmpty()
		o.urgent = !expectsMore || now() > o.burstUntil
	}
	o.answered = false
	if o.urgent || o.hasSealed() {
		c.pump()
	}
}
