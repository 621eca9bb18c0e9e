package soft

import (
	"cmp"
	"net"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"
)

// work is a posted operation.
type work struct {
	id   uint64
	span span
	// addr and key name the peer's memory, the window being bound, or the key to invalidate.
	addr    uint64
	key     uint32
	kind    endpoint.OpKind
	status  endpoint.Status // set by an operation that fails of itself
	flags   endpoint.Flags
	access  endpoint.Access
	waiting bool // for a Read's response
	window  *window
	region  *region
}

func (w *work) set(op *endpoint.Op) {
	w.id, w.kind, w.flags, w.addr, w.key = op.ID, op.Kind, op.Flags, op.Remote.Addr, op.Remote.Key
	w.waiting = op.Kind == endpoint.OpRead
	w.span.set(&op.Local, op.More)
	switch op.Kind {
	case endpoint.OpSend:
		w.key = 0
		if op.Flags&endpoint.FlagInvalidate != 0 {
			w.key = op.InvalidateKey
		}
	case endpoint.OpBind:
		w.window, w.region = op.Window.Backend().(*window), op.Local.Region.Backend().(*region)
		handle := w.window.rekey(w.span.size)
		w.addr, w.key, w.access = handle.Addr, handle.Key, op.Access
	case endpoint.OpInvalidate:
		w.window = op.Window.Backend().(*window)
	default:
	}
}

func (w *work) sendOpcode() wire.Opcode {
	switch w.flags &^ endpoint.FlagFence {
	case endpoint.FlagInvalidate:
		return wire.OpSendInvalidate
	case endpoint.FlagSolicited:
		return wire.OpSendSolicited
	case endpoint.FlagSolicited | endpoint.FlagInvalidate:
		return wire.OpSendSolicitedInvalidate
	default:
		return wire.OpSend
	}
}

func (c *conn) PostSend(ops []endpoint.Op) (int, error) {
	t := &c.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.ended.Load() {
		return 0, net.ErrClosed
	}
	n, err := reserve(&t.used, t.depth, len(ops))
	for i := range n {
		t.posted.push().set(&ops[i])
	}
	c.transmit()
	return n, err
}

// retire completes, in order, the operations that have been written and await no response.
func (c *conn) retire() {
	t := &c.tx
	for t.posted.head != t.written && !t.posted.front().waiting {
		c.completeSend(t.posted.pop(), endpoint.StatusOK)
	}
}

func (c *conn) completeSend(w *work, status endpoint.Status) {
	done := endpoint.Completion{ID: w.id, Endpoint: c.reporter.Endpoint(), Kind: w.kind, Status: status}
	if status == endpoint.StatusOK && w.window == nil {
		done.Length = w.span.size
	}
	w.span.release()
	w.window, w.region = nil, nil
	c.sendQueue.push(&done, &c.tx.used)
}

// oldestRead returns the Read that the next response belongs to, or nil.
func (t *transmitter) oldestRead() *work {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reads.empty() {
		return nil
	}
	return *t.reads.front()
}

func (c *conn) readAnswered() {
	t := &c.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	(*t.reads.pop()).waiting = false
	t.answered++
	c.retire()
}

func (c *conn) flushSends() {
	t := &c.tx
	t.flushed = true
	if t.nudger != nil {
		t.nudger.Stop()
	}
	if terminate := &c.ending.terminate; terminate.Fault != wire.NoFault {
		// A Terminate can only follow whole frames, and the caller's memory is about to go back.
		if t.batch != nil {
			for _, piece := range t.batch.unwritten() {
				t.farewell = append(t.farewell, piece...)
			}
		}
		t.farewell = terminate.AppendFrame(t.farewell, &t.framing)
	}
	c.returnBatch()
	for !t.posted.empty() {
		w := t.posted.pop()
		c.completeSend(w, cmp.Or(w.status, endpoint.StatusFlushed))
	}
}
