package rdma

import (
	"errors"
	"fmt"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// assembly is a message that arrives in pieces.
type assembly struct {
	active    bool
	data      []byte
	borrowed  bool // data is the buffer of the Recv in progress
	filled    int  // how much of data has arrived or is being read
	committed bool
	// damaged means that some of it can no longer be read. That loses nothing
	// unless the message turns out to be committed.
	damaged bool

	source     endpoint.RemoteHandle // what is still to be read of a chunk or loan
	sourceType wire.Type
	job        job
}

func (a *assembly) isWhole() bool { return a.committed && !a.damaged && a.job.inFlight == 0 }

// assemble takes one step towards the next message, or reports that it must wait.
func (c *Conn) assemble(buf []byte) bool {
	in, a := &c.in, &c.in.message
	withdrawn := a.sourceType == wire.Loan && in.loansSeen <= in.loansWithdrawn
	switch {
	case c.ended && a.job.inFlight > 0:
		a.damaged, a.job.inFlight = true, 0
	case a.source.Length > 0 && (c.ended || withdrawn):
		a.damaged, a.source.Length = true, 0
	case a.source.Length > 0:
		return c.pull()
	case a.committed && a.damaged && !c.ended:
		c.badRecord(errors.New("a commit of a message that it had withdrawn"))
	case a.committed, in.isEmpty():
		return false
	default:
		progressed, err := c.takeRecord(buf)
		if err == nil {
			return progressed
		}
		c.badRecord(err)
	}
	return true
}

// pull starts the Read of the next piece of a chunk or loan, if there is room.
func (c *Conn) pull() bool {
	a := &c.in.message
	n := c.startPiece(&a.job, endpoint.OpRead, a.data[a.filled:][:a.source.Length], a.source, a.sourceType)
	a.filled += n
	a.source.Addr += uint64(n)
	a.source.Length -= uint64(n)
	return n > 0
}

// takeRecord applies the first record, or reports that it must wait.
func (c *Conn) takeRecord(buf []byte) (bool, error) {
	in, a := &c.in, &c.in.message
	t, payload, err := in.peek()
	switch starts := t == wire.Message || t == wire.Begin; {
	case err != nil:
		return false, err
	case starts && a.job.inFlight > 0:
		return false, nil
	case starts && a.active:
		*a = assembly{} // its sender gave up
		return true, nil
	case t == wire.Message:
		return true, c.checkSize(uint64(len(payload)))
	case t == wire.Begin:
		err = c.begin(buf, wire.ParseLength(payload))
	case !a.active:
		err = errors.New("a piece of a message that had not begun")
	case t == wire.Chunk, t == wire.Loan:
		err = c.takeSource(t, payload)
	default:
		err = c.takeFragment(payload, t == wire.Commit)
	}
	in.pop(payload)
	return true, err
}

func (c *Conn) begin(buf []byte, size uint64) error {
	if err := c.checkSize(size); err != nil {
		return err
	}
	borrowed := size <= uint64(cap(buf))
	if !borrowed {
		buf = make([]byte, size)
	}
	c.in.message = assembly{active: true, data: buf[:size], borrowed: borrowed}
	return nil
}

func (a *assembly) checkRoom(length uint64) error {
	if left := len(a.data) - a.filled; length > uint64(left) {
		return fmt.Errorf("a piece of %d bytes for a message that lacks only %d", length, left)
	}
	return nil
}

func (c *Conn) takeSource(t wire.Type, payload []byte) error {
	in, a := &c.in, &c.in.message
	source, err := wire.ParseHandle(payload)
	if err != nil {
		return err
	}
	if source.Length == 0 {
		return errors.New("an empty handle")
	}
	if t == wire.Loan {
		if in.loansSeen++; in.loansSeen > in.loansReturned+1 {
			return errors.New("two loans at once")
		}
	}
	if err := a.checkRoom(source.Length); err != nil {
		return err
	}
	a.source, a.sourceType = source, t
	return nil
}

func (c *Conn) takeFragment(payload []byte, commits bool) error {
	a := &c.in.message
	if err := a.checkRoom(uint64(len(payload))); err != nil {
		return err
	}
	if !c.keepDiversion() {
		c.stats.BytesCopied += uint64(copy(a.data[a.filled:], payload))
	}
	a.filled += len(payload)
	if commits && a.filled < len(a.data) && !a.damaged {
		return fmt.Errorf("a commit after %d of %d bytes", a.filled, len(a.data))
	}
	a.committed = commits
	return nil
}

func (c *Conn) takeAssembled(buf []byte) []byte {
	a := &c.in.message
	msg := a.data
	if !a.borrowed && len(msg) <= cap(buf) {
		msg = append(buf[:0], msg...)
	}
	*a = assembly{}
	c.countReceived(len(msg))
	return msg
}

// suspend gives a failed Recv its buffer back, and keeps the partial message for the next.
func (c *Conn) suspend() {
	c.undoDiversion()
	a := &c.in.message
	if a.borrowed {
		c.awaitMemory(func() bool { return a.job.inFlight == 0 })
	}
	switch {
	case c.recvError() != nil:
		a.data, a.borrowed = nil, false
	case a.borrowed:
		kept := make([]byte, len(a.data))
		copy(kept, a.data[:a.filled])
		a.data, a.borrowed = kept, false
	}
}
