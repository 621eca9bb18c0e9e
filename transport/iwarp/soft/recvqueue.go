package soft

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/anyrdma/anyrdma/endpoint"
)

// recvQueue holds the posted receives of one connection, or of many.
type recvQueue struct {
	queue *queue
	// owner is nil for a shared queue.
	owner        *endpoint.Endpoint
	depth, width int
	used         atomic.Int32 // posted and not yet polled

	mu     sync.Mutex
	posted ring[receive]
	closed bool
}

type receive struct {
	id uint64
	span
}

func newRecvQueue(q *queue, owner *endpoint.Endpoint, depth, width int) *recvQueue {
	r := &recvQueue{queue: q, owner: owner, depth: depth, width: width, posted: newRing[receive](depth)}
	newSpan := spanStore(len(r.posted.slots), width)
	for i := range r.posted.slots {
		r.posted.slots[i].span = newSpan()
	}
	return r
}

func (r *recvQueue) PostRecv(recvs []endpoint.Recv) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return 0, net.ErrClosed
	}
	n, err := reserve(&r.used, r.depth, len(recvs))
	for i := range n {
		slot := r.posted.push()
		slot.id = recvs[i].ID
		slot.set(&recvs[i].Local, recvs[i].More)
	}
	return n, err
}

// reserve takes up to want slots of a work queue. The caller holds that queue's lock.
func reserve(used *atomic.Int32, depth, want int) (int, error) {
	n := min(want, depth-int(used.Load()))
	used.Add(int32(n))
	if n < want {
		return n, endpoint.ErrQueueFull
	}
	return n, nil
}

// claim moves the oldest receive to into, which must be at least of the queue's width.
func (r *recvQueue) claim(into *receive) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.posted.empty() {
		return false
	}
	slot := r.posted.pop()
	into.id = slot.id
	into.setParts(slot.parts)
	slot.release()
	return true
}

// Close flushes the receives that no connection has claimed.
func (r *recvQueue) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for !r.posted.empty() {
		slot := r.posted.pop()
		slot.release()
		r.queue.push(&endpoint.Completion{
			ID: slot.id, Endpoint: r.owner, Kind: endpoint.OpRecv, Status: endpoint.StatusFlushed,
		}, &r.used)
	}
	return nil
}
