package soft

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/internal/rdmap"
	"github.com/anyrdma/anyrdma/transport/internal/sockets"
	"github.com/anyrdma/anyrdma/transport/internal/wire"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/mpa"
)

const (
	// batchesPerCall bounds what one post or poll writes before the background writer takes over.
	batchesPerCall = 8

	firstNudge = 10 * time.Millisecond
	lastNudge  = 3 * time.Second
)

// transmitter writes the outgoing direction, and keeps its state behind a lock that is never held
// while it waits. Whoever posts writes to a socket. A background writer lives while that is full,
// and on the general path while there is anything to write.
type transmitter struct {
	life *life

	mu           sync.Mutex
	messages     rdmap.Sender
	progress     progress
	nudger       *time.Timer
	broken, shut bool
	idle         chan struct{} // set by shutWhenIdle

	socket *socket // or else lower
	batch  mpa.Batch
	full   atomic.Bool // the socket took less than the last batch
	lower  lowerLayer

	writing bool
	writer  sync.WaitGroup
	// These are bound once, so that starting the writer allocates nothing.
	runWriter     func()
	writeWhenFree func(uintptr) bool
}

func (t *transmitter) init(life *life, queue *queue, depth int) {
	t.life = life
	t.messages.Init(life.Stream(), queue, depth)
}

func (t *transmitter) start(under carrier, terms rdmap.Terms) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.messages.Start(terms)
	if socket, ok := under.(*socket); ok {
		t.socket, t.batch.Framing = socket, socket.out
		t.runWriter, t.writeWhenFree = t.writeSocket, t.writeUntilFull
	} else {
		t.lower, t.runWriter = under.(lowerLayer), t.writeLower
	}
	if !terms.Silent && terms.Ready != wire.RTRSend {
		t.nudgeAfter(firstNudge)
	}
}

// nudgeAfter works around Linux's siw, which answers a request before it listens for frames, and
// overlooks any that come in between until more arrive. So, until the peer is heard from, a few
// zero-length Writes follow, which have no other effect. siw never agrees to a Send as the
// ready-to-receive message, so a peer that does is spared.
func (t *transmitter) nudgeAfter(delay time.Duration) {
	t.nudger = time.AfterFunc(delay, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.life.Ended() || !t.messages.Nudge() {
			return
		}
		t.transmit()
		if next := 4 * delay; next <= lastNudge {
			t.nudgeAfter(next)
		}
	})
}

// post takes ops, which may be none, and sends all that is due.
func (t *transmitter) post(ops []endpoint.Op) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Ended() {
		return 0, net.ErrClosed
	}
	n, err := t.messages.Post(ops)
	t.transmit()
	return n, err
}

// sendNow implements [endpoint.BackendExpress]. What the socket does not take waits in the batch.
func (t *transmitter) sendNow(message []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.socket == nil || !t.batch.Empty() || t.broken || t.shut || t.life.Ended() {
		return false
	}
	h := t.messages.Express(len(message))
	if h != nil {
		t.batch.AddCopy(h, message)
		t.transmit()
	}
	return h != nil
}

// poll tries a full socket again, unless another goroutine is doing so.
func (t *transmitter) poll() {
	if t.full.Load() && t.mu.TryLock() {
		t.writeBatch()
		t.mu.Unlock()
	}
}

// transmit sends what is due, as far as that takes no waiting.
func (t *transmitter) transmit() {
	if t.socket != nil && !t.full.Load() {
		for range batchesPerCall {
			if !t.writeBatch() {
				break
			}
		}
	}
	if !t.writing && t.due() {
		t.writing = true
		t.writer.Add(1)
		go t.runWriter()
	}
	t.shutIfIdle()
}

func (t *transmitter) due() bool {
	return (!t.batch.Empty() || t.messages.Due()) && !t.broken && !t.shut && !t.life.Ended()
}

