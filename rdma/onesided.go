package rdma

import (
	"context"

	"github.com/anyrdma/anyrdma/endpoint"
)

// Read fills dst from the start of the peer's memory that src names, with no
// help from the peer's program. It copies nothing if dst lies in a [Region]
// with [AccessSink]. If it fails, dst holds any mix of old and new bytes, but
// nothing writes to it after Read has returned.
//
// A handle that is too short, or lacks the right, is refused and leaves the
// connection alive. One that the peer has revoked ends it.
func (c *Conn) Read(ctx context.Context, dst []byte, src Handle) error {
	if err := src.check(len(dst), AccessRemoteRead, "AccessRemoteRead"); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.leave()
	if err := c.transfer(ctx, endpoint.OpRead, dst, src.remote); err != nil {
		return err
	}
	c.stats.BytesRead += uint64(len(dst))
	return nil
}

// Write copies src to the start of the peer's memory that dst names, and
// returns when the peer's device has it. The peer's program is not told: it is
// sure to see the data once it receives a message that is sent afterwards. Write
// copies nothing if src lies in a [Region]. If it fails, any part of src may
// have been written. Handles are checked as in Read.
func (c *Conn) Write(ctx context.Context, src []byte, dst Handle) error {
	if err := dst.check(len(src), AccessRemoteWrite, "AccessRemoteWrite"); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.leave()
	if err := c.transfer(ctx, endpoint.OpWrite, src, dst.remote); err != nil {
		return err
	}
	c.stats.BytesWritten += uint64(len(src))
	return nil
}

func (h Handle) check(length int, need Access, name string) error {
	if h.rights&need == 0 {
		return invalid("the handle's region lacks %s", name)
	}
	_, err := h.remote.Slice(0, uint64(length))
	return err
}

func (c *Conn) transfer(ctx context.Context, kind endpoint.OpKind, local []byte, remote endpoint.RemoteHandle) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.useError(); err != nil || len(local) == 0 {
		return err
	}
	j := c.pieces.newJob()
	if err := c.run(ctx, j, kind, local, remote); err != nil {
		c.awaitMemory(func() bool { return j.inFlight == 0 })
		return err
	}
	c.pieces.spareJobs = append(c.pieces.spareJobs, j)
	if kind == endpoint.OpWrite && !c.route.Capabilities.DeliveryAck {
		return c.roundTrip(ctx)
	}
	return nil
}

func (c *Conn) run(ctx context.Context, j *job, kind endpoint.OpKind, local []byte, remote endpoint.RemoteHandle) error {
	for len(local) > 0 || j.inFlight > 0 {
		if c.closing || c.ended {
			return c.useError()
		}
		if len(local) > 0 && ctx.Err() == nil {
			if n := c.startPiece(j, kind, local, remote, 0); n > 0 {
				local, remote.Addr, remote.Length = local[n:], remote.Addr+uint64(n), remote.Length-uint64(n)
				c.pump()
				continue
			}
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (ps *pieces) newJob() (j *job) {
	if last := len(ps.spareJobs) - 1; last >= 0 {
		j, ps.spareJobs = ps.spareJobs[last], ps.spareJobs[:last]
		return j
	}
	return new(job)
}
