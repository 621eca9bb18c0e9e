//go:build linux && cgo

package verbs

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

const (
	// signalFrom is the length from which every operation is signalled on iWARP, as is every Read.
	// siw lends the pages of a longer unsignalled one to TCP, which may read them again after a
	// later completion, and completes a Send ahead of an earlier Read.
	signalFrom = 4096
	// signalEvery is how many bytes of a list share a completion at most, so that their places
	// come free while the rest is under way.
	signalEvery = 32 << 10
)

// sendQueue is a connection's send queue.
type sendQueue struct {
	workQueue
	batch     cgo.Batch[cgo.SendWR]
	maxInline int
	inOrder   bool // the device completes an operation only after all before it
	owedFence bool // see Quirks.NoFencedReads
	// While a fence may still hold, nothing goes inline: that would copy memory
	// which a Read before the fence has yet to fill.
	fenced  bool
	fenceAt uint32
	held    []endpoint.Op // see fence.go
}

func (c *conn) PostSend(ops []endpoint.Op) (int, error) {
	s := &c.send
	if c.adapter.quirks.NoFences {
		return s.postOrHold(ops)
	}
	s.mu.Lock()
	n, err := s.admit(len(ops))
	if n == 1 && s.postLone(&ops[0]) {
		s.mu.Unlock()
		return n, err
	}
	for taken := 0; taken < n; {
		if ops[taken].Kind == endpoint.OpBind {
			if refusal := s.bind(&ops[taken]); refusal != nil {
				n, err = taken, refusal
				break
			}
			taken++
		} else {
			taken += s.post(ops[taken:min(n, taken+len(s.batch.Requests))])
		}
	}
	s.mu.Unlock()
	return n, err
}

// postLone is post for a Send of one segment, and reports whether op is one.
func (s *sendQueue) postLone(op *endpoint.Op) bool {
	length := len(op.Local.Bytes)
	if op.Kind != endpoint.OpSend || op.Flags&^endpoint.FlagLazy != 0 || len(op.More) > 0 || uint(length-1) >= signalFrom-1 || s.owedFence || s.fenced {
		return false
	}
	position, flags, state := s.tail.Load(), cgo.SendSignaled, signalled
	if op.Flags != 0 && s.hasRoomForMore(position+1) {
		flags, state = 0, quiet
	}
	if length <= s.maxInline {
		flags |= cgo.SendInline
	}
	request := &s.batch.Requests[0]
	request.First().Set(op.Local.Bytes, regionOf(&op.Local).LocalKey)
	request.Set(s.tag.id(position), cgo.OpSend, flags, 1)
	s.start(position, op.ID, endpoint.OpSend, length, state)
	s.submit(position+1, 1)
	return true
}

func (s *sendQueue) hasRoomForMore(tail uint32) bool { return 2*int(tail-s.head.Load()) <= s.depth }

// post posts the operations before the first bind, and returns their number.
// The last is signalled, so that all complete with no further post, unless all are lazy and the queue has room for more.
func (s *sendQueue) post(ops []endpoint.Op) int {
	position, n := s.tail.Load(), 0
	s.fenced = s.fenced && int32(s.fenceAt-s.head.Load()) > 0
	for n < len(ops) && ops[n].Kind != endpoint.OpBind {
		count := s.prepareRun(ops[n:], s.batch.Requests[n:], position)
		if count == 0 {
			s.prepare(&ops[n], n, position)
			count = 1
		}
		n, position = n+count, position+uint32(count)
	}
	if !areLazy(ops[:n]) || !s.hasRoomForMore(position) {
		s.batch.Requests[n-1].AddFlags(cgo.SendSignaled)
		s.progress[s.index(position-1)] = signalled
	}
	s.submit(position, n)
	return n
}

func areLazy(ops []endpoint.Op) bool {
	for i := range ops {
		if ops[i].Flags&endpoint.FlagLazy == 0 || ops[i].Kind > endpoint.OpWrite {
			return false
		}
	}
	return true
}

