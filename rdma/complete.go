package rdma

import (
	"errors"
	"fmt"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// complete applies completions. A failed one is not counted: whoever waits for
// it is released by the end of the connection.
func (c *Conn) complete(completions []endpoint.Completion) {
	for i := range completions {
		switch done := &completions[i]; {
		case done.Status != endpoint.StatusOK:
			c.lose(done.Err())
			c.in.deaf = c.in.deaf || done.Kind == endpoint.OpRecv
			c.pieces.failed = c.pieces.failed || done.Kind != endpoint.OpRecv
		case done.Kind == endpoint.OpRecv:
			c.completeReceive(int(done.ID), done.Length)
		case done.ID == idData:
			c.out.complete()
		case done.ID == idControl:
			c.control.completed++
		case done.ID == idPiece:
			c.completePiece()
		case done.ID == idProbe:
			c.completeProbe()
		}
	}
}

func (c *Conn) completeReceive(index, length int) {
	if c.in.deaf {
		return
	}
	c.probe.heard = true
	c.stats.FramesReceived++
	frame := c.dev.recvBuffer(index)[:length]
	c.checkDiverted(frame)
	if err := c.takeFrame(index, frame); err != nil {
		c.violation(err)
	}
}

// violation ends the connection of a peer that broke the protocol.
func (c *Conn) violation(what error) {
	c.in.deaf = true
	c.end(c.protocolError(what))
}

// badRecord is violation for a fault that Recv finds, and can never get past.
func (c *Conn) badRecord(what error) {
	c.in.err = c.protocolError(what)
	c.violation(what)
}

func (c *Conn) protocolError(what error) error {
	return failure("", c.route, endpoint.CauseProtocolError, fmt.Errorf("the peer sent %w", what))
}

func (c *Conn) takeFrame(index int, frame []byte) error {
	h, body, err := wire.ParseFrame(frame)
	switch {
	case err != nil:
		return err
	case c.greeted == (h.Kind == wire.Hello):
		return errors.New("a hello out of turn, or none")
	}
	if err := c.takeCredits(h); err != nil {
		return err
	}
	if h.Kind == wire.Data {
		return c.in.push(index, body)
	}
	if c.in.owed.ControlCredits == wire.ControlDepth {
		return errors.New("a control frame without credit")
	}
	c.in.owed.ControlCredits++
	c.in.emptied = append(c.in.emptied, index)
	if h.Kind == wire.Control {
		return c.takeNotice(body)
	}
	terms, err := wire.ParseTerms(body)
	if err == nil {
		c.greet(terms)
	}
	return err
}

func (c *Conn) takeCredits(h wire.Header) error {
	o, ctl, chunks := &c.out, &c.control, &c.bulk.out
	if uint64(h.DataCredits) > o.posted-o.credited || uint64(h.ControlCredits) > ctl.posted-ctl.credited {
		return errors.New("credits for frames that were never sent")
	}
	if uint64(h.ChunksRead) > chunks.taken-chunks.returned || uint64(h.LoansReturned) > o.loans-o.loansReturned {
		return errors.New("receipts for memory that was never offered")
	}
	o.credited += uint64(h.DataCredits)
	o.confirmed = max(o.confirmed, o.credited)
	ctl.credited += uint64(h.ControlCredits)
	chunks.returned += uint64(h.ChunksRead)
	o.loansReturned += uint64(h.LoansReturned)
	return nil
}

func (c *Conn) takeNotice(body []byte) error {
	notice, err := wire.ParseNotice(body)
	if err != nil {
		return err
	}
	if o := &c.out; notice.Flags&wire.Stop != 0 {
		missing := uint64(uint32(o.posted) - notice.Received)
		if missing > o.posted-o.credited {
			return errors.New("an impossible count of received frames")
		}
		o.peerStopped, o.confirmed = true, max(o.confirmed, o.posted-missing)
	}
	// A withdrawal that crossed the loan's return names an older loan.
	if in := &c.in; notice.Flags&wire.Withdraw != 0 && notice.Loan == uint32(in.loansReturned+1) {
		in.loansWithdrawn = in.loansReturned + 1
		in.returnWithdrawn()
	}
	c.in.finished = c.in.finished || notice.Flags&wire.Finish != 0
	return nil
}
