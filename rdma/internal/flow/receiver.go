package flow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// Receiver is the receiving direction: it takes records out of the lane, and opens the window as it
// goes. One call of the program at a time uses it. Its errors are the peer's violations, unless they
// say that a caller's memory cannot be written.
type Receiver struct {
	machine    *Machine
	lane       recvLane
	advertised uint64 // the end of the window that the peer knows of
	limit      int    // of a message
	finished   bool   // the peer's data stops at end
	end        uint64

	message   Body
	bodies    map[uint64]*Body
	likely    *Body // of the next piece, if that is not the message's
	bulky     bool  // the last payload was worth a diversion, so the next may well be
	diversion diversion

	lastLoan  uint64
	fetching  map[uint64]*Body    // by the number of their loans
	withdrawn map[uint64]struct{} // loans that were returned before they were seen

	scratch [wire.PieceHeaderSize]byte
	counts  Counts
}

func (r *Receiver) init(m *Machine) { r.machine, r.advertised = m, uint64(m.cfg.Terms.Window) }

// Counts returns what has been received.
func (r *Receiver) Counts() Counts { return r.counts }

// IsEmpty reports whether no data is waiting.
func (r *Receiver) IsEmpty() bool { return r.lane.available() == 0 }

// AtEOF reports whether the peer sends no more, and all has been taken.
func (r *Receiver) AtEOF() bool { return r.finished && r.lane.consumed >= r.end }

// pay returns the acknowledgement and the window for a header.
func (r *Receiver) pay() (acked uint64, window uint32) {
	r.advertised = r.lane.consumed + uint64(r.machine.cfg.Terms.Window)
	return r.lane.arrived, uint32(r.advertised - r.lane.arrived)
}

// Consumed follows the taking of data, and reports whether the peer is due a frame for that.
func (r *Receiver) Consumed() bool {
	m := r.machine
	if r.IsDueWindow() {
		m.announce()
		return true
	}
	for _, p := range m.paths {
		if p.isDueCredits() {
			return true
		}
	}
	return false
}

// IsDueWindow reports whether so much has been taken that the peer should hear of it.
func (r *Receiver) IsDueWindow() bool {
	window := uint64(r.machine.cfg.Terms.Window)
	return r.lane.consumed+window-r.advertised >= window/4
}

// IsMidRun reports whether the last take has left more in its run of bytes, and so has freed no receive.
func (r *Receiver) IsMidRun() bool { return r.lane.midRun }

// Discard drops all that has arrived, for a program that receives no more.
func (r *Receiver) Discard() {
	r.diversion.undo()
	r.lane.drop()
	r.cancelLoans()
}

// nextRecord returns the type of the next record and its length, or 0 unless it is whole.
func (r *Receiver) nextRecord() (t wire.Type, length int, err error) {
	available := r.lane.available()
	if available >= wire.RecordHeaderSize {
		t, length = wire.ParseRecordHeader(r.lane.peek(r.scratch[:wire.RecordHeaderSize]))
		if err := wire.CheckData(t, length); err != nil {
			return 0, 0, err
		}
		if t == wire.Message && length > r.limit {
			return 0, 0, r.tooLarge(uint64(length))
		}
		if available >= wire.RecordHeaderSize+length {
			return t, length, nil
		}
	}
	if r.finished && r.lane.arrived >= r.end && !r.AtEOF() {
		return 0, 0, errors.New("data that ends inside a record")
	}
	return 0, 0, nil
}

func (r *Receiver) tooLarge(size uint64) error {
	return fmt.Errorf("a message of %d bytes, over the limit of %d", size, r.limit)
}

// TakeWhole returns the next message, in buf's storage if it fits, provided that it is one record.
func (r *Receiver) TakeWhole(buf []byte) (msg []byte, ok bool, err error) {
	if r.IsEmpty() || r.message.isActive() {
		return nil, false, nil
	}
	t, length, first := wire.Type(0), 0, r.lane.runs.Front().bytes
	if len(first) >= wire.RecordHeaderSize {
		t, length = wire.ParseRecordHeader(first)
	}
	// A message that is sound and lies in one run, as nearly all do, needs no closer look.
	if t != wire.Message || length > min(len(first)-wire.RecordHeaderSize, r.limit, wire.MaxWhole) {
		if t, length, err = r.nextRecord(); t != wire.Message {
			return nil, false, err
		}
	}
	msg, r.bulky = slices.Grow(buf[:0], length)[:length], false
	r.count(length, length)
	return msg, true, r.lane.readAfter(wire.RecordHeaderSize, msg)
}

// TakeRecords appends the records of the whole messages that come next to buf, as long as they fit
// its capacity. It takes one in any case.
func (r *Receiver) TakeRecords(buf []byte) ([]byte, error) {
	for {
		t, length, err := r.nextRecord()
		size, at := wire.RecordHeaderSize+length, len(buf)
		if t != wire.Message || at > 0 && at+size > cap(buf) {
			return buf, err
		}
		buf = slices.Grow(buf, size)[:at+size]
		r.count(length, length)
		if err := r.lane.readAfter(0, buf[at:]); err != nil {
			return buf, err
		}
	}
}

func (r *Receiver) count(size, copied int) {
	r.counts.Messages++
	r.counts.Bytes += uint64(size)
	r.counts.Copied += uint64(copied)
}

// Read takes as many of a stream's next bytes as have arrived and fit p. If there are none it may
// borrow p, until it is called again and gives some, or until Pause.
func (r *Receiver) Read(p []byte) (int, error) {
	n := min(len(p), r.lane.available())
	if n == 0 {
		if r.bulky {
			r.divert(nil, p[:min(len(p), wire.MaxPiece)])
		}
		return 0, nil
	}
	placed := r.diversion.keep()
	// A long Write ends in a short frame, so only two of those in a row count.
	long := len(r.lane.runs.Front().bytes) >= divertSize
	r.bulky, r.diversion.afterLong = long || r.diversion.afterLong, long
	r.count(n, n-placed)
	return n, r.lane.readAfter(placed, p[placed:n])
}
