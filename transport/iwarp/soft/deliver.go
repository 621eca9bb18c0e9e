package soft

import (
	"cmp"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"
)

// deliver acts on one segment whose CRC was good. The caller of all in this file holds rx.mu.
func (c *conn) deliver(segment []byte) wire.Fault {
	var h wire.Header
	if fault := h.Parse(segment); fault != wire.NoFault {
		return fault
	}
	r, payload := &c.rx, segment[h.Size():]
	switch {
	case h.Opcode == wire.OpWrite:
		c.noteServed()
		return c.domain.write(c, h.STag, h.Offset, payload)
	case h.Opcode == wire.OpReadRequest:
		c.noteServed()
		return c.readRequested(&h, payload)
	case h.Opcode == wire.OpTerminate:
		c.terminatedByPeer(payload)
		return wire.NoFault
	case r.skipSend && !r.heard && len(payload) == 0 && h == wire.Header{Opcode: wire.OpSend, Last: true, MSN: 1}:
		r.messages[wire.QueueSend]++
		return wire.NoFault
	}
	to, fault := c.destination(&h, len(payload))
	if fault != wire.NoFault {
		if fault == wire.TooLong {
			r.recvStatus = endpoint.StatusLength
		}
		return fault
	}
	to.fill(payload)
	return c.placed(&h)
}

// noteServed leaves a shared queue out: there the background readers do the serving.
func (c *conn) noteServed() {
	if c.socket != nil && c.private() {
		c.recvQueue.served.Add(1)
	}
}

// destination returns the memory for n bytes of a Send or a Read response. It can be asked again
// about the same segment.
func (c *conn) destination(h *wire.Header, n int) (*span, wire.Fault) {
	switch {
	case h.Opcode == wire.OpReadResponse:
		return c.readDestination(h, n)
	case h.Opcode == wire.OpWrite || h.Opcode.Queue() != wire.QueueSend:
		return nil, wire.BadOpcode
	}
	r := &c.rx
	if h.MSN != r.messages[wire.QueueSend]+1 {
		return nil, wire.BadMSN
	}
	if r.begun = c.claimRecv(); !r.begun {
		return nil, wire.NoBuffer
	}
	switch {
	case h.Offset != uint64(r.recv.done):
		return nil, wire.BadOffset
	case n > r.recv.left():
		return nil, wire.TooLong
	default:
		return &r.recv.span, wire.NoFault
	}
}

func (c *conn) claimRecv() bool {
	r := &c.rx
	if !r.claimed {
		if r.claimed = c.recvs.claim(&r.recv); r.claimed && len(r.recv.parts) == 1 {
			r.whole = r.recv.parts[0]
		}
	}
	return r.claimed
}

// readDestination accepts only the next bytes of the oldest Read, so a sink is never exposed.
func (c *conn) readDestination(h *wire.Header, n int) (*span, wire.Fault) {
	r := &c.rx
	if r.read == nil {
		if r.read = c.tx.oldestRead(); r.read == nil {
			return nil, wire.BadOpcode
		}
	}
	switch sink := &r.read.span; {
	case n > 0 && h.STag != sinkSTag:
		return nil, wire.TaggedBadSTag
	case n > 0 && h.Offset != uint64(sink.done), n > sink.left(), h.Last && n < sink.left():
		return nil, wire.TaggedOutOfBounds
	default:
		return sink, wire.NoFault
	}
}

// placed follows each segment that went to a destination.
func (c *conn) placed(h *wire.Header) wire.Fault {
	r := &c.rx
	switch {
	case !h.Last:
		return wire.NoFault
	case h.Opcode == wire.OpReadResponse:
		r.read = nil
		c.readAnswered()
		return wire.NoFault
	}
	done := endpoint.Completion{Length: r.recv.done}
	if h.Opcode.Solicited() {
		done.Flags |= endpoint.FlagSolicited
	}
	if h.Opcode.Invalidates() {
		if fault := c.domain.invalidate(c, h.STag); fault != wire.NoFault {
			return fault
		}
		done.Flags, done.InvalidateKey = done.Flags|endpoint.FlagInvalidate, h.STag
	}
	r.messages[wire.QueueSend]++
	c.completeRecv(&done)
	return wire.NoFault
}

func (c *conn) completeRecv(done *endpoint.Completion) {
	r := &c.rx
	done.ID, done.Endpoint, done.Kind = r.recv.id, c.reporter.Endpoint(), endpoint.OpRecv
	r.claimed, r.begun, r.whole = false, false, nil
	r.received++
	if d := &r.diversion; d.pending {
		d.pending, d.length = false, done.Length
	}
	r.recv.release()
	c.recvQueue.push(done, &c.recvs.used)
}

func (c *conn) flushReceives() {
	r := &c.rx
	if r.claimed {
		c.completeRecv(&endpoint.Completion{Status: cmp.Or(r.recvStatus, endpoint.StatusFlushed)})
	}
	if c.recvs.owner != nil {
		_ = c.recvs.Close()
	}
	// The general path may still be reading into the inbox, so it cannot go back to the pool.
	r.inbox, r.direct, r.read = nil, directFrame{}, nil
}

func (c *conn) readRequested(h *wire.Header, payload []byte) wire.Fault {
	var request wire.ReadRequest
	switch fault := request.Parse(payload); {
	case h.MSN != c.rx.messages[wire.QueueRead]+1:
		return wire.BadMSN
	case h.Offset != 0:
		return wire.BadOffset
	case fault != wire.NoFault || !h.Last:
		return wire.BadFrame
	}
	if _, fault := c.domain.read(c, &request, nil, 0); fault != wire.NoFault {
		return fault
	}
	c.rx.messages[wire.QueueRead]++
	c.tx.mu.Lock()
	defer c.tx.mu.Unlock()
	if c.tx.responses.full() {
		return wire.NoBuffer
	}
	*c.tx.responses.push() = request
	return wire.NoFault
}

// terminatedByPeer never answers, not even a Terminate that is malformed.
func (c *conn) terminatedByPeer(payload []byte) {
	t, ok := wire.ParseTerminate(payload)
	if !ok {
		t.Fault = wire.BadFrame
	}
	c.end(terminated(&t, endpoint.OriginRemote), ending{})
}
