package pool

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/anyrdma/anyrdma/internal/bubble"
)

// trimPeriod is how long a buffer must lie unused to go back to the system.
const trimPeriod = 2 * time.Second

// store keeps the buffers. A sync.Pool would hold those of a burst until the second garbage
// collection, which in an idle process is minutes away.
type store struct {
	shelves []shelf
	// nearest hands each processor the shelf that it used last.
	nearest  sync.Pool
	assigned atomic.Uint32
	trimming atomic.Bool
	inBubble bool
}

// shelf is a stack of buffers for each class, so that the one that is taken is the warmest.
type shelf struct {
	mu     sync.Mutex
	stacks [len(sizes)]struct {
		buffers []*Buffer
		unused  int // so many at the bottom have lain there since the last trim
	}
	_ cpu.CacheLinePad
}

func newStore(shelves int) *store {
	return &store{shelves: make([]shelf, shelves), inBubble: bubble.Inside()}
}

func (s *store) near() *shelf {
	near, ok := s.nearest.Get().(*shelf)
	if !ok {
		near = &s.shelves[s.assigned.Add(1)%uint32(len(s.shelves))]
	}
	s.nearest.Put(near)
	return near
}

func (s *store) get(class int) *Buffer {
	near := s.near()
	b := near.pop(class)
	for i := 0; b == nil && i < len(s.shelves); i++ {
		b = s.shelves[i].pop(class)
	}
	if b == nil {
		b = &Buffer{Bytes: make([]byte, sizes[class]), class: class}
	}
	b.shelf = near
	return b
}

func (s *store) put(b *Buffer) {
	b.shelf.push(b)
	s.keepTrimming()
}

// keepTrimming leaves a store that outlives the caller's testing/synctest bubble to the next caller outside one.
func (s *store) keepTrimming() {
	if !s.trimming.Load() && bubble.Inside() == s.inBubble && s.trimming.CompareAndSwap(false, true) {
		time.AfterFunc(trimPeriod, s.trim)
	}
}

func (s *store) trim() {
	s.trimming.Store(false)
	for i := range s.shelves {
		unused, left := s.shelves[i].takeUnused()
		for _, b := range unused {
			release(b.Bytes)
		}
		if left > 0 {
			s.keepTrimming()
		}
	}
}

func (s *shelf) pop(class int) (b *Buffer) {
	s.mu.Lock()
	stack := &s.stacks[class]
	if top := len(stack.buffers) - 1; top >= 0 {
		b, stack.buffers[top] = stack.buffers[top], nil
		stack.buffers, stack.unused = stack.buffers[:top], min(stack.unused, top)
	}
	s.mu.Unlock()
	return b
}

func (s *shelf) push(b *Buffer) {
	s.mu.Lock()
	stack := &s.stacks[b.class]
	stack.buffers = append(stack.buffers, b)
	s.mu.Unlock()
}

// takeUnused removes the buffers that nobody has needed since the last call, and counts the rest.
func (s *shelf) takeUnused() (unused []*Buffer, left int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for class := range s.stacks {
		stack := &s.stacks[class]
		unused = append(unused, stack.buffers[:stack.unused]...)
		stack.buffers = slices.Delete(stack.buffers, 0, stack.unused)
		stack.unused = len(stack.buffers)
		left += stack.unused
	}
	return unused, left
}
