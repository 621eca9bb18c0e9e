package rdma

import (
	"errors"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/offheap"
)

const (
	maxStaging, minStaging = 1 << 20, 64 << 10
	minSlotSize            = 64 << 10
	maxStagingSlots        = 4
	// sweepPeriod is how long staging memory must lie unused to be given back.
	sweepPeriod = 250 * time.Millisecond
	maxBudget   = 256 << 20
)

// budget bounds the staging memory of the whole process.
var budget stagingBudget

type stagingBudget struct {
	mu   sync.Mutex
	used int
}

// take grants size bytes if that leaves as many to others. It keeps to a
// quarter of the locked-memory limit, so that new connections find room.
func (b *stagingBudget) take(size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+2*size > int(min(offheap.LockLimit()/4, maxBudget)) {
		return false
	}
	b.used += size
	return true
}

func (b *stagingBudget) give(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= size
}

// bulk is the memory through which a device moves large ordinary slices.
type bulk struct {
	out      staging // chunks for the peer to read
	pieces   staging // this side's Reads and Writes
	sweeper  *time.Timer
	sweeping bool
}

// staging is a ring of registered slots. Each is freshly mapped and registered,
// so it holds nothing of another connection.
type staging struct {
	region          *endpoint.Region
	base, slotSize  int
	slots           uint64
	borrowed        bool // from the budget; otherwise region is the scratch space, or nil
	refused         bool // not worth asking again before the next sweep
	taken, returned uint64
	swept           uint64 // taken, at the last sweep
}

func (s *staging) isFull() bool { return s.taken-s.returned == s.slots }

// take returns the next slot and its offset in the region.
func (s *staging) take() ([]byte, int) {
	offset := s.base + int(s.taken%s.slots)*s.slotSize
	s.taken++
	return s.region.Bytes()[offset:][:s.slotSize], offset
}

// borrow gives s as much memory as can be had, and reports whether it has any.
func (c *Conn) borrow(s *staging, access endpoint.Access) bool {
	if s.borrowed || s.refused || s.taken != s.returned {
		return s.borrowed
	}
	for size := maxStaging; size >= minStaging && !s.borrowed; size /= 2 {
		if region := c.newStaging(size, access); region != nil {
			slots := min(size/minSlotSize, maxStagingSlots)
			s.region, s.base, s.slotSize, s.slots, s.borrowed = region, 0, size/slots, uint64(slots), true
		}
	}
	s.refused = !s.borrowed
	c.scheduleSweep()
	return s.borrowed
}

// newStaging returns nil for any failure, since a transfer can do without.
func (c *Conn) newStaging(size int, access endpoint.Access) *endpoint.Region {
	if !budget.take(size) {
		return nil
	}
	if memory, err := offheap.Alloc(size); err == nil {
		if region, err := c.dev.register(memory, access); err == nil {
			return region
		}
		c.noteLeak(offheap.Free(memory))
	}
	budget.give(size)
	return nil
}

// pieceStaging falls back on the scratch space, so a Read or Write never fails for lack of memory.
func (c *Conn) pieceStaging() *staging {
	s := &c.bulk.pieces
	if !c.borrow(s, endpoint.AccessReadSink) {
		s.region, s.base, s.slotSize, s.slots = c.dev.scratch, probeArea, scratchSize-probeArea, 1
	}
	return s
}

func (c *Conn) giveBack(s *staging) {
	if s.borrowed {
		memory := s.region.Bytes()
		c.noteLeak(errors.Join(c.dev.deregister(s.region), offheap.Free(memory)))
		budget.give(len(memory))
		s.region, s.borrowed = nil, false
	}
}

func (c *Conn) scheduleSweep() {
	switch b := &c.bulk; {
	case b.sweeper == nil:
		b.sweeper = time.AfterFunc(sweepPeriod, c.sweep)
	case !b.sweeping:
		b.sweeper.Reset(sweepPeriod)
	}
	c.bulk.sweeping = true
}

func (c *Conn) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bulk.sweeping = false
	for _, s := range []*staging{&c.bulk.out, &c.bulk.pieces} {
		if s.returned == s.taken && s.swept == s.taken {
			c.giveBack(s)
		}
		if s.swept, s.refused = s.taken, false; s.borrowed {
			c.scheduleSweep()
		}
	}
}
