package rdma

import (
	"cmp"
	"context"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

const (
	// bulkThreshold is the size above which the peer's Read beats a copy into frames.
	bulkThreshold = 32 << 10
	// lendThreshold is the size from which a frame gathers a caller's memory, where it can.
	lendThreshold = 16 << 10
)

// enqueueLarge sends a message in pieces. If it gives up, the message is never
// committed, and the peer drops what it has of it.
func (c *Conn) enqueueLarge(ctx context.Context, parts [][]byte, size int) error {
	if err := c.reserve(ctx, wire.LengthSize); err != nil {
		return err
	}
	f := c.out.record(wire.Begin, wire.LengthSize)
	f.buf = wire.AppendLength(f.buf, size)
	err := c.enqueueBody(ctx, parts, size)
	if err == nil {
		c.commit(size)
	}
	c.flush()
	return cmp.Or(err, c.recoverFrames(ctx))
}

func (c *Conn) enqueueBody(ctx context.Context, parts [][]byte, left int) error {
	for _, part := range parts {
		for len(part) > 0 {
			n, t, err := c.enqueuePiece(ctx, part, len(part) == left)
			if err != nil || t == wire.Commit {
				return err
			}
			part, left = part[n:], left-n
			if t == wire.Chunk && left > 0 {
				c.flush() // the peer reads this chunk while the next is copied
			}
		}
	}
	if err := c.reserve(ctx, 0); err != nil {
		return err
	}
	c.out.record(wire.Commit, 0)
	return nil
}

// enqueuePiece sends a prefix of part in the cheapest way, and returns its length and record type.
func (c *Conn) enqueuePiece(ctx context.Context, part []byte, endsMessage bool) (int, wire.Type, error) {
	if len(part) > bulkThreshold {
		if err := c.reserveChunk(ctx); err != nil {
			return 0, 0, err
		}
		if region, offset := c.findRegion(part, AccessRemoteRead); region != nil {
			return len(part), wire.Loan, c.lend(ctx, region, offset, len(part))
		}
		if c.dev.pins && c.borrow(&c.bulk.out, endpoint.AccessRemoteRead) {
			return c.enqueueChunk(part), wire.Chunk, nil
		}
	}
	if err := c.reserve(ctx, 1); err != nil {
		return 0, 0, err
	}
	n, t := min(len(part), c.out.room()), wire.Fragment
	if endsMessage && n == len(part) {
		t = wire.Commit
	}
	if f := c.out.record(t, n); c.dev.pins || n < lendThreshold {
		f.buf = append(f.buf, part[:n]...)
		c.stats.BytesCopied += uint64(n)
	} else {
		f.lent[0].Bytes, f.sealed = part[:n], true
	}
	return n, t, nil
}

// reserveChunk waits until there is room for a chunk and for its record.
func (c *Conn) reserveChunk(ctx context.Context) error {
	for s := &c.bulk.out; s.borrowed && s.isFull(); {
		c.noteStall()
		if err := c.sendError(); err != nil {
			return err
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return c.reserve(ctx, wire.HandleSize)
}

func (c *Conn) enqueueChunk(part []byte) int {
	slot, offset := c.bulk.out.take()
	n := copy(slot, part)
	c.stats.BytesCopied += uint64(n)
	c.offer(wire.Chunk, c.bulk.out.region, offset, n)
	return n
}

func (c *Conn) offer(t wire.Type, region *endpoint.Region, offset, length int) {
	handle := region.Handle()
	handle.Addr, handle.Length = handle.Addr+uint64(offset), uint64(length)
	f := c.out.record(t, wire.HandleSize)
	f.buf = wire.AppendHandle(f.buf, handle)
}

// lend has the peer read the caller's own memory, and returns when it no longer does.
func (c *Conn) lend(ctx context.Context, region *Region, offset, length int) error {
	o := &c.out
	c.offer(wire.Loan, region.impl, offset, length)
	o.loans++
	region.users++
	defer func() { region.users-- }()
	for o.loansReturned != o.loans {
		err := c.sendError()
		if err == nil {
			err = c.wait(ctx)
		}
		if err != nil {
			c.control.due |= wire.Withdraw
			c.awaitMemory(func() bool { return o.loansReturned == o.loans })
			c.control.due &^= wire.Withdraw
			return err
		}
	}
	return nil
}

// recoverFrames returns when no frame holds the caller's memory. Frames that
// must wait for credit get a copy of it.
func (c *Conn) recoverFrames(ctx context.Context) error {
	o := &c.out
	// Credit may have arrived unseen. The first glance may find only this side's own completions.
	for range 2 {
		if c.hasUnposted() && !c.dev.pins {
			c.glance()
		}
	}
	for number := o.posted; number < o.opened && !c.ended; number++ {
		f := o.frame(number)
		c.stats.BytesCopied += uint64(len(f.lent[0].Bytes))
		f.buf, f.lent[0].Bytes = append(f.buf, f.lent[0].Bytes...), nil
	}
	returned := func() bool { return o.completed >= o.lentUntil }
	for !returned() && !c.ended {
		if c.wait(ctx) != nil {
			c.awaitMemory(returned)
		}
	}
	if !returned() || c.ended && o.posted != o.opened {
		return c.sendError()
	}
	return nil
}
