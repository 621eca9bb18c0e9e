//go:build linux && cgo

package verbs

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
	"github.com/anyrdma/anyrdma/internal/ring"
)

// maxBatch is the most requests or completions that cross into C in one call.
const maxBatch = 256

// tag is the upper half of a work request's id: the index of its sink.
type tag uint64

// id adds the lower half, which is the sink's own and may wrap.
func (t tag) id(position uint32) uint64 { return uint64(t) | uint64(position) }

// sink takes the completions of one work queue.
type sink interface {
	// absorb takes the first completion and maybe more of its own. It returns how many, and how many
	// results it has put in out. The others wait in a ring.
	absorb(completions []cgo.WC, out []endpoint.Completion) (taken, given int)
}

// queue is a completion queue.
type queue struct {
	counted
	adapter *adapter
	cq      *cgo.CQ
	batch   int

	// These belong to the one waiter.
	file      *os.File
	raw       syscall.RawConn
	takeEvent func(uintptr) bool
	armed     bool

	mu      sync.Mutex
	closed  bool
	broken  bool
	drained bool // the last poll found nothing
	sinks   []sink
	ready   ring.Ring[*workRing] // those that may have something to emit
}

var errQueueClosed = fmt.Errorf("completion queue is closed: %w", net.ErrClosed)

func (a *adapter) NewCompletionQueue(size int) (endpoint.BackendQueue, error) {
	const op = "create a completion queue"
	if err := a.acquire(); err != nil {
		return nil, creationError(op, err)
	}
	q := &queue{adapter: a, batch: min(size, maxBatch)}
	if err := q.open(size); err != nil {
		a.release()
		return nil, creationError(op, err)
	}
	q.takeEvent = func(uintptr) bool { return q.cq.TakeEvent() }
	q.free = func() error {
		defer a.release()
		return q.cq.Destroy()
	}
	return q, nil
}

func (q *queue) open(size int) (err error) {
	if err = q.adapter.placeGuard(); err != nil {
		return err
	}
	vector := q.adapter.vector.Add(1) % uint32(q.adapter.context.Vectors())
	if q.cq, err = q.adapter.context.NewCQ(size, q.batch, int(vector)); err != nil {
		return err
	}
	if q.file, q.raw, err = pollable(q.cq.EventFD()); err != nil {
		return errors.Join(err, q.cq.Destroy())
	}
	return nil
}

// Poll, like the posts, defers nothing: that shows in BenchmarkAddedTime of package modelnic.
func (q *queue) Poll(out []endpoint.Completion) (int, error) {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return 0, errQueueClosed
	}
	n := 0
	if !q.ready.Empty() {
		n = q.emit(out)
	}
	// Returning 0 must mean that the device has nothing, or Wait would park on it.
	for more := n < len(out); more; more = more && n == 0 {
		var given int
		given, more = q.collect(min(len(out)-n, q.batch), out[n:])
		if n += given; !q.ready.Empty() {
			n += q.emit(out[n:])
		}
	}
	q.drained = n == 0
	q.mu.Unlock()
	return n, nil
}

// collect passes up to n of the device's completions to their sinks. It returns how many results
// those have put in out, and whether the device may have more.
func (q *queue) collect(n int, out []endpoint.Completion) (filled int, more bool) {
	completions, err := q.cq.Poll(n)
	if err != nil {
		q.fail(err)
	}
	for rest := completions; len(rest) > 0; {
		taken, given := 1, 0
		if index := rest[0].ID() >> 32; index < uint64(len(q.sinks)) && q.sinks[index] != nil {
			taken, given = q.sinks[index].absorb(rest, out[filled:])
		}
		rest, filled = rest[taken:], filled+given
	}
	return filled, len(completions) == n
}

// fail ends the queue's connections, whose flushes can then still be polled.
func (q *queue) fail(err error) {
	if !q.broken {
		q.broken = true
		go q.adapter.failQueue(q, err) // Its lock comes before ours.
	}
}

func (q *queue) emit(out []endpoint.Completion) (n int) {
	for !q.ready.Empty() {
		r := *q.ready.Front()
		if n += r.emit(out[n:]); n == len(out) {
			break
		}
		r.listed, *q.ready.Pop() = false, nil
	}
	return n
}

// list marks a ring for the next emit.
func (q *queue) list(r *workRing) {
	if r.listed {
		return
	}
	if q.ready.Full() {
		q.ready.Grow()
	}
	r.listed, *q.ready.Push() = true, r
}

// settle takes all that the device has, then runs finish under the lock.
func (q *queue) settle(finish func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for more := true; more; {
		_, more = q.collect(q.batch, nil)
	}
	finish()
	if !q.ready.Empty() {
		q.Wake()
	}
}

func (q *queue) Wait(out []endpoint.Completion) (int, error) {
	for !q.armed && !q.arm() {
		if n, err := q.Poll(out); n > 0 || err != nil {
			return n, err
		}
	}
	// What arrived before the queue was armed raises no event.
	if n, err := q.Poll(out); n > 0 || err != nil {
		return n, err
	}
	if err := q.raw.Read(q.takeEvent); err == nil {
		q.armed = false
	} else {
		_ = q.file.SetReadDeadline(time.Time{})
	}
	return q.Poll(out)
}

// arm reports whether it has tried. That costs an interrupt, so it waits for a poll that finds nothing.
func (q *queue) arm() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || !q.drained {
		return false
	}
	err := q.cq.Arm()
	if q.armed = err == nil; err != nil {
		q.fail(err)
	}
	return true
}

// Wake leaves a deadline in the past, which Wait clears.
func (q *queue) Wake() { _ = q.file.SetReadDeadline(time.Unix(1, 0)) }

func (q *queue) Close() error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	return errors.Join(q.file.Close(), q.release())
}

// attach borrows the queue, and returns the tag of the sink's work requests.
func (q *queue) attach(s sink) tag {
	q.borrow()
	q.mu.Lock()
	defer q.mu.Unlock()
	index := slices.Index(q.sinks, nil)
	if index < 0 {
		index, q.sinks = len(q.sinks), append(q.sinks, nil)
	}
	q.sinks[index], q.broken = s, false
	return tag(index) << 32
}

// detach follows the destruction of the sink's device object. It discards what
// that left behind, so that the index can be used again.
func (q *queue) detach(t tag) {
	q.settle(func() { q.sinks[t>>32] = nil })
	_ = q.release()
}
