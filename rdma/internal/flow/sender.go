package flow

import (
	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

const (
	// maxBacklog is how many bytes may be unsent, or copied and not yet taken by a link, before a sender waits.
	maxBacklog = 256 << 10
	// leastKept is what a sender keeps for the links and for replay, however small its own window.
	leastKept = 2 << 20
	// LendSize is the size from which it pays to leave bytes in a caller's memory.
	LendSize = 4 << 10
)

// Sender is the sending direction. It takes only what the peer has room for, so all that it has
// taken arrives whether or not the peer's program receives.
type Sender struct {
	machine *Machine
	lane    sendLane
	limit   uint64 // the end of the peer's window
	kept    uint64 // the most that the lane holds

	committed uint64 // the end of the last whole message
	pushed    uint64 // what is to leave without waiting for company
	asked     uint64 // where an acknowledgement was last asked for
	proven    uint64 // what a probe has shown to have arrived
	pace      pace

	loans    map[uint64]*Loan
	lastLoan uint64
	returned uint64 // the bytes of the loans that have come back

	closed, peerStopped bool
	blocked, stalled    bool
	counts              Counts
}

func (s *Sender) init(m *Machine) {
	s.machine, s.kept, s.pace.limit = m, uint64(max(m.cfg.Terms.Window, leastKept)), minPace
}

// Counts returns what has been sent.
func (s *Sender) Counts() Counts { return s.counts }

// Close ends the direction after the messages that are committed.
func (s *Sender) Close() {
	s.closed = true
	s.Push()
}

// IsClosed reports whether Close has been called.
func (s *Sender) IsClosed() bool { return s.closed }

// IsOpen reports whether the direction takes more.
func (s *Sender) IsOpen() bool { return !s.closed && !s.peerStopped }

// PeerStopped reports whether the peer's program receives no more.
func (s *Sender) PeerStopped() bool { return s.peerStopped }

// Committed returns the offset after the last whole message.
func (s *Sender) Committed() uint64 { return s.committed }

// Delivered reports whether the peer's library holds all before offset.
func (s *Sender) Delivered(offset uint64) bool { return max(s.lane.acked, s.proven) >= offset }

// Push lets all that is written leave, which more messages could otherwise still join.
func (s *Sender) Push() { s.pushed = s.lane.tail }

// Coalescing reports whether some bytes are held back for more messages.
func (s *Sender) Coalescing() bool { return max(s.pushed, s.lane.sent) < s.lane.tail }

// Ready reports whether a frame may be due. One that waits for the link is not, until a completion comes.
func (s *Sender) Ready() bool {
	return !s.lane.stuck && (s.lane.sent < s.pushed || s.lane.unsent() >= max(s.lane.fullFrame, 1))
}

// HasLeft reports whether all before offset has been given to a link.
func (s *Sender) HasLeft(offset uint64) bool { return s.lane.highest >= offset }

func (s *Sender) sendable() uint64 {
	switch {
	case s.peerStopped:
		return 0
	case s.closed:
		return min(s.committed, s.limit)
	default:
		return min(s.lane.tail, s.limit)
	}
}

// room returns how many bytes may be written now, or 0 if that is less than least. Bytes that are
// lent take no memory, so more of those may be with the links.
func (s *Sender) room(least int, lent bool) int {
	room, taken := int(int64(min(s.limit, s.lane.released+s.kept)-s.lane.tail)), s.lane.released
	if lent || s.machine.cfg.Replay {
		taken = s.lane.sent
	}
	if room >= least && s.lane.tail-taken < maxBacklog {
		return room
	}
	if s.blocked = true; s.lane.tail+uint64(least) > s.limit && !s.stalled {
		s.stalled = true
		s.counts.Stalls++
	}
	return 0
}

// IsBackedUp reports whether far more is unsent than a sender that waits for room could have
// written. If so, a Writable event follows.
func (s *Sender) IsBackedUp() bool {
	backedUp := s.lane.unsent() > 4*maxBacklog || s.lane.tail-s.lane.released > s.kept+4*maxBacklog
	s.blocked = s.blocked || backedUp
	return backedUp
}

// unblock follows anything that may have made room.
func (s *Sender) unblock() {
	if s.blocked {
		s.blocked = false
		s.machine.events |= Writable
	}
}

func (s *Sender) acknowledge(h *wire.Header) error {
	if h.Acked > s.lane.acked {
		if err := s.lane.acknowledge(h.Acked); err != nil {
			return err
		}
		s.pace.acknowledge(h.Acked, s.machine.cfg.Now)
		s.unblock()
	}
	if limit := h.Acked + uint64(h.Window); limit > s.limit {
		s.limit, s.stalled = limit, false
		s.unblock()
	}
	if h.Flags&wire.Stop != 0 && !s.peerStopped {
		s.peerStopped = true
		s.machine.events |= PeerStopped
	}
	return nil
}

// Fits reports whether Whole may be called for a message of size bytes.
func (s *Sender) Fits(size int) bool { return s.room(wire.RecordHeaderSize+size, false) > 0 }

// Whole writes a message of at most wire.MaxWhole bytes as one record. Without room, that waits in
// the lane. With lend, parts may be in use while the Sender is Lending. It fails if they cannot be read.
func (s *Sender) Whole(parts [][]byte, size int, lend bool) error {
	var last []byte
	if lend && len(parts[len(parts)-1]) >= LendSize {
		parts, last = parts[:len(parts)-1], parts[len(parts)-1]
	}
	record := s.lane.extend(wire.RecordHeaderSize + size - len(last))
	wire.PutRecordHeader(record, wire.Message, size)
	if err := s.copyIn(record[wire.RecordHeaderSize:], parts...); err != nil {
		return err
	}
	if last != nil {
		s.lane.lend(last)
	}
	s.commit(size)
	return nil
}

// Join is Whole, or for a stream Write, in the midst of a burst. It reports false, and does nothing,
// unless the bytes are few, fit the lane's last block, and do not make s Ready.
func (s *Sender) Join(parts [][]byte, size int, stream bool) (joined bool, err error) {
	lane, length := &s.lane, size
	if !stream {
		length += wire.RecordHeaderSize
	}
	end := lane.tail + uint64(length)
	if size >= LendSize || size > s.machine.In.limit || !s.IsOpen() || end > min(s.limit, lane.released+maxBacklog) || lane.runs.Empty() ||
		!lane.stuck && (lane.sent < s.pushed || int(end-lane.sent) >= lane.fullFrame) {
		return false, nil
	}
	last := lane.runs.Back()
	at := len(last.bytes)
	if length > cap(last.bytes)-at {
		return false, nil
	}
	last.bytes, lane.tail = last.bytes[:at+length], end
	if !stream {
		wire.PutRecordHeader(last.bytes[at:], wire.Message, size)
	}
	if err := s.copyIn(last.bytes[at+length-size:], parts...); err != nil {
		return true, err
	}
	s.commit(size)
	return true, nil
}

// Lone is Whole, or for a stream Write, and then Push and Transmit, in one step: it builds the frame
// in the link's memory. It reports false, and does nothing, if anything else is due or has to wait.
// If parts cannot be read, the frame is in the link already, and must not be posted.
func (s *Sender) Lone(parts [][]byte, size int, stream bool) (taken bool, err error) {
	m, lane, length := s.machine, &s.lane, size
	if !stream {
		length += wire.RecordHeaderSize
	}
	if size > min(m.In.limit, wire.MaxWhole) || !s.IsOpen() || !m.IsQuiet() || len(m.fences) > 0 || !m.cfg.Replay && !lane.runs.Empty() || length == 0 {
		return false, nil
	}
	p, offset, end := m.paths[0], lane.tail, lane.tail+uint64(length)
	if length > p.room() || end > min(s.limit, lane.released+s.kept) {
		return false, nil
	}
	frame := p.link.Slot(wire.HeaderSize + length)
	if frame == nil {
		return false, nil
	}
	payload := frame[wire.HeaderSize:]
	if !stream {
		wire.PutRecordHeader(payload, wire.Message, size)
	}
	if err := s.copyIn(payload[length-size:], parts...); err != nil {
		return true, err
	}
	if m.cfg.Replay {
		copy(lane.extend(length), payload)
	} else {
		lane.tail, lane.released = end, end
	}
	lane.sent, lane.highest, lane.burst, s.pushed = end, end, 0, end
	p.Sent, m.watch.active = p.Sent+uint64(length), true
	s.commit(size)
	m.nextHeader(p, m.askForAck(p, length), nil, offset).Put(frame)
	return true, nil
}

// Write takes as many of a stream's next bytes as there is room for. It lends and fails as Whole does.
func (s *Sender) Write(p []byte, lend bool) (n int, err error) {
	for n < len(p) && err == nil {
		size := pieceSize(len(p)-n, s.room(1, lend))
		if size == 0 {
			break
		}
		if err = s.carry(p[n:n+size], lend); err == nil {
			n, s.committed = n+size, s.lane.tail
		}
	}
	if s.counts.Bytes += uint64(n); n == len(p) {
		s.counts.Messages++
	}
	return n, err
}

func (s *Sender) carry(b []byte, lend bool) error {
	if lend && len(b) >= LendSize {
		s.lane.lend(b)
		return nil
	}
	return s.copyIn(s.lane.extend(len(b)), b)
}

func (s *Sender) copyIn(dst []byte, parts ...[]byte) error {
	n, err := memfault.Gather(dst, parts)
	s.counts.Copied += uint64(n)
	return err
}

// commit notes that the lane ends with a whole message.
func (s *Sender) commit(size int) {
	s.committed = s.lane.tail
	s.counts.Messages++
	s.counts.Bytes += uint64(size)
}

// Lending reports whether the lane has some of a caller's memory.
func (s *Sender) Lending() bool { return s.lane.released < s.lane.lentEnd }

// IsRead reports whether a link is reading some of that.
func (s *Sender) IsRead() bool { return s.machine.firstRead(&s.lane, s.lane.lentEnd) < s.lane.lentEnd }

// IsWorthWaiting reports whether the links will take what is lent soon, so that it need not be
// copied. If so, a Writable event follows.
func (s *Sender) IsWorthWaiting() bool {
	worth := s.Lending() && !s.peerStopped && (s.lane.lentEnd > s.lane.sent+wire.MaxPiece || s.IsRead())
	s.blocked = s.blocked || worth
	return worth
}

// CopyLent ends the lending, once no link IsRead. It fails as Whole does.
func (s *Sender) CopyLent() error {
	n, err := s.lane.copyLent()
	s.counts.Copied += uint64(n)
	return err
}
