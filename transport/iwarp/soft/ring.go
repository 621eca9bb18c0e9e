package soft

import "math/bits"

// ring is a queue whose entries stay in place. head and tail count for ever.
type ring[T any] struct {
	slots      []T
	head, tail uint
}

// newRing has room for size entries, rounded up to a power of two.
func newRing[T any](size int) ring[T] {
	if size == 0 {
		return ring[T]{}
	}
	return ring[T]{slots: make([]T, 1<<bits.Len(uint(size-1)))}
}

func (r *ring[T]) empty() bool { return r.head == r.tail }

func (r *ring[T]) len() int { return int(r.tail - r.head) }

func (r *ring[T]) full() bool { return r.len() == len(r.slots) }

func (r *ring[T]) at(i uint) *T { return &r.slots[i&uint(len(r.slots)-1)] }

func (r *ring[T]) front() *T { return r.at(r.head) }

func (r *ring[T]) push() *T {
	r.tail++
	return r.at(r.tail - 1)
}

func (r *ring[T]) pop() *T {
	r.head++
	return r.at(r.head - 1)
}

func (r *ring[T]) grow() {
	bigger := newRing[T](2 * len(r.slots))
	for !r.empty() {
		*bigger.push() = *r.pop()
	}
	*r = bigger
}
