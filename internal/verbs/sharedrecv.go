//go:build linux && cgo

package verbs

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

// sharedRecv is a shared receive queue. Its receives complete in no fixed
// order, so they wait in slots and enter the ring as they finish. Posting a
// receive makes no system call, so queue.mu guards it all.
type sharedRecv struct {
	counted
	queue  *queue
	quirks *Quirks
	srq    cgo.SRQ
	tag    tag
	batch  cgo.Batch[cgo.RecvWR]

	closed   bool
	slots    []sharedSlot
	vacant   []int
	posted   uint32 // counts like workRing.head
	finished workRing
	members  map[uint32]*conn // by the number of their queue pair
}

type sharedSlot struct {
	id     uint64
	serial uint32 // the value of posted
	lent   bool
}

func (d *domain) NewSharedRecvQueue(cfg endpoint.SharedRecvConfig) (endpoint.BackendRecvQueue, error) {
	switch info := &d.adapter.info; {
	case cfg.Depth > info.MaxSharedDepth:
		return nil, limitError("SharedRecvConfig.Depth", cfg.Depth, info.MaxSharedDepth)
	case cfg.MaxSegments > info.MaxSharedSegments:
		return nil, limitError("SharedRecvConfig.MaxSegments", cfg.MaxSegments, info.MaxSharedSegments)
	}
	srq, err := d.pd.NewSRQ(cfg.Depth, cfg.MaxSegments)
	if err != nil {
		return nil, creationError("create a shared receive queue", err)
	}
	s := &sharedRecv{
		queue: as[*queue](cfg.Queue.Backend()), quirks: &d.adapter.quirks, srq: srq,
		batch: cgo.NewRecvBatch(min(cfg.Depth, maxBatch), cfg.MaxSegments),
		slots: make([]sharedSlot, cfg.Depth), vacant: make([]int, cfg.Depth), members: map[uint32]*conn{},
	}
	for i := range s.vacant {
		s.vacant[i] = i
	}
	s.finished.init(cfg.Depth)
	s.tag = s.queue.attach(s)
	d.borrow()
	s.free = func() error {
		defer d.release() //nolint:errcheck // Its owner has closed it and gone.
		defer s.queue.detach(s.tag)
		return srq.Destroy()
	}
	return s, nil
}

func limitError(field string, value, limit int) error {
	return &endpoint.LimitError{Field: field, Value: int64(value), Limit: int64(limit)}
}

func (s *sharedRecv) PostRecv(recvs []endpoint.Recv) (n int, err error) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if s.closed {
		return 0, fmt.Errorf("shared receive queue is closed: %w", net.ErrClosed)
	}
	if s.queue.adapter.removed.happened() {
		return 0, deviceRemoved()
	}
	if room := len(s.slots) - int(s.posted-s.finished.head.Load()); len(recvs) > room {
		recvs, err = recvs[:room], endpoint.ErrQueueFull
	}
	for n < len(recvs) {
		batch := recvs[n:min(len(recvs), n+len(s.batch.Requests))]
		n += len(batch)
		if err := s.post(batch); err != nil {
			// The device may have some of them, so all stay lent until the queue closes.
			return n, explain(err)
		}
	}
	return n, err
}

func (s *sharedRecv) post(recvs []endpoint.Recv) error {
	for i := range recvs {
		recv, slot := &recvs[i], s.vacant[len(s.vacant)-1]
		s.vacant, s.slots[slot] = s.vacant[:len(s.vacant)-1], sharedSlot{recv.ID, s.posted, true}
		s.posted++
		entries, _ := gather(s.batch.List(i), &recv.Local, recv.More, s.quirks)
		s.batch.Requests[i].Set(s.tag.id(uint32(slot)), entries)
	}
	return s.srq.PostRecv(s.batch.Requests[:len(recvs)])
}

func (s *sharedRecv) absorb(completions []cgo.WC, _ []endpoint.Completion) (taken, given int) {
	s.absorbOne(&completions[0])
	return 1, 0
}

func (s *sharedRecv) absorbOne(wc *cgo.WC) {
	slot := int(uint32(wc.ID()))
	if slot >= len(s.slots) || !s.slots[slot].lent {
		return
	}
	s.slots[slot].lent, s.vacant = false, append(s.vacant, slot)
	completion := endpoint.Completion{ID: s.slots[slot].id, Kind: endpoint.OpRecv}
	switch c := s.members[wc.QP()]; {
	case c == nil:
		completion.Status = endpoint.StatusFlushed
	case wc.Status() == cgo.StatusSuccess:
		completion.Endpoint = c.endpoint
		describeReceive(&completion, wc, s.quirks)
	default:
		completion.Endpoint = c.endpoint
		c.onFailure(&completion, wc)
		c.heldShared = append(c.heldShared, completion)
		return
	}
	s.finish(completion)
}

func (s *sharedRecv) finish(completion endpoint.Completion) {
	s.finished.push(completion)
	s.queue.list(&s.finished)
}

func (s *sharedRecv) join(c *conn) {
	s.borrow()
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	s.members[c.number] = c
}

// leave hands out the receives that failed with the connection.
func (s *sharedRecv) leave(c *conn) {
	s.queue.settle(func() {
		if s.members[c.number] == c { // A new queue pair may have the number by now.
			delete(s.members, c.number)
		}
		for _, completion := range c.heldShared {
			s.finish(completion)
		}
		c.heldShared = nil
	})
}

// Close can flush before it destroys: with no connection left, nothing fills a receive.
func (s *sharedRecv) Close() error {
	s.queue.settle(func() {
		s.closed = true
		s.batch.Free()
		lent := slices.DeleteFunc(s.slots, func(slot sharedSlot) bool { return !slot.lent })
		slices.SortFunc(lent, func(a, b sharedSlot) int { return cmp.Compare(s.posted-b.serial, s.posted-a.serial) })
		for _, slot := range lent {
			s.finish(endpoint.Completion{ID: slot.id, Kind: endpoint.OpRecv, Status: endpoint.StatusFlushed})
		}
		s.slots = nil
	})
	return s.release()
}
