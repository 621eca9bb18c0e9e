package rdma

import (
	"context"
	"fmt"
	"math"

	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// Send sends msg, which may be empty, and returns when msg may be reused. The
// message is then delivered with no further call; [Conn.Flush] waits for that.
// Send blocks once the buffers of both sides are full, until the peer's Recv
// makes room.
//
// If the error is ctx's, the peer receives none of the message and the
// connection can still be used. If the connection broke during the call, the
// peer receives all of the message or none.
//
// More than 32 KiB in a [Region] with [AccessRemoteRead] are not copied: the
// peer's Recv fetches them, and Send waits for it.
func (c *Conn) Send(ctx context.Context, msg []byte) error {
	return c.SendParts(ctx, msg)
}

// SendParts is Send for the one message that parts make together, such as a
// header and a body.
func (c *Conn) SendParts(ctx context.Context, parts ...[]byte) error {
	c.mu.Lock()
	defer c.leave()
	if err := c.out.turn.take(ctx, &c.mu); err != nil {
		return err
	}
	err := c.enqueue(ctx, parts)
	c.out.turn.pass()
	c.dispatch()
	return err
}

// SendBatch is Send for each of msgs, with no other message between them. It
// returns how many it sent; the error is that of the next.
func (c *Conn) SendBatch(ctx context.Context, msgs [][]byte) (n int, err error) {
	c.mu.Lock()
	defer c.leave()
	if err := c.out.turn.take(ctx, &c.mu); err != nil {
		return 0, err
	}
	for ; n < len(msgs); n++ {
		if err = c.enqueue(ctx, msgs[n:n+1]); err != nil {
			break
		}
	}
	c.out.turn.pass()
	c.dispatch()
	return n, err
}

func (c *Conn) enqueue(ctx context.Context, parts [][]byte) error {
	size := 0
	for _, part := range parts {
		size += min(len(part), math.MaxInt-size)
	}
	if size > c.limit {
		return fmt.Errorf("%w: %d bytes, but Config.MaxMessageSize is %d here and %d at the peer",
			ErrMessageTooLarge, size, c.cfg.MaxMessageSize, c.peer.MaxMessage)
	}
	if size > min(c.out.maxPayload(), bulkThreshold) {
		return c.enqueueLarge(ctx, parts, size)
	}
	if err := c.reserve(ctx, size); err != nil {
		return err
	}
	f := c.out.record(wire.Message, size)
	for _, part := range parts {
		f.buf = append(f.buf, part...)
	}
	c.stats.BytesCopied += uint64(size)
	c.commit(size)
	return nil
}

// Flush returns when the peer's library holds every message that Send has
// accepted, so that its Recv returns them even if this side then vanishes. For
// what exceeds the peer's buffers, that takes calls to its Recv.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.leave()
	if c.closing {
		return errClosed
	}
	for sent := c.out.committed; !c.delivered(sent); {
		switch {
		case c.out.peerStopped:
			return ErrPeerClosed
		case c.ended:
			return c.cause
		case c.out.posted >= sent.frames && c.probe.covers < sent.frames && c.out.confirmed < sent.frames:
			c.probe.due = true
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) delivered(sent mark) bool {
	return c.out.confirmed >= sent.frames && c.bulk.out.returned >= sent.chunks
}