// prepareRun is prepare for the common case, in a loop with no calls: the leading
// operations of one kind that need no completion of their own, and lie in one region.
func (s *sendQueue) prepareRun(ops []endpoint.Op, requests []cgo.SendWR, position uint32) int {
	region, kind := ops[0].Local.Region, ops[0].Kind
	if region == nil || len(ops[0].Local.Bytes) == 0 || s.owedFence || s.fenced || region.Reach() != endpoint.ReachHost {
		return 0
	}
	opcode, maxInline, limit := cgo.OpSend, s.maxInline, uint(signalFrom)
	switch {
	case kind == endpoint.OpWrite:
		opcode = cgo.OpWrite
	case kind == endpoint.OpRead && s.inOrder:
		opcode, maxInline = cgo.OpRead, 0
	case kind != endpoint.OpSend:
		return 0
	}
	if s.inOrder {
		limit = signalEvery
	}
	key, tag, unsignalled := regionOf(&ops[0].Local).LocalKey, s.tag, 0
	records, progress := s.run(position, len(ops))
	ops, requests = ops[:len(records)], requests[:len(records)]
	for i := range ops {
		op, request := &ops[i], &requests[i]
		length := len(op.Local.Bytes)
		if op.Local.Region != region || op.Kind != kind || op.Flags&^endpoint.FlagLazy != 0 || len(op.More) > 0 || uint(length-1) >= limit-1 {
			return i
		}
		flags, state := 0, quiet
		if length <= maxInline {
			flags = cgo.SendInline
		}
		if unsignalled += length; unsignalled >= signalEvery {
			flags, state, unsignalled = flags|cgo.SendSignaled, signalled, 0
		}
		request.First().Set(op.Local.Bytes, key)
		request.Set(tag.id(position+uint32(i)), opcode, flags, 1)
		if kind != endpoint.OpSend {
			request.SetRemote(op.Remote.Addr, op.Remote.Key)
		}
		records[i].ID, records[i].Length, records[i].Kind, progress[i] = op.ID, length, kind, state
	}
	return len(ops)
}

// prepare fills in a request of the batch, and the record at position.
func (s *sendQueue) prepare(op *endpoint.Op, index int, position uint32) {
	var entries, length int
	if op.Kind != endpoint.OpInvalidate {
		entries, length = gather(s.batch.List(index), &op.Local, op.More, &s.conn.adapter.quirks)
	}
	request := &s.batch.Requests[index]
	opcode, flags := s.translate(op, request, position)
	onDevice := length > 0 && redirect(&s.batch.List(index)[0], &op.Local)
	// irdma before rdma-core 44 inlines only the first of several segments.
	if length == 0 || onDevice || entries > 1 || length > s.maxInline || s.fenced {
		flags &^= cgo.SendInline
	}
	state := quiet
	if length >= signalFrom || flags&cgo.SendSignaled != 0 {
		state, flags = signalled, flags|cgo.SendSignaled
	}
	request.Set(s.tag.id(position), opcode, flags, entries)
	s.start(position, op.ID, op.Kind, length, state)
}

func (s *sendQueue) submit(tail uint32, n int) {
	s.tail.Store(tail)
	if !s.refused {
		if err := s.conn.qp.PostSend(s.batch.Requests[:n]); err != nil {
			s.refuse(err)
		}
	}
}

// translate sets the operands of request. Its flags say whether the operation
// may go inline, and whether it must be signalled because later ones can overtake it.
func (s *sendQueue) translate(op *endpoint.Op, request *cgo.SendWR, position uint32) (opcode, flags int) {
	if op.Flags != 0 || s.owedFence {
		flags = s.flags(op, position)
	}
	switch op.Kind {
	case endpoint.OpSend:
		if op.Flags&endpoint.FlagInvalidate != 0 {
			request.SetInvalidate(op.InvalidateKey)
			return cgo.OpSendInvalidate, flags // siw fails it inline.
		}
		return withImmediate(op, request, cgo.OpSend, cgo.OpSendImmediate), flags | cgo.SendInline
	case endpoint.OpWrite:
		request.SetRemote(op.Remote.Addr, op.Remote.Key)
		return withImmediate(op, request, cgo.OpWrite, cgo.OpWriteImmediate), flags | cgo.SendInline
	case endpoint.OpRead:
		request.SetRemote(op.Remote.Addr, op.Remote.Key)
		opcode = cgo.OpRead
	case endpoint.OpFetchAdd:
		request.SetAtomic(op.Remote.Addr, op.Remote.Key, op.Operand, 0)
		opcode = cgo.OpFetchAdd
	case endpoint.OpCompareSwap:
		request.SetAtomic(op.Remote.Addr, op.Remote.Key, op.Compare, op.Operand)
		opcode = cgo.OpCompareSwap
	default:
		request.SetInvalidate(op.Window.Handle().Key)
		opcode = cgo.OpInvalidate
	}
	return opcode, flags | cgo.SendSignaled
}

func withImmediate(op *endpoint.Op, request *cgo.SendWR, without, with int) int {
	if op.Flags&endpoint.FlagImmediate == 0 {
		return without
	}
	request.SetImmediate(op.Immediate)
	return with
}

func (s *sendQueue) flags(op *endpoint.Op, position uint32) (flags int) {
	fence := s.owedFence || op.Flags&endpoint.FlagFence != 0
	// The peer answers Reads in order, so a Read's fence matters only to what follows it.
	s.owedFence = fence && op.Kind == endpoint.OpRead && s.conn.adapter.quirks.NoFencedReads
	if fence && !s.owedFence {
		flags |= cgo.SendFence
		s.fenced, s.fenceAt = true, position
	}
	if op.Flags&endpoint.FlagSolicited != 0 {
		flags |= cgo.SendSolicited
	}
	return flags
}