// writeBatch makes one system call at most. It reports whether a whole batch went out.
func (t *transmitter) writeBatch() bool {
	if !t.due() {
		return false
	}
	if t.batch.Empty() && !t.life.Guard(func() *rdmap.Failure { return t.messages.Fill(&t.batch) }) {
		t.batch.Retract()
	}
	if !t.batch.Empty() {
		n, err := t.socket.write(t.batch.Unwritten())
		if err != nil {
			t.fail(err)
			return false
		}
		full := !t.batch.Advance(n)
		if full != t.full.Load() {
			t.full.Store(full)
		}
		if full {
			return false
		}
	}
	t.messages.Written()
	return true
}

func (t *transmitter) fail(err error) {
	t.broken = true
	t.life.writeFailed(err)
}

// writeSocket is the background writer of a socket.
func (t *transmitter) writeSocket() {
	defer t.writer.Done()
	_ = t.socket.raw.Write(t.writeWhenFree) // It fails only when closed.
}

func (t *transmitter) writeUntilFull(uintptr) (leave bool) {
	for {
		t.mu.Lock()
		_, before := t.socket.Moved()
		whole := t.writeBatch()
		_, after := t.socket.Moved()
		if leave = !t.due(); leave {
			t.writing = false
			t.shutIfIdle()
		}
		t.mu.Unlock()
		// Only a write that took nothing is sure to be followed by a wake-up.
		if leave || !whole && after == before {
			return leave
		}
	}
}

// writeLower is the background writer of the general path. Its segments are copies, so their
// operations are complete before the lower layer has taken them, as with a socket's buffer.
func (t *transmitter) writeLower() {
	defer t.writer.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.due() {
		t.life.Guard(func() *rdmap.Failure { return t.messages.Fill(t.lower) })
		t.messages.Written()
		t.mu.Unlock()
		sockets.BeforeWrite()
		err := t.lower.Flush()
		if t.mu.Lock(); err != nil {
			t.fail(err)
		}
	}
	t.writing = false
	t.shutIfIdle()
}

// detach copies what is left of the Sends, so that their memory is the caller's again.
func (t *transmitter) detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.life.Guard(func() *rdmap.Failure { t.batch.Detach(); t.messages.Detach(); return nil }) {
		t.broken = true // A frame may be cut short.
	}
}

// progressed implements [endpoint.BackendProgress].
func (t *transmitter) progressed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	var read, written int64
	switch {
	case t.life.Ended():
		return false
	case t.socket != nil:
		read, written = t.socket.Moved()
		return t.progress.check(read, written, t.socket.unacknowledged(), t.writing)
	case t.lower != nil:
		read, written = t.lower.Moved()
	}
	return t.progress.check(read, written, 0, t.writing)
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
	if t.idle != nil && t.messages.Idle() && !t.writing {
		t.shut = true
		t.life.NoteShut()
		close(t.idle)
		t.idle = nil
	}
}

// flush follows the end. If a Terminate is to come, it keeps a copy of the frames that are under
// way, since that can only follow whole ones.
func (t *transmitter) flush(terminating bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.nudger != nil {
		t.nudger.Stop()
	}
	if terminating && !t.broken {
		t.broken = !t.life.Guard(func() *rdmap.Failure { t.batch.Detach(); return nil })
	}
	if !terminating || t.broken {
		t.batch.Reset()
	}
	t.messages.Flush()
}

// finish follows flush. It waits for the writer and sends last, if that has a fault. It may block
// until the carrier is closed.
func (t *transmitter) finish(last *wire.Terminate) {
	t.writer.Wait()
	if last.Fault == wire.NoFault || t.broken {
		return
	}
	if t.socket == nil {
		rdmap.AddTerminate(t.lower, last)
		_ = t.lower.Flush() // The connection has its cause already.
		return
	}
	t.mu.Lock()
	rdmap.AddTerminate(&t.batch, last)
	farewell := slices.Concat(t.batch.Unwritten()...)
	t.batch.Reset()
	t.mu.Unlock()
	_, _ = t.socket.file.Write(farewell)
}
