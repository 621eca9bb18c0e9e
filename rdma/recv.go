package rdma

import (
	"context"
	"fmt"
	"io"

	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// Recv returns the next message: in buf's storage if it fits buf's capacity,
// and otherwise in a new slice. buf may be nil. Recv may overwrite all of that
// capacity, even when it fails, but never after it has returned.
//
// After the peer's Close or CloseWrite it returns the remaining messages and
// then [io.EOF]. If the connection broke, it returns the messages that had
// arrived and then the cause. A cancelled Recv loses no message.
//
// A large message lands without a copy if buf lies in a [Region] with
// [AccessSink], and the peer sent it from a Region too.
func (c *Conn) Recv(ctx context.Context, buf []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.leave()
	if err := c.in.turn.take(ctx, &c.mu); err != nil {
		return nil, err
	}
	msg, err := c.receive(ctx, buf)
	c.endReceive()
	return msg, err
}

// RecvBatch waits for one message as Recv does, and adds the small messages
// that have already arrived behind it. It replaces each of msgs[:n] with a
// message, using that element as Recv uses buf. If it fails, n is 0.
func (c *Conn) RecvBatch(ctx context.Context, msgs [][]byte) (n int, err error) {
	if len(msgs) == 0 {
		return 0, nil
	}
	c.mu.Lock()
	defer c.leave()
	if err := c.in.turn.take(ctx, &c.mu); err != nil {
		return 0, err
	}
	defer c.endReceive()
	first, err := c.receive(ctx, msgs[0])
	if err != nil {
		return 0, err
	}
	msgs[0] = first
	for n = 1; n < len(msgs); n++ {
		msg, ok := c.takeSmall(msgs[n])
		if !ok {
			break
		}
		msgs[n] = msg
	}
	return n, nil
}

func (c *Conn) endReceive() {
	c.in.turn.pass()
	c.out.answered = true
	if c.creditDue() {
		c.pump()
	}
}

func (c *Conn) receive(ctx context.Context, buf []byte) ([]byte, error) {
	for a := &c.in.message; ; {
		if err := c.recvError(); err != nil {
			c.suspend()
			return nil, err
		}
		if msg, ok := c.takeSmall(buf); ok {
			return msg, nil
		}
		if a.isWhole() {
			return c.takeAssembled(buf), nil
		}
		if !c.assemble(buf) {
			if err := c.awaitRecords(ctx); err != nil {
				c.suspend()
				return nil, err
			}
		} else if c.creditDue() {
			c.pump()
		}
	}
}

func (c *Conn) recvError() error {
	if c.closing {
		return errClosed
	}
	return c.in.err
}

// awaitRecords is wait for a receiver that can go no further.
func (c *Conn) awaitRecords(ctx context.Context) error {
	switch in := &c.in; {
	case in.finished && in.isEmpty() && !in.message.committed:
		return in.fail(io.EOF)
	case c.ended:
		return in.fail(c.cause)
	default:
		c.divertNext()
		return c.wait(ctx)
	}
}

// takeSmall returns the next message if it is one record. It leaves faults to assemble.
func (c *Conn) takeSmall(buf []byte) ([]byte, bool) {
	in := &c.in
	if in.isEmpty() || in.message.active {
		return nil, false
	}
	t, payload, _ := in.peek()
	if t != wire.Message || len(payload) > c.limit {
		return nil, false
	}
	buf = append(buf[:0], payload...)
	in.pop(payload)
	c.stats.BytesCopied += uint64(len(buf))
	c.countReceived(len(buf))
	return buf, true
}

func (c *Conn) countReceived(size int) {
	c.stats.MessagesReceived++
	c.stats.BytesReceived += uint64(size)
}

func (c *Conn) checkSize(size uint64) error {
	if size > uint64(c.limit) {
		return fmt.Errorf("a message of %d bytes, over the limit of %d", size, c.limit)
	}
	return nil
}
