package link

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// loneFrameSize is the size of the one slot that a link has if it gathers.
const loneFrameSize = 512

// sends is the memory of the frames that a link sends. They are copied into slots of registered
// memory, or, if the backend can read any memory and let go of it again, gathered from where they lie.
type sends struct {
	slots             slots
	banks             [unpinnedDepth]*bank // of each frame in a slot
	posted, completed int

	detacher endpoint.BackendDetacher // nil unless they are gathered
	express  endpoint.BackendExpress  // or nil
	headers  []byte
	lone     []byte             // for a frame that has none ahead of it
	parts    []endpoint.Segment // of the next post
}

func (s *sends) offerTo(backend endpoint.BackendEndpoint, depth, segments int) {
	if detacher, ok := backend.(endpoint.BackendDetacher); ok && segments > flow.MaxParts {
		memory := make([]byte, loneFrameSize+depth*wire.HeaderSize)
		s.detacher, s.lone, s.headers = detacher, memory[:loneFrameSize], memory[loneFrameSize:]
		s.express, _ = backend.(endpoint.BackendExpress)
	}
}

// Gathers implements [flow.Link].
func (l *Link) Gathers() bool { return l.out.detacher != nil }

// IsSending reports whether the completion of some frame is yet to be polled.
func (l *Link) IsSending() bool { return l.out.posted != l.out.completed }

// Room implements [flow.Link].
func (l *Link) Room() int {
	switch s := &l.out; {
	case s.posted-s.completed == l.Depth:
		return 0
	case l.Gathers():
		return pooledFrameSize
	default:
		return s.slots.current.size
	}
}

// Send implements [flow.Link].
func (l *Link) Send(h *wire.Header, parts [][]byte) error {
	s, op := &l.out, l.addOp(endpoint.OpSend)
	if l.Gathers() {
		op.Local.Bytes = s.headers[s.posted&(l.Depth-1)*wire.HeaderSize:][:wire.HeaderSize]
		h.Put(op.Local.Bytes)
		first := len(s.parts)
		for _, part := range parts {
			s.parts = append(s.parts, endpoint.Segment{Bytes: part})
		}
		op.More = s.parts[first:]
		s.posted++
		return nil
	}
	size := wire.HeaderSize
	for _, part := range parts {
		size += len(part)
	}
	frame := l.takeSlot(op, size)
	h.Put(frame)
	_, err := memfault.Gather(frame[wire.HeaderSize:], parts)
	return err
}

// Slot implements [flow.Link].
func (l *Link) Slot(size int) []byte {
	s := &l.out
	ahead := s.posted - s.completed
	if !l.Gathers() {
		op := l.addOp(endpoint.OpSend)
		// A borrowed bank can be freed only once its frames have completed.
		if 2*ahead < l.Depth && s.slots.current.block == nil {
			op.Flags = endpoint.FlagLazy
		}
		return l.takeSlot(op, size)
	}
	if ahead > 0 || size > loneFrameSize {
		return nil
	}
	s.posted++
	l.addOp(endpoint.OpSend).Local.Bytes = s.lone[:size]
	return s.lone[:size]
}

// sendNow reports whether op is the lone frame, and has gone with no need of a completion.
func (s *sends) sendNow(op *endpoint.Op) bool {
	return s.express != nil && &op.Local.Bytes[0] == &s.lone[0] && s.express.SendNow(op.Local.Bytes)
}

func (l *Link) takeSlot(op *endpoint.Op, size int) []byte {
	s := &l.out
	bank, place := s.slots.take(), s.posted&(l.Depth-1)
	s.banks[place], op.Local = bank, bank.slot(place)
	op.Local.Bytes = op.Local.Bytes[:size]
	s.slots.note(bank, size)
	s.posted++
	return op.Local.Bytes
}

// Sent takes the completion of the oldest frame.
func (l *Link) Sent() {
	s := &l.out
	if !l.Gathers() {
		s.slots.release(s.banks[s.completed&(l.Depth-1)])
	}
	s.completed++
}

// Detach has the frames that are posted let go of the memory that they were gathered from.
func (l *Link) Detach() {
	if l.Gathers() {
		l.out.detacher.Detach()
	}
}
