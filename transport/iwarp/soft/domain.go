package soft

import (
	"crypto/rand"
	"encoding/binary"
	"math"
	"sync"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"
)

// addressMask shapes random bits like a page's address in user space.
const addressMask = 1<<46 - 1<<12

// domain is the table of what peers may reach.
type domain struct {
	// mu is held for reading while a peer touches memory, which is for one frame and never across
	// a system call. So revoking a key waits for one copy at most, whatever the peer does.
	mu     sync.RWMutex
	grants map[uint32]grant
}

// grant is what one key opens.
type grant struct {
	memory []byte
	addr   uint64
	access endpoint.Access
	region *region
	// A window opens to one connection, and a region to all in the domain.
	window *window
	conn   *conn
}

func (d *domain) Register(buf []byte, access endpoint.Access) (endpoint.BackendMemory, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := &region{domain: d, handle: d.newHandle(len(buf))}
	d.grants[r.handle.Key] = grant{memory: buf, addr: r.handle.Addr, access: access, region: r}
	return r, nil
}

func (d *domain) NewWindow() (endpoint.BackendMemory, error) { return &window{domain: d}, nil }

func (d *domain) NewSharedRecvQueue(cfg endpoint.SharedRecvConfig) (endpoint.BackendRecvQueue, error) {
	return newRecvQueue(queueOf(cfg.Queue), nil, cfg.Depth, cfg.MaxSegments), nil
}

func (d *domain) Close() error { return nil }

// newHandle draws an unused key. The address is random too: it tells the peer nothing about this
// process, and is more that an attacker has to guess.
func (d *domain) newHandle(length int) endpoint.RemoteHandle {
	for {
		var random [12]byte
		_, _ = rand.Read(random[:]) // It never fails.
		key := binary.LittleEndian.Uint32(random[:])
		// An STag whose upper 24 bits are zero is special to some devices.
		if _, taken := d.grants[key]; !taken && key > math.MaxUint8 {
			return endpoint.RemoteHandle{Key: key, Addr: binary.LittleEndian.Uint64(random[4:]) & addressMask, Length: uint64(length)}
		}
	}
}

// reach returns the memory that c's peer names, which may be used only while d.mu is held.
func (d *domain) reach(c *conn, key uint32, addr, size uint64, need endpoint.Access) ([]byte, wire.Fault) {
	g, ok := d.grants[key]
	offset, length := addr-g.addr, uint64(len(g.memory))
	switch {
	case !ok || g.region.closed:
		return nil, wire.BadSTag
	case g.window != nil && g.conn != c:
		return nil, wire.WrongStream
	case g.access&need == 0:
		return nil, wire.NoRights
	case size > math.MaxUint64-addr:
		return nil, wire.OffsetWraps
	case addr < g.addr || offset > length || size > length-offset:
		return nil, wire.OutOfBounds
	default:
		return g.memory[offset : offset+size], wire.NoFault
	}
}

// write places one segment of a peer's Write.
func (d *domain) write(c *conn, key uint32, addr uint64, data []byte) wire.Fault {
	if len(data) == 0 {
		return wire.NoFault
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	memory, fault := d.reach(c, key, addr, uint64(len(data)), endpoint.AccessRemoteWrite)
	copy(memory, data)
	return fault.Tagged()
}

// read appends the first n bytes of a peer's Read to b, if all of that Read is allowed.
func (d *domain) read(c *conn, request *wire.ReadRequest, b []byte, n int) ([]byte, wire.Fault) {
	if request.Size == 0 {
		return b, wire.NoFault
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	memory, fault := d.reach(c, request.SourceSTag, request.SourceOffset, uint64(request.Size), endpoint.AccessRemoteRead)
	if fault != wire.NoFault {
		return b, fault
	}
	return append(b, memory[:n]...), wire.NoFault
}

// region is registered memory. Nothing is pinned: the table keeps it alive.
type region struct {
	domain *domain
	handle endpoint.RemoteHandle
	closed bool // guarded by domain.mu; it also shuts the region's windows
}

func (r *region) Handle() endpoint.RemoteHandle { return r.handle }

func (r *region) Close() error {
	r.domain.mu.Lock()
	defer r.domain.mu.Unlock()
	r.closed = true
	delete(r.domain.grants, r.handle.Key)
	return nil
}
