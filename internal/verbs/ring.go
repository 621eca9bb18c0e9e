//go:build linux && cgo

package verbs

import (
	"math/bits"
	"sync/atomic"

	"github.com/anyrdma/anyrdma/endpoint"
)

type progress uint8

const (
	quiet     progress = iota // posted unsignalled: a later completion stands for it
	signalled                 // posted, and will have a completion of its own
	failed                    // held back until the connection's end has a cause
	finished                  // ready to be polled
)

// record is an operation, in the form in which it will be polled.
type record struct {
	endpoint.Completion
	progress progress
}

// ring holds operations from their post until they are polled. One poster at a
// time fills records and advances tail; all else happens under queue.mu.
type ring struct {
	records    []record
	head, tail atomic.Uint32
	listed     bool // in queue.ready
}

func (r *ring) init(depth int) { r.records = make([]record, 1<<bits.Len(uint(max(depth, 1)-1))) }

func (r *ring) at(position uint32) *record { return &r.records[int(position)&(len(r.records)-1)] }

// from returns the records from position to the end of the ring's storage.
func (r *ring) from(position uint32) []record { return r.records[int(position)&(len(r.records)-1):] }

// emit moves finished records from the head into out.
func (r *ring) emit(out []endpoint.Completion) int {
	head := r.head.Load()
	out = out[:min(len(out), int(r.tail.Load()-head))]
	n := emitRun(out, r.from(head))
	if n == len(r.from(head)) {
		n += emitRun(out[n:], r.records)
	}
	if n > 0 {
		r.head.Store(head + uint32(n))
	}
	return n
}

func emitRun(out []endpoint.Completion, records []record) int {
	out = out[:min(len(out), len(records))]
	for i := range out {
		if records[i].progress != finished {
			return i
		}
		out[i] = records[i].Completion
	}
	return len(out)
}

// push adds a record that is already finished.
func (r *ring) push(completion endpoint.Completion) {
	*r.at(r.tail.Load()) = record{completion, finished}
	r.tail.Add(1)
}

// flush finishes every record. From the first that had not succeeded, none has.
func (r *ring) flush() {
	broken := false
	for position, tail := r.head.Load(), r.tail.Load(); position != tail; position++ {
		record := r.at(position)
		broken = broken || record.progress != finished
		if broken && record.progress != failed {
			record.Completion = failure(&record.Completion, endpoint.StatusFlushed)
		}
		record.progress = finished
	}
}

// failure returns what is left of c when it fails.
func failure(c *endpoint.Completion, status endpoint.Status) endpoint.Completion {
	return endpoint.Completion{ID: c.ID, Endpoint: c.Endpoint, Kind: c.Kind, Status: status}
}

// start fills the record in place, which is faster than copying one in. Endpoint
// never changes, a receive's completion sets the rest, and a failure is final.
func (r *record) start(id uint64, kind endpoint.OpKind, length int, p progress) {
	r.ID, r.Length, r.Kind, r.progress = id, length, kind, p
}
