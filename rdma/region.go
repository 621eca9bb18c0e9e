package rdma

import (
	"fmt"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/offheap"
)

// Access says what a Region is for. With none, it is only a source for Write.
type Access uint8

// The purposes, which can be combined.
const (
	// AccessRemoteRead lets the peer read all of the region, for as long as it
	// is open. A large Send from it is not copied, since the peer reads it.
	AccessRemoteRead Access = 1 << iota
	// AccessRemoteWrite lets the peer write to all of the region.
	AccessRemoteWrite
	// AccessSink lets Read and Recv fill the region without a copy. On iWARP
	// that also lets the peer write to it.
	AccessSink

	accessRemote = AccessRemoteRead | AccessRemoteWrite
)

func (a Access) forEndpoint() (access endpoint.Access) {
	if a&AccessRemoteRead != 0 {
		access |= endpoint.AccessRemoteRead
	}
	if a&AccessRemoteWrite != 0 {
		access |= endpoint.AccessRemoteWrite
	}
	if a&AccessSink != 0 {
		access |= endpoint.AccessReadSink
	}
	return access
}

// Region is a Buffer as registered on one connection, and closes with it. It
// is safe for concurrent use.
type Region struct {
	conn   *Conn
	buffer *Buffer
	impl   *endpoint.Region
	access Access
	handle Handle
	users  int // local transfers; guarded by conn.mu
}

// Register pins buf for this connection. From then on Send, Recv, Read and
// Write use slices of buf.Bytes() without copying them, as far as access allows.
// No other connection's peer gains anything. Registering is slow, so keep the
// Region. Over the locked-memory limit, the error matches [endpoint.ErrMemoryLimit].
func (c *Conn) Register(buf *Buffer, access Access) (*Region, error) {
	switch {
	case buf == nil:
		return nil, invalid("no buffer to register")
	case access&^(accessRemote|AccessSink) != 0:
		return nil, invalid("unknown access %#x", access)
	case buf.readOnly && access&^AccessRemoteRead != 0:
		return nil, invalid("a mapped file allows only AccessRemoteRead")
	}
	c.mu.Lock()
	defer c.leave()
	if err := c.useError(); err != nil {
		return nil, err
	}
	memory, err := buf.hold()
	if err != nil {
		return nil, err
	}
	impl, err := c.dev.register(memory, access.forEndpoint())
	if err != nil {
		buf.drop()
		return nil, err
	}
	r := &Region{conn: c, buffer: buf, impl: impl, access: access}
	if rights := access & accessRemote; rights != 0 {
		r.handle = Handle{remote: impl.Handle(), rights: rights}
	}
	c.regions = append(c.regions, r)
	return r, nil
}

// useError says why the connection takes no more work, if so.
func (c *Conn) useError() error {
	if c.closing {
		return errClosed
	}
	return c.cause
}

// findRegion returns a region that holds b and allows need, and b's offset in it.
func (c *Conn) findRegion(b []byte, need Access) (*Region, int) {
	for _, r := range c.regions {
		if offset, ok := offheap.Offset(r.impl.Bytes(), b); ok && r.access&need == need {
			return r, offset
		}
	}
	return nil, 0
}

// Handle names the region for the peer's Read and Write. Without
// AccessRemoteRead or AccessRemoteWrite it is the zero Handle.
func (r *Region) Handle() Handle { return r.handle }

// Close revokes the region: a later access by the peer ends the connection.
// Linux's siw finishes serving a Read that it has begun. Close fails with
// [endpoint.ErrInUse] while a call on this side has the memory with the device.
// Closing again does nothing.
func (r *Region) Close() error {
	c := r.conn
	c.mu.Lock()
	defer c.leave()
	if c.cause != nil {
		c.awaitEnd()
	}
	if !slices.Contains(c.regions, r) {
		return nil
	}
	if r.users > 0 {
		return fmt.Errorf("region is %w by a Send, Recv, Read or Write", endpoint.ErrInUse)
	}
	return r.release()
}

func (r *Region) release() error {
	c := r.conn
	i := slices.Index(c.regions, r)
	c.regions = slices.Delete(c.regions, i, i+1)
	defer r.buffer.drop()
	return c.dev.deregister(r.impl)
}
