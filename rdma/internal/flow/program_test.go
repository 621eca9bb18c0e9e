package flow

import (
	"bytes"
	"slices"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/memory"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// This file is the programs of the simulation, and what they expect.

const (
	bufferSize = maxBodyLoan + 256<<10
	usualSize  = 200 << 10
)

// program is what one end's calls share.
type program struct {
	sent       [][]byte // what has been committed, and the peer has yet to receive
	expected   map[uint64]*expectation
	lastBody   uint64
	bulkTurn   []*call
	senders    int
	closesLast bool // it leaves its direction open until the peer has closed the other

	source, target *buffer // of the peer's Reads and Writes
	lastPlaced     int     // the number of the peer's latest job that has written here
}

// buffer is a caller's memory. It is poison while the caller has it.
type buffer struct {
	all   memory.Area
	bytes []byte
	lent  bool
	job   *jobRecord
}

// lend returns memory for one call. The buffer that has rested longest is taken.
func (e *end) lend(size int, region bool) *buffer {
	at := slices.IndexFunc(e.buffers, func(b *buffer) bool { return !b.lent && (b.all.Access != 0) == region })
	var b *buffer
	if at < 0 || len(e.buffers) < 6 {
		b = &buffer{all: memory.Area{Bytes: e.world.arena.next(), OnClose: func() {}}}
		if region {
			b.all.Access = endpoint.AccessRemoteRead | endpoint.AccessRemoteWrite | endpoint.AccessSource | endpoint.AccessReadSink
			mustSucceed(e.areas.Add(&b.all))
		}
	} else {
		b = e.buffers[at]
		e.buffers = slices.Delete(e.buffers, at, at+1)
	}
	must(isPoisoned(b.bytes), "memory that was given back stays untouched")
	b.bytes, b.lent, b.job, e.buffers = b.all.Bytes[:size:size], true, nil, append(e.buffers, b)
	return b
}

func (b *buffer) takeBack() {
	poison(b.bytes)
	b.lent = false
}

// touch is a device's access to memory, and returns the caller's buffer that this lies in, if any.
func (e *end) touch(memory []byte) *buffer {
	for _, b := range e.buffers {
		if len(memory) > 0 && b.all.Contains(memory) {
			must(b.lent && int(b.all.Offset(memory))+len(memory) <= len(b.bytes), "no device touches memory that was given back")
			return b
		}
	}
	return nil
}

func (c *call) largeSize() int {
	if w := c.world; !w.oneIn(150) {
		return wire.MaxWhole + 1 + oneOf(&w.clock, w.upTo(usualSize), w.IntN(usualSize))
	}
	return bufferSize
}

// begin gives the next call its context, and counts as progress.
func (c *call) begin() {
	w := c.world
	if w.progressAt, c.deadline = w.now, never; w.oneIn(w.cancelOdds) {
		c.deadline = w.now + w.within(20*time.Millisecond)
	}
}

func (e *end) canSend() bool { return e.Life.IsOpen() && e.Out.IsOpen() }

// startProgram has the end do its share of the world's work, once it has been greeted.
func (c *call) startProgram() {
	if c.await(never, c.Greeted); !c.Greeted() {
		return
	}
	e, w := c.end, c.world
	e.reader = e.spawn((*call).receiveAll)
	e.writer = e.spawnSender(func(c *call) {
		switch {
		case w.mode == stream:
			c.write()
		case w.mode == messages && w.oneIn(2):
			c.sendLarge(0, w.content(c.largeSize()))
		default:
			for range w.upTo(30) {
				c.sendSmall()
			}
		}
		if w.oneIn(10) {
			c.confirm()
		}
	})
	for i := 0; w.mode == calls && i < 2; i++ {
		e.spawnSender((*call).sendBody)
	}
	if w.oneIn(2) {
		e.spawn((*call).transferAll)
	}
}

// spawnSender repeats send. The last sender to finish closes the direction.
func (e *end) spawnSender(send func(*call)) *call {
	e.senders++
	return e.spawn(func(c *call) {
		for n := c.world.IntN(16); n > 0 && c.canSend(); n-- {
			if send(c); c.world.oneIn(6) {
				c.sleep(c.world.within(2 * time.Second))
			}
		}
		if e.senders--; e.senders == 0 {
			for e.closesLast && e.Life.IsOpen() && e.peer.canSend() {
				c.sleep(time.Second)
			}
			e.Out.Close()
			e.pump()
		}
	})
}

// split cuts b into a few parts, of which some may be empty.
func (c *call) split(b []byte) (parts [][]byte) {
	for c.world.oneIn(2) {
		n := oneOf(&c.world.clock, c.world.IntN(len(b)+1), min(len(b), 16), 0)
		parts, b = append(parts, b[:n]), b[n:]
	}
	return append(parts, b)
}

func (c *call) sendSmall() {
	w := c.world
	content := w.content(oneOf(&w.clock, w.upTo(100), w.upTo(wire.MaxWhole+2), w.upTo(wire.MaxWhole+2)) - 1)
	c.begin()
	for c.canSend() && (w.mode == calls && c.Out.IsBackedUp() || w.mode != calls && !c.Out.Fits(len(content))) {
		if !c.wait(c.deadline) {
			return
		}
	}
	if !c.canSend() {
		return
	}
	b := c.lend(len(content), false)
	copy(b.bytes, content)
	c.sent = append(c.sent, content)
	if !c.sendAtOnce(b.bytes) {
		mustSucceed(c.Out.Whole(c.split(b.bytes), len(content), w.mode != calls && w.oneIn(2)))
	}
	c.reclaim(false)
	b.takeBack()
	c.leave()
}

func (c *call) sendAtOnce(b []byte) bool {
	if c.world.oneIn(2) {
		joined, err := c.Out.Join(c.split(b), len(b), c.world.mode == stream)
		mustSucceed(err)
		must(!joined || !c.Out.Ready(), "a message that joins a burst makes no frame due")
		return joined
	}
	sent, err := c.Out.Lone(c.split(b), len(b), c.world.mode == stream)
	if mustSucceed(err); sent {
		c.pump()
	}
	return sent
}

func (c *call) write() {
	w := c.world
	content := w.content(oneOf(&w.clock, c.largeSize(), w.upTo(wire.MaxWhole)))
	b, lend := c.lend(len(content), false), !w.oneIn(4)
	copy(b.bytes, content)
	c.begin()
	lone := c.canSend() && len(content) <= wire.MaxWhole && c.sendAtOnce(b.bytes)
	if lone {
		c.sent, w.progressAt = append(c.sent, content), w.now
	}
	for n := 0; !lone && c.canSend(); {
		taken, err := c.Out.Write(b.bytes[n:], lend)
		if mustSucceed(err); taken > 0 {
			c.sent, w.progressAt = append(c.sent, content[n:n+taken]), w.now
		}
		if n += taken; n == len(content) || !c.wait(c.deadline) {
			break
		}
	}
	c.reclaim(true)
	b.takeBack()
	c.leave()
}

func (c *call) reclaim(patient bool) {
	out := &c.Out
	if !out.Lending() {
		return
	}
	for c.flush(); patient && c.Life.IsOpen() && out.IsWorthWaiting(); {
		patient = c.wait(c.deadline)
	}
	if !out.Lending() {
		return
	}
	if out.IsRead() {
		for _, l := range c.links {
			l.detach()
		}
		c.Detached()
	}
	mustSucceed(out.CopyLent())
	c.pump()
}

// sendLarge reports whether it has committed the message, or the body with the given id.
func (c *call) sendLarge(id uint64, content []byte) bool {
	b, loan := c.lend(len(content), c.world.oneIn(2)), &Loan{Waker: c}
	copy(b.bytes, content)
	msg, step, alive := &Outgoing{Body: id, Parts: c.split(b.bytes), Size: len(content)}, Again, true
	for c.begin(); alive && step != Done && c.canSend(); {
		if loan.Out() {
			alive = c.wait(c.deadline)
		} else {
			step, alive = c.takeTurn(msg, loan, content)
		}
	}
	if loan.Out() {
		c.world.tally.withdrawals++
		c.Out.Withdraw(loan)
		c.pump()
	}
	c.reclaim(false)
	if c.awaitMemory(loan.Out, anyLink); loan.Out() {
		c.Out.Forfeit(loan)
	}
	b.takeBack()
	c.leave()
	return step == Done
}

func (c *call) takeTurn(msg *Outgoing, loan *Loan, content []byte) (step Step, alive bool) {
	if msg.Body != 0 {
		for c.bulkTurn = append(c.bulkTurn, c); c.bulkTurn[0] != c; {
			c.wait(never)
		}
		c.bulkWriter = c
		defer func() {
			if c.bulkWriter, c.bulkTurn = nil, c.bulkTurn[1:]; len(c.bulkTurn) > 0 {
				c.bulkTurn[0].Wake()
			}
		}()
		if !c.canSend() {
			return Wait, false
		}
	}
	step, err := c.Out.Send(msg, loan)
	if mustSucceed(err); step == Done {
		if msg.Body == 0 {
			c.sent = append(c.sent, content)
		} else if x := c.peer.expected[msg.Body]; x != nil {
			x.committed = true
		}
		c.reclaim(true)
	}
	return step, step != Wait || c.wait(c.deadline)
}

// expectation is a body that one end waits for.
type expectation struct {
	Body
	call                        *call
	committed, whole, abandoned bool
}

func (e *end) expect(id uint64, content []byte) *expectation {
	x, b := new(expectation), e.lend(len(content), e.world.oneIn(2))
	e.In.Expect(&x.Body, id, b.bytes)
	e.expected[id] = x
	x.call = e.spawn(func(c *call) {
		for c.begin(); !x.whole && !x.abandoned && c.Life.IsOpen(); {
			if !c.wait(c.deadline) {
				break
			}
		}
		if delete(c.expected, id); x.whole {
			must(e.peer == nil || x.committed && bytes.Equal(b.bytes, content), "a body arrives as it was sent")
		} else {
			c.In.Forget(&x.Body)
			c.flush()
			c.awaitMemory(x.Busy, hasTransfers)
		}
		b.takeBack()
	})
	return x
}

func (c *call) sendBody() {
	content, to, x := c.world.content(c.largeSize()), c.peer, new(expectation)
	c.lastBody++
	id := c.lastBody
	if to.Life.IsOpen() && !c.world.oneIn(10) {
		x = to.expect(id, content)
	}
	x.abandoned = !c.sendLarge(id, content)
	x.call.Wake()
}

// confirm is Flush, which must not depend on the peer's program.
func (c *call) confirm() {
	offset := c.Out.Committed()
	c.await(never, func() bool {
		if c.Out.Delivered(offset) || c.Out.PeerStopped() {
			return true
		}
		c.Confirm(offset)
		return false
	})
}

// receiveAll receives until the end of the data, or of the connection.
func (c *call) receiveAll() {
	w, from := c.world, c.peer
	// Some programs receive nothing until the peer can do no more.
	for deaf := from != nil && w.oneIn(4); deaf && c.Life.IsOpen() && from.canSend() &&
		len(from.Out.loans) == 0 && from.Out.lane.tail+wire.MaxPiece < from.Out.limit; {
		c.sleep(300 * time.Millisecond)
	}
	for more := true; more; {
		if c.begin(); w.oneIn(40) {
			c.sleep(w.within(time.Second))
		}
		b := c.lend(oneOf(&w.clock, w.upTo(usualSize), 1, 64<<10, usualSize+wire.MaxWhole), w.oneIn(4))
		switch w.mode {
		case stream:
			more = c.read(b.bytes)
		case messages:
			more = c.receive(b.bytes)
		default:
			more = c.receiveRecords(b.bytes)
		}
		if b.takeBack(); c.In.Consumed() {
			c.pump()
		}
	}
	if from != nil && !c.Life.Released() && (c.In.AtEOF() || from.Out.Delivered(from.Out.committed)) {
		must(len(from.sent) == 0, "nothing is lost")
	}
}

// awaitData reports whether the call goes on, and whether another is worth making.
func (c *call) awaitData(err error) (again, more bool) {
	if c.refuse(err); err != nil || c.In.AtEOF() || c.Life.Stopped() {
		return false, false
	}
	if c.In.message.borrowed && c.world.oneIn(4) {
		c.deadline = c.world.now + c.world.within(time.Millisecond)
	}
	return c.wait(c.deadline), true
}

func (c *call) got(msg []byte) {
	if from := c.peer; from != nil {
		must(len(from.sent) > 0 && bytes.Equal(msg, from.sent[0]), "messages arrive once, whole and in order")
		from.sent = from.sent[1:]
	}
	c.world.tally.messages++
}

func (c *call) read(p []byte) (more bool) {
	for again := true; again && !c.Life.Released(); again, more = c.awaitData(nil) {
		n, err := c.In.Read(p)
		if mustSucceed(err); n == 0 {
			continue
		}
		for from, got := c.peer, p[:n]; from != nil && len(got) > 0; {
			must(len(from.sent) > 0, "a stream has no bytes but those written")
			n := min(len(got), len(from.sent[0]))
			must(bytes.Equal(got[:n], from.sent[0][:n]), "a stream's bytes arrive once and in order")
			if got, from.sent[0] = got[n:], from.sent[0][n:]; len(from.sent[0]) == 0 {
				from.sent = from.sent[1:]
			}
		}
		return true
	}
	return c.suspend(more)
}

func (c *call) receive(buf []byte) (more bool) {
	for again := true; again && !c.Life.Released(); {
		msg, ok, err := c.In.TakeWhole(buf)
		step := Wait
		if !ok && err == nil {
			_, step, err = c.In.Assemble(buf)
		}
		switch {
		case ok:
			c.got(msg)
			return true
		case err != nil, step == Wait:
			again, more = c.awaitData(err)
		case step == Done:
			msg, _ = c.In.Take()
			c.got(msg)
			return true
		case step == Grow:
			c.move()
		case c.In.Consumed():
			c.pump()
		}
	}
	return c.suspend(more)
}

func (c *call) move() {
	arrived, size := c.In.Growth()
	must(size <= (growthFactor+1)*(len(arrived)+leastFetch), "a message's memory follows the bytes that arrive")
	c.sleep(0)
	c.In.Move(append(make([]byte, 0, size), arrived...)[:size])
}

func (c *call) suspend(more bool) bool {
	message, borrowed := c.In.Pause()
	if borrowed {
		c.awaitMemory(message.Busy, hasTransfers)
	}
	if more = more && !c.Life.Released(); !more {
		c.In.DropMessage()
	} else if borrowed {
		c.world.tally.pauses++
		c.In.Shrink()
		c.move()
	}
	return more
}

func (c *call) receiveRecords(buf []byte) (more bool) {
	for again := true; again && !c.Life.Released(); {
		records, err := c.In.TakeRecords(buf[:0])
		if len(records) > 0 {
			for c.refuse(err); len(records) > 0; {
				_, length := wire.ParseRecordHeader(records)
				c.got(records[wire.RecordHeaderSize:][:length])
				records = records[wire.RecordHeaderSize+length:]
			}
			return err == nil
		}
		whole, step := (*Body)(nil), Wait
		if err == nil {
			whole, step, err = c.In.Assemble(nil)
		}
		switch {
		case err != nil, step == Wait:
			again, more = c.awaitData(err)
		case step == Grow, step == Done && whole.ID() == 0:
			c.refuse(errEnded) // Calls have no large messages.
			return false
		case step == Done:
			c.world.tally.bodies++
			c.expected[whole.ID()].whole = true
			c.expected[whole.ID()].call.Wake()
			return true
		case c.In.Consumed():
			c.pump()
		}
	}
	return more && !c.Life.Released()
}

// lease is one that the peer has given.
type lease struct {
	number uint64
	ended  bool
}

func (l *lease) Wake() {
	must(!l.ended, "a lease ends once")
	l.ended = true
}

// jobRecord is what the devices know of a program's batch of Reads or Writes.
type jobRecord struct {
	number           int
	lease            *lease
	ended, succeeded bool
	before           uint64 // the data that was written before its call returned
}

// place takes the landing of one of its Writes.
func (j *jobRecord) place(at *end) {
	must(!j.succeeded, "no Write lands after its call has succeeded")
	must(!j.ended || at.In.lane.arrived <= j.before, "no Write lands after a later message")
	must(j.number >= at.lastPlaced, "no Write lands after that of a later call")
	at.lastPlaced = j.number
}

func (c *call) transferAll() {
	w, owner := c.world, c.peer
	for number := 0; number < 8 && c.Life.IsOpen() && owner.Life.IsOpen(); number++ {
		record := &jobRecord{number: number}
		if w.oneIn(2) {
			c.transfer(record)
			continue
		}
		l := new(lease)
		l.number, record.lease = owner.Leases.Give(l), l
		revoked := w.oneIn(2)
		if revoked {
			w.after(w.within(5*time.Millisecond), func() {
				if !l.ended && owner.Life.Up() {
					owner.Revoke(l.number)
					owner.pump()
				}
			})
		}
		if c.sleep(w.within(time.Millisecond)); !c.Leases.HasEnded(l.number) && c.Life.IsOpen() {
			c.Leases.Use(l.number)
			c.transfer(record)
			c.Leases.Unuse(l.number)
		}
		if !revoked {
			c.Leases.Release(l.number)
		}
		for c.pump(); !l.ended && c.Life.IsOpen(); {
			c.sleep(100 * time.Millisecond)
		}
	}
}

func (c *call) transfer(record *jobRecord) {
	w, owner := c.world, c.peer
	kind, size := oneOf(&w.clock, endpoint.OpRead, endpoint.OpWrite, endpoint.OpWrite), oneOf(&w.clock, w.upTo(usualSize), w.IntN(usualSize))
	b, remote, content := c.lend(size, w.oneIn(2)), owner.source, owner.source.bytes[:size]
	if b.job = record; kind == endpoint.OpWrite {
		remote, content = owner.target, w.content(size)
		copy(b.bytes, content)
	}
	job := &c.job
	job.Waker = c
	c.Transfers.Begin(job, kind)
	at := 0
	for _, part := range c.split(b.bytes) {
		if len(part) > 0 {
			h := owner.Name(&remote.all, remote.bytes[at:][:len(part)])
			c.Transfers.Submit(job, part, nil, h.Addr, h.Key)
		}
		at += len(part)
	}
	for c.begin(); !job.Finished() && c.Life.IsOpen() && (record.lease == nil || !c.Leases.IsRevoked(record.lease.number)); {
		if !c.wait(c.deadline) {
			break
		}
	}
	if record.succeeded = job.Finished(); !record.succeeded {
		job.Cancel()
		c.awaitMemory(job.Busy, hasTransfers)
	}
	must(!job.Busy(), "a cancelled job gets its memory back")
	done, landed := c.Transfers.End(job), b.bytes
	if record.ended, record.before = true, c.Out.lane.tail; kind == endpoint.OpWrite {
		landed = remote.bytes
	}
	must(!record.succeeded || int(done) == size, "a job that has finished is done")
	must(bytes.Equal(landed[:done], content[:done]), "the bytes that a job reports have arrived")
	b.takeBack()
	w.tally.jobs++
	c.pump()
}

// shutDown is a graceful close.
func (c *call) shutDown() {
	c.Close()
	c.wakeAll()
	c.await(never, func() bool { return !c.Life.Up() || c.Drained() })
	c.await(c.world.now+250*time.Millisecond, func() bool { return !c.Life.Up() || c.Farewell() })
	c.flush()
	c.finish(Graceful)
}
