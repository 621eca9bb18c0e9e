package conn

import (
	"context"
	"io"

	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
)

// Recv returns the next message, in buf's storage if it fits.
func (c *Conn) Recv(ctx context.Context, buf []byte) (msg []byte, err error) {
	c.mu.Lock()
	if in := &c.flow.In; in.IsMidRun() && !c.receiving.held && c.flow.Life.IsOpen() && ctx.Err() == nil {
		msg, ok, fault := in.TakeWhole(buf)
		if ok && fault == nil {
			if c.unread, c.poster.replied = false, true; in.IsMidRun() && !in.IsDueWindow() {
				c.mu.Unlock() // No receive has come free, so nothing follows.
				return msg, nil
			}
			c.noteConsumed()
			c.leave()
			return msg, nil
		}
		c.refuse(fault)
	}
	if err = c.receiving.enter(ctx, &c.mu); err == nil {
		msg, err = c.receive(ctx, buf)
		c.endReceive()
	}
	c.leave()
	return msg, err
}

// RecvBatch waits for one message, and adds the small ones that have arrived behind it.
func (c *Conn) RecvBatch(ctx context.Context, msgs [][]byte) (n int, err error) {
	c.mu.Lock()
	defer c.leave()
	if err := c.receiving.enter(ctx, &c.mu); err != nil {
		return 0, err
	}
	defer c.endReceive()
	first, err := c.receive(ctx, msgs[0])
	if err != nil {
		return 0, err
	}
	msgs[0] = first
	for n = 1; n < len(msgs); n++ {
		msg, ok, err := c.flow.In.TakeWhole(msgs[n])
		if c.refuse(err); !ok || err != nil {
			break
		}
		msgs[n] = msg
	}
	return n, nil
}

// Read takes the next bytes of a stream.
func (c *Conn) Read(ctx context.Context, p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.leave()
	if err := c.receiving.enter(ctx, &c.mu); err != nil {
		return 0, err
	}
	defer c.endReceive()
	for err = c.recvError(); err == nil && len(p) > 0; {
		n, fault := c.flow.In.Read(p)
		if fault == nil && n > 0 {
			return n, nil
		}
		err = c.awaitData(ctx, fault)
	}
	return 0, c.suspend(err)
}

func (c *Conn) endReceive() {
	c.receiving.exit()
	c.poster.replied = true
	c.noteConsumed()
}

// noteConsumed tells the peer of the room that the program has made, once that is much.
func (c *Conn) noteConsumed() {
	if c.unread = false; c.flow.In.Consumed() {
		c.pump()
	}
}

func (c *Conn) receive(ctx context.Context, buf []byte) ([]byte, error) {
	in, err := &c.flow.In, c.recvError()
	for err == nil {
		msg, ok, fault := in.TakeWhole(buf)
		if ok && fault == nil {
			return msg, nil
		}
		step := flow.Wait
		if fault == nil {
			_, step, fault = in.Assemble(buf)
		}
		switch {
		case fault != nil, step == flow.Wait:
			err = c.awaitData(ctx, fault)
		case step == flow.Done:
			return c.takeMessage(buf)
		case step == flow.Grow:
			c.moveMessage()
			err = c.recvError()
		default:
			err = c.makeRoom()
		}
	}
	return nil, c.suspend(err)
}

// makeRoom is noteConsumed in the middle of a call.
func (c *Conn) makeRoom() error {
	c.noteConsumed()
	return c.recvError()
}

func (c *Conn) takeMessage(buf []byte) ([]byte, error) {
	msg, borrowed := c.flow.In.Take()
	if borrowed || len(msg) > cap(buf) {
		return msg, nil
	}
	c.mu.Unlock() // It began under an earlier call.
	_, fault := memfault.Copy(buf[:len(msg)], msg)
	c.mu.Lock()
	if c.refuse(fault); fault != nil {
		return nil, c.recvErr
	}
	return buf[:len(msg)], nil
}

func (c *Conn) recvError() error {
	if c.flow.Life.Released() {
		return c.closedError()
	}
	return c.recvErr
}

// refuse ends the connection, and all receiving, for an error of the Receiver's. It does nothing for nil.
func (c *Conn) refuse(err error) {
	if err != nil {
		c.recvErr = c.reject(err)
	}
}

// awaitData is wait for a receiver that can go no further, because of fault unless that is nil.
func (c *Conn) awaitData(ctx context.Context, fault error) error {
	switch in := &c.flow.In; {
	case fault != nil:
		c.refuse(fault)
	case in.AtEOF():
		c.recvErr = io.EOF
	case c.flow.Life.Stopped():
		c.recvErr = c.flow.Life.Cause()
	default:
		if err := c.wait(ctx, &c.waiters.reader); err != nil {
			return err
		}
	}
	return c.recvError()
}

// CloneInto returns size new bytes that start with prefix. Tests replace it.
var CloneInto = func(size int, prefix []byte) ([]byte, error) {
	data := make([]byte, size)
	_, fault := memfault.Copy(data, prefix)
	return data, fault
}

// moveMessage gives a partial message new memory. That can be slow, so it releases the lock.
func (c *Conn) moveMessage() {
	arrived, size := c.flow.In.Growth()
	c.mu.Unlock()
	data, fault := CloneInto(size, arrived)
	c.mu.Lock()
	c.flow.In.Move(data)
	c.refuse(fault)
}

// suspend gives a call that fails with err its buffer back, and keeps the partial message for the next.
func (c *Conn) suspend(err error) error {
	in := &c.flow.In
	if message, borrowed := in.Pause(); borrowed {
		if err = c.awaitMemory(err, c.cfg.CancelGrace, message.Busy, hasTransfers); c.recvError() == nil {
			in.Shrink()
			c.moveMessage()
		}
	}
	if c.recvError() != nil {
		in.DropMessage()
	}
	return err
}
