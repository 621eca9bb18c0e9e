package rdmap

import (
	"cmp"
	"sync/atomic"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/opaque"
	"github.com/anyrdma/anyrdma/internal/ring"
	"github.com/anyrdma/anyrdma/transport/internal/wire"
)

// Terms is what a handshake has settled for a Sender.
type Terms struct {
	// Silent holds all segments back until the peer is heard from.
	Silent bool
	// Ready is the ready-to-receive message that goes first, or zero.
	Ready wire.RTR
	// Probe has a zero-length Read follow a Write in that role, so that the peer answers.
	Probe bool
	// Heard, if not nil, is closed when the peer is first heard from.
	Heard chan<- struct{}
	// OutboundReads of this side's Reads, and InboundReads of the peer's, may wait at once.
	OutboundReads, InboundReads int
	// Segments have at most SegmentSize bytes, or up to MaxSegmentSize once the peer has shown
	// that it takes them.
	SegmentSize, MaxSegmentSize int
	// SayAnySize tells the peer that this side takes segments of any size.
	SayAnySize bool
}

// Sender is the outgoing direction: the send queue, and the peer's Reads that wait for their answer.
// It is a [Reverse] once a lock is put around it.
type Sender struct {
	stream *Stream
	queue  Completer

	depth int
	used  atomic.Int32 // posted and not yet polled
	// Of posted, those before written are in the lower layer's hands, and those before cut in an Output.
	// An entry is made when its slot is first used.
	posted       ring.Ring[*work]
	written, cut uint64

	reads     ring.Ring[*work] // requested and not yet answered
	maxReads  int
	responses ring.Ring[wire.ReadRequest]
	// responding says that a Read response is under way, or has the next turn.
	responding bool
	midMessage bool

	silent, heard, probe bool
	whenHeard            chan<- struct{}
	// signal is a zero-length message of the transport's own that is due.
	signal                  wire.RTR
	anySizeDue, saidAnySize bool
	segments                segmenter
}

// Init readies s for depth operations, which complete on queue.
func (s *Sender) Init(stream *Stream, queue Completer, depth int) {
	s.stream, s.queue, s.depth, s.posted = stream, queue, depth, ring.New[*work](depth)
}

// Start follows the handshake.
func (s *Sender) Start(terms Terms) {
	s.silent, s.signal, s.anySizeDue, s.maxReads = terms.Silent, terms.Ready, terms.SayAnySize, terms.OutboundReads
	s.probe, s.whenHeard = terms.Probe, terms.Heard
	s.segments.size, s.segments.maxSize = terms.SegmentSize, terms.MaxSegmentSize
	s.reads = ring.New[*work](max(s.maxReads, 1))
	// The ring's rounding up matters: siw rounds its own depth up to a power of two.
	s.responses = ring.New[wire.ReadRequest](terms.InboundReads)
}

// Post takes as many of ops as there is room for.
func (s *Sender) Post(ops []endpoint.Op) (int, error) {
	if s.posted.Empty() { // The first slots are the ones in the cache.
		s.posted.Restart(0)
		s.written, s.cut = 0, 0
	}
	n, err := reserve(&s.used, s.depth, len(ops))
	for i := range n {
		slot := s.posted.Push()
		if *slot == nil {
			*slot = new(work)
		}
		(*slot).set(&ops[i])
	}
	return n, err
}

// Express counts a Send of size bytes that takes no place in the queue, and returns its header. The
// lower layer must add it at once. It returns nil unless that is one segment with nothing ahead of it.
func (s *Sender) Express(size int) *wire.Header {
	if !s.Idle() || s.silent && !s.heard || s.signal != 0 || s.anySizeDue || s.segments.payloadSize(size) < size {
		return nil
	}
	h := &s.segments.header
	s.segments.messages[wire.QueueSend]++
	h.Opcode, h.Last, h.STag, h.MSN, h.Offset = wire.OpSend, true, 0, s.segments.messages[wire.QueueSend], 0
	return h
}

// Nudge makes a zero-length Write due, and reports false instead if the peer has been heard from.
func (s *Sender) Nudge() bool {
	if !s.heard {
		s.signal = cmp.Or(s.signal, wire.RTRWrite)
	}
	return !s.heard
}

// Due reports whether Fill has anything to do.
func (s *Sender) Due() bool {
	return (!s.silent || s.heard) && (s.signal != 0 || s.anySizeDue || !s.responses.Empty() || s.nextWork() != nil)
}

// Idle reports whether every operation has completed, and every Read of the peer's is answered.
func (s *Sender) Idle() bool { return s.posted.Empty() && s.responses.Empty() }

// Fill adds what is Due to out. The peer's Reads and the send queue take turns, a whole message at
// a time. It may fault on a caller's memory; see package memfault.
func (s *Sender) Fill(out Output) (failure *Failure) {
	for more := true; more && failure == nil && out.HasRoom(); {
		w := s.nextWork()
		switch {
		case s.signal != 0 && !s.midMessage:
			s.addSignal(out)
		case s.anySizeDue && !s.midMessage:
			s.anySizeDue, s.saidAnySize = false, true
			s.segments.addData(out, &work{kind: endpoint.OpWrite, key: AnySizeSTag})
		case !s.responses.Empty() && (w == nil || s.responding):
			failure = s.addResponse(out)
		case w != nil:
			more, failure = s.addWork(out, w)
		default:
			more = false
		}
	}
	return failure
}

