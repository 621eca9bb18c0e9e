package shm

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/internal/rdmap"
	"github.com/anyrdma/anyrdma/transport/internal/wire"
)

// trimPeriod is how long a connection must go without a new run to give its pages back.
// It is a variable for tests.
var trimPeriod = 2 * time.Second

// bytesPerTurn bounds what one connection copies in one direction before others get a turn.
const bytesPerTurn = areaSize

// The values of transmitter.stall beside zero.
const (
	// awaitsRoom is combined with the peer's count of jumps.
	awaitsRoom = 1 << 32
	awaitsTurn = 1 << 33
)

var errBadCount = errors.New("the peer has freed shared memory that it was never given")

// transmitter is the outgoing direction. Whoever posts writes, and whoever polls does what is left over.
type transmitter struct {
	life *rdmap.Life
	// prod has the connection polled soon.
	prod func()
	// stall is zero unless something is left over.
	stall atomic.Uint64

	mu       sync.Mutex
	messages rdmap.Sender
	out      writer
	idle     chan struct{} // set by shutWhenIdle

	trimmer  *time.Timer
	trimming bool
	runs     uint64 // how many there had been when the trimmer was last set
}

func (t *transmitter) start(l *link, area []byte, crowded *atomic.Bool, terms endpoint.Terms) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.out.init(l, area, crowded)
	t.runs = t.out.runs.Tail()
	t.messages.Start(rdmap.Terms{
		OutboundReads: terms.OutboundReads, InboundReads: terms.InboundReads, SegmentSize: maxSegment, MaxSegmentSize: maxSegment,
	})
}

// post takes ops, which may be none, and sends all that is due.
func (t *transmitter) post(ops []endpoint.Op) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Ended() {
		return 0, net.ErrClosed
	}
	t.out.budget = bytesPerTurn
	n, err := t.messages.Post(ops)
	t.transmit()
	t.afterWriting()
	return n, err
}

// sendNow implements [endpoint.BackendExpress].
func (t *transmitter) sendNow(message []byte) (sent bool) {
	t.mu.Lock()
	if !t.life.Ended() && !t.life.Shut() && t.stall.Load() == 0 && t.out.hasRun() {
		if h := t.messages.Express(len(message)); h != nil {
			t.out.publish(h, copy(t.out.begin(h, len(message)), message))
			sent = true
		}
		t.afterWriting()
	}
	t.mu.Unlock()
	return sent
}

func (t *transmitter) afterWriting() {
	if t.out.lied {
		t.life.Fail(breach(errBadCount))
	}
	if !t.trimming && t.runs != t.out.runs.Tail() {
		t.trimLater()
	}
}

// ready reports whether what is left over can go on. It needs no lock.
func (t *transmitter) ready() bool {
	stall := t.stall.Load()
	return stall != 0 && stall != awaitsRoom|uint64(t.out.link.peer.jumps.Load())
}

func (t *transmitter) transmit() {
	var stall uint64
	for t.due() {
		if t.out.budget <= 0 {
			stall = awaitsTurn
			break
		}
		if !t.out.hasRun() {
			if stall = awaitsRoom | uint64(t.out.freed()); t.stall.Load() == stall {
				break
			}
			// The peer may have made room before it could see this, so look again.
			t.setStall(stall)
			stall = 0
			continue
		}
		t.life.Guard(func() *rdmap.Failure { return t.messages.Fill(&t.out) })
		t.messages.Written()
	}
	if t.setStall(stall); stall == awaitsTurn {
		t.prod()
	}
	if t.idle != nil {
		t.shutIfIdle()
	}
}

func (t *transmitter) due() bool { return t.messages.Due() && !t.life.Shut() && !t.life.Ended() }

func (t *transmitter) setStall(stall uint64) {
	if t.stall.Load() != stall {
		t.stall.Store(stall)
		t.out.link.own.wantsRoom.Store(uint32(stall / awaitsRoom & 1))
	}
}

func (t *transmitter) trimLater() {
	if t.trimming, t.runs = true, t.out.runs.Tail(); t.trimmer == nil {
		t.trimmer = time.AfterFunc(trimPeriod, t.trim)
	} else {
		t.trimmer.Reset(trimPeriod)
	}
}

func (t *transmitter) trim() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// After a stall, only transmit may look for room: the count that it waits for must not pass unseen.
	if t.trimming = false; !t.life.Ended() && (t.runs != t.out.runs.Tail() || t.stall.Load() != 0 || t.out.trim()) {
		t.trimLater()
	}
}

// detach copies what is left of the Sends, so that their memory is the caller's again.
func (t *transmitter) detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.life.Guard(func() *rdmap.Failure { t.messages.Detach(); return nil })
}

// shutWhenIdle ends the output once there is nothing more to send, and then closes the result.
func (t *transmitter) shutWhenIdle() <-chan struct{} {
	idle := make(chan struct{})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = idle
	t.shutIfIdle()
	return idle
}

func (t *transmitter) shutIfIdle() {
	if t.messages.Idle() && !t.life.Ended() {
		t.life.NoteShut()
		t.out.link.socket.closeWrite()
		close(t.idle)
		t.idle = nil
	}
}

// flush follows the end. A Terminate, if last has a fault, is the last that is written.
func (t *transmitter) flush(last *wire.Terminate) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.trimmer != nil {
		t.trimmer.Stop()
	}
	t.messages.Flush()
	if last.Fault != wire.NoFault && t.out.link != nil {
		rdmap.AddTerminate(&t.out, last)
	}
}
