//go:build linux && cgo

package verbs

import (
	"fmt"
	"net"
	"sync"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

// workQueue is what a connection's send queue and receive queue have in common.
type workQueue struct {
	workRing
	conn  *conn
	queue *queue
	tag   tag
	depth int

	mu      sync.Mutex // held by the poster
	closed  bool
	refused bool // the device refused a post, so it must see no later one

	flushed bool // guarded by queue.mu
}

var errEnded = fmt.Errorf("the connection has ended: %w", net.ErrClosed)

func (w *workQueue) open(c *conn, q *queue, depth int) {
	w.init(depth)
	for i := range w.records {
		w.records[i].Endpoint, w.records[i].Kind = c.endpoint, endpoint.OpRecv // A send sets its own kind.
	}
	w.conn, w.queue, w.depth = c, q, depth
	w.tag = q.attach(w)
}

// admit returns how many of n operations can be posted, and why not more.
func (w *workQueue) admit(n int) (int, error) {
	if w.closed {
		return 0, errEnded
	}
	if room := w.room(w.depth); n > room {
		return room, endpoint.ErrQueueFull
	}
	return n, nil
}

// refuse takes the error of a post. Arguments and room have been checked, so
// a device that refuses has a broken queue pair, and the records will flush.
func (w *workQueue) refuse(err error) {
	w.refused = true
	cause := explain(err)
	cause.Cause = endpoint.CauseOperationFailed
	w.conn.suspect(fromSymptom, cause)
}

// absorb takes the common case in a loop with no calls, straight to out: the leading completions
// that are the oldest operations' own, have succeeded, and bring nothing but data.
func (w *workQueue) absorb(completions []cgo.WC, out []endpoint.Completion) (taken, given int) {
	head, tag := w.head.Load(), w.tag
	if completions[0].ID() == tag.id(head) && !w.flushed {
		if !w.queue.ready.Empty() {
			given = w.queue.emit(out) // Those came first.
			head, out = w.head.Load(), out[given:]
		}
		for n := min(len(completions), len(out), int(w.tail.Load()-head)); taken < n; taken, head = taken+1, head+1 {
			wc, i := &completions[taken], w.index(head)
			record := &w.records[i]
			receive, length := record.Kind == endpoint.OpRecv, record.Length
			if wc.ID() != tag.id(head) || wc.Status() != cgo.StatusSuccess || w.progress[i] != signalled || receive && wc.HasFlags() {
				break
			}
			if receive {
				length = wc.Length()
			}
			done := &out[taken]
			*done = endpoint.Completion{}
			done.ID, done.Endpoint, done.Kind, done.Length = record.ID, record.Endpoint, record.Kind, length
		}
	}
	if taken == 0 {
		w.absorbOne(&completions[0])
		return 1, given
	}
	w.cover(head - 1)
	if w.head.Store(head); w.covered != head {
		w.queue.list(&w.workRing)
	}
	return taken, given + taken
}

func (w *workQueue) absorbOne(wc *cgo.WC) {
	position, head := uint32(wc.ID()), w.head.Load()
	if w.flushed || position-head >= w.tail.Load()-head {
		return
	}
	record, progress := &w.records[w.index(position)], &w.progress[w.index(position)]
	if *progress == failed || w.isFinished(position) {
		return
	}
	if wc.Status() != cgo.StatusFlushed {
		w.cover(position)
	}
	if wc.Status() == cgo.StatusSuccess {
		*progress = finished
		if record.Kind == endpoint.OpRecv {
			describeReceive(record, wc, &w.conn.adapter.quirks)
		}
	} else {
		*progress = failed
		w.conn.onFailure(record, wc)
	}
	w.queue.list(&w.workRing)
}

// hasFinished reports whether the device has finished all that was posted of the kinds that matter.
// A quiet Send or Write is either lazy, or followed by one that tells.
func (w *workQueue) hasFinished(matters func(endpoint.OpKind) bool) bool {
	done := true
	w.queue.settle(func() {
		for position, tail := w.head.Load(), w.tail.Load(); done && position != tail; position++ {
			i := w.index(position)
			kind := w.records[i].Kind
			done = w.isFinished(position) || !matters(kind) || w.progress[i] == quiet && !fetches(kind)
		}
	})
	return done
}

// close returns once no post is in progress, and fails all later ones.
func (w *workQueue) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
}

// finish supplies the completions that the device did not.
func (w *workQueue) finish() {
	w.queue.settle(func() {
		w.flushed = true
		w.flush()
		w.queue.list(&w.workRing)
	})
}

// gather fills a scatter/gather list, and returns its length and that of its
// memory. Empty segments are left out: to some adapters a length of 0 means 2 GiB.
func gather(list []cgo.SGE, first *endpoint.Segment, more []endpoint.Segment, quirks *Quirks) (entries, length int) {
	if length = len(first.Bytes); length > 0 {
		list[0].Set(first.Bytes, regionOf(first).LocalKey)
		entries = 1
	}
	for i := range more {
		if segment := &more[i]; len(segment.Bytes) > 0 {
			list[entries].Set(segment.Bytes, regionOf(segment).LocalKey)
			entries++
			length += len(segment.Bytes)
		}
	}
	if entries == 0 {
		list[0].Set(nil, 0) // Some providers read the first entry of an empty list.
		if quirks.NoEmptyLists {
			entries = 1
		}
	}
	return entries, length
}