// nextWork returns the operation to send next, unless it has to wait for Reads.
func (s *Sender) nextWork() *work {
	if s.cut == s.posted.Tail() {
		return nil
	}
	w := *s.posted.At(s.cut)
	if !s.reads.Empty() && (w.flags&endpoint.FlagFence != 0 || w.kind == endpoint.OpRead && s.reads.Len() >= s.maxReads) {
		return nil
	}
	return w
}

// addWork adds the next segment of w, and reports whether more can follow before out is written.
func (s *Sender) addWork(out Output, w *work) (more bool, _ *Failure) {
	switch w.kind {
	case endpoint.OpSend, endpoint.OpWrite:
		s.midMessage = !s.segments.addData(out, w)
	case endpoint.OpRead:
		s.addRead(out, w)
	case endpoint.OpBind:
		err := w.window.bind(w.key, grant{
			memory: w.span.parts[0], addr: w.addr, access: w.access, region: w.region, window: w.window, stream: s.stream,
		})
		if err != nil && s.written != s.cut {
			return false, nil // The operations before it succeed first.
		}
		if err != nil {
			w.status = endpoint.StatusBindFailed
			return false, Local(err)
		}
	default:
		w.window.invalidate()
	}
	if s.responding = !s.midMessage; !s.midMessage {
		s.cut++
	}
	return true, nil
}

func (s *Sender) addRead(out Output, w *work) {
	s.segments.addRead(out, w)
	*s.reads.Push() = w
}

// addSignal adds a message that belongs to no posted operation.
func (s *Sender) addSignal(out Output) {
	switch s.signal {
	case wire.RTRSend:
		s.segments.addData(out, &work{kind: endpoint.OpSend})
	case wire.RTRRead:
		s.addRead(out, &work{key: signalSTag})
	default:
		s.segments.addData(out, &work{kind: endpoint.OpWrite, key: signalSTag})
	}
	if s.signal = 0; s.probe {
		s.signal, s.probe = wire.RTRRead, false
	}
}

func (s *Sender) addResponse(out Output) *Failure {
	request, last := s.responses.Front(), false
	fault := s.stream.Domain.read(s.stream, request, func(memory []byte, device *opaque.Memory) {
		last = s.segments.addResponse(out, request, memory, device)
	})
	if s.midMessage, s.responding = !last, !last; last {
		s.responses.Pop()
	}
	return Refuse(fault, nil)
}

// Written says that the lower layer is done with the memory of all that Fill has added.
func (s *Sender) Written() {
	s.written = s.cut
	s.retire()
}

// retire completes, in order, the operations that have been written and await no response.
func (s *Sender) retire() {
	for s.posted.Head() != s.written && !(*s.posted.Front()).waiting {
		s.complete(*s.posted.Pop(), endpoint.StatusOK)
	}
}

func (s *Sender) complete(w *work, status endpoint.Status) {
	done := endpoint.Completion{ID: w.id, Endpoint: s.stream.Endpoint, Kind: w.kind, Status: status}
	if status == endpoint.StatusOK && w.window == nil {
		done.Length = w.span.size
	}
	w.span.release()
	w.window, w.region = nil, nil
	s.queue.Complete(done, &s.used)
}

// Detach gives each Send a copy of the bytes that Fill has yet to take. It may fault as Fill does.
func (s *Sender) Detach() {
	for at := s.cut; at != s.posted.Tail(); at++ {
		if w := *s.posted.At(at); w.kind == endpoint.OpSend {
			w.span.detach()
		}
	}
}

// Flush completes all that is outstanding. From then on s touches none of the caller's memory.
func (s *Sender) Flush() {
	for !s.posted.Empty() {
		w := *s.posted.Pop()
		s.complete(w, cmp.Or(w.status, endpoint.StatusFlushed))
	}
	s.written, s.cut = s.posted.Tail(), s.posted.Tail()
}

// Heard implements [Reverse]. A peer takes segments as large as those that it sends.
func (s *Sender) Heard(size int) {
	if !s.heard && s.whenHeard != nil {
		close(s.whenHeard)
	}
	s.heard = true
	s.segments.allow(size)
}

// TakesAnySize implements [Reverse].
func (s *Sender) TakesAnySize() {
	s.anySizeDue = !s.saidAnySize
	s.segments.allow(wire.MaxSegment)
}

// Respond implements [Reverse].
func (s *Sender) Respond(request wire.ReadRequest) bool {
	if s.responses.Full() {
		return false
	}
	*s.responses.Push() = request
	return true
}

// OldestRead implements [Reverse].
func (s *Sender) OldestRead() *Span {
	if s.reads.Empty() {
		return nil
	}
	return &(*s.reads.Front()).span
}

// ReadAnswered implements [Reverse].
func (s *Sender) ReadAnswered() {
	(*s.reads.Pop()).waiting = false
	s.retire()
}
