package rdma

import "github.com/anyrdma/anyrdma/rdma/internal/wire"

// Where the backend allows it, a Recv that waits inside a large message bets that
// the next frame is a fragment, and has its payload land in the message. Any
// other frame is copied back to its receive buffer.

const fragmentOffset = wire.HeaderSize + wire.RecordHeaderSize

// divertNext places the bet, unless the copy that it saves is small.
func (c *Conn) divertNext() {
	in, a := &c.in, &c.in.message
	// Until a source has been asked for in full, filled is not where the next fragment goes.
	if c.dev.diverter == nil || !a.active || in.diverted > 0 || !in.isEmpty() || a.committed || a.source.Length > 0 {
		return
	}
	n := min(len(a.data)-a.filled, c.out.maxPayload())
	if n >= lendThreshold && c.dev.diverter.Divert(c.stats.FramesReceived, fragmentOffset, a.data[a.filled:][:n]) {
		in.diverted = n
	}
}

// checkDiverted makes a frame that has just arrived fit to parse. A diversion
// outlives this only if it holds a fragment's payload and nothing else.
func (c *Conn) checkDiverted(frame []byte) {
	if c.in.diverted == 0 || !c.in.isEmpty() {
		return
	}
	if h, body, err := wire.ParseFrame(frame); err == nil && h.Kind == wire.Data {
		t, payload, _ := wire.ParseRecord(body)
		if (t == wire.Fragment || t == wire.Commit) && len(payload) == min(len(frame)-fragmentOffset, c.in.diverted) {
			return
		}
	}
	c.undoDiversion()
}

// keepDiversion reports whether the first record's payload is in its place already.
func (c *Conn) keepDiversion() bool {
	if c.in.diverted == 0 {
		return false
	}
	c.dev.diverter.Keep()
	c.in.diverted = 0
	return true
}

func (c *Conn) undoDiversion() {
	if c.in.diverted > 0 {
		c.dev.diverter.Undo()
		c.in.diverted = 0
	}
}
