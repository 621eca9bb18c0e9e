package rdma

import (
	"errors"

	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// inbox is the ring of data frames that wait for Recv, in their receive buffers.
type inbox struct {
	turn              turn
	frames            []arrival
	head              int
	arrived, consumed uint64
	streamed          int // bytes of the first record that a stream has read

	emptied []int       // receive buffers to post again
	owed    wire.Header // what the next frame tells the peer

	message                                  assembly
	diverted                                 int // bytes of message that stand in for the first or next frame
	loansSeen, loansReturned, loansWithdrawn uint64

	finished bool  // the peer sends no more
	deaf     bool  // frames are ignored, since one was lost or bad
	err      error // what Recv returns from now on
}

type arrival struct {
	buffer  int
	records []byte // those not yet consumed
}

func (in *inbox) isEmpty() bool { return in.arrived == in.consumed }

func (in *inbox) push(buffer int, records []byte) error {
	held := int(in.arrived - in.consumed)
	switch {
	case in.finished:
		return errors.New("data after it had finished")
	case held+int(in.owed.DataCredits) == len(in.frames):
		return errors.New("a data frame without credit")
	}
	in.frames[(in.head+held)%len(in.frames)] = arrival{buffer: buffer, records: records}
	in.arrived++
	return nil
}

// peek parses the first record. Its payload is valid until the lock is released.
func (in *inbox) peek() (wire.Type, []byte, error) {
	return wire.ParseRecord(in.frames[in.head].records)
}

// pop consumes the record whose payload peek returned.
func (in *inbox) pop(payload []byte) {
	first := &in.frames[in.head]
	if first.records = first.records[wire.RecordHeaderSize+len(payload):]; len(first.records) > 0 {
		return
	}
	first.records = nil
	in.emptied = append(in.emptied, first.buffer)
	in.owed.DataCredits++
	in.head, in.consumed = (in.head+1)%len(in.frames), in.consumed+1
}

// fail makes err the answer to every later Recv.
func (in *inbox) fail(err error) error {
	in.err = err
	return err
}

// returnWithdrawn gives back a loan that the peer asked for, once nothing reads from it.
func (in *inbox) returnWithdrawn() {
	if in.loansReturned < in.loansWithdrawn && in.message.job.inFlight == 0 {
		in.returnLoan()
	}
}

func (in *inbox) returnLoan() {
	in.loansReturned++
	in.owed.LoansReturned++
}
