package conn

import (
	"context"
	"runtime"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
)

// The bounds on how soon after a post a Send counts as part of a burst.
const minBurstGap, maxBurstGap = 2 * time.Microsecond, 50 * time.Microsecond

// poster is who posts for a connection, and when. Whoever is at hand does. The driver is a goroutine
// that exists only while no caller would: it posts what a burst has left to gather, and waits for
// the credits that a backlog needs.
type poster struct {
	posting  bool // a goroutine is doing so without the lock
	asked    bool // pump has been called since a lone message's post began
	settling int  // goroutines that wait for it to finish

	replied    bool // a message was received since the last was sent
	timed      bool // posts may be part of a burst
	burstUntil time.Duration

	drive             func() // bound once, so that starting it allocates nothing
	driving, due, lax bool
}

// flush is pump, including what more messages could still join.
func (c *Conn) flush() {
	c.flow.Out.Push()
	c.pump()
}

// pump posts all that can be posted. If another goroutine is posting, that one picks the work up.
func (c *Conn) pump() {
	for c.poster.asked = true; c.mayPost(); {
		if c.flow.IsQuiet() {
			c.dispatch()
			return
		}
		if err := c.flow.Transmit(); err != nil {
			c.withdraw(err)
		}
		if c.dispatch(); !c.postGathered() {
			return
		}
	}
}

func (c *Conn) mayPost() bool { return !c.poster.posting && c.poster.settling == 0 && c.flow.Life.Up() }

// withdraw ends the connection for a copy that has failed. A frame or staging memory then has the
// bytes of some earlier one, so nothing that was gathered may leave.
func (c *Conn) withdraw(fault error) {
	for _, p := range c.paths {
		if p.started && !p.posting {
			p.link.Withdraw()
		}
	}
	c.fault(fault)
}

// postGathered reports whether any link had something to post.
func (c *Conn) postGathered() (posted bool) {
	for _, p := range c.paths {
		if p.started && !p.posting && p.link.HasPost() {
			c.post(p)
			posted = true
		}
	}
	return posted
}

// post releases the lock while it posts what the link of p has gathered.
func (c *Conn) post(p *Path) {
	ps, timed := &c.poster, c.poster.timed
	ps.posting, p.posting = true, true
	c.mu.Unlock()
	var start, end time.Duration
	if timed {
		start = now()
	}
	refused, completed, err := p.link.Post()
	if timed {
		end = now()
	}
	c.mu.Lock()
	// A caller that is back sooner than a post takes would spend most of its time posting.
	if ps.posting, p.posting = false, false; timed {
		ps.burstUntil = end + min(max(end-start, minBurstGap), maxBurstGap)
	}
	if p.link.Retire(refused); err != nil {
		c.lose(p, err)
	} else if completed {
		p.link.Retire(1)
		p.link.Sent()
		c.flow.Sent(&p.flow)
	}
	c.tend(p)
	if c.waiters.wakeWatchers(); c.replay {
		c.startWatch()
	}
}

// dispatch wakes those that the protocol has news for.
func (c *Conn) dispatch() {
	if c.flow.HasEvents() {
		c.wakeFor(c.flow.TakeEvents())
	}
}

func (c *Conn) wakeFor(events flow.Events) {
	ws := &c.waiters
	if events&flow.Readable != 0 {
		ws.reader.Wake()
	}
	if events&flow.Writable != 0 {
		ws.writer.Wake()
		ws.bulkWriter.Wake()
	}
	if events&flow.PathsChanged != 0 {
		c.notePaths()
	}
	if events&(flow.PathsChanged|flow.Revoked|flow.PeerStopped) != 0 {
		ws.wakeAll()
	}
}

// Complete implements [worker.Member]. It takes the lock.
func (p *Path) Complete(completions []endpoint.Completion) {
	c := p.conn
	c.mu.Lock()
	if p.link.Retire(len(completions)); p.started {
		c.complete(p, completions)
	} else {
		p.early = append(p.early, completions...)
	}
	c.waiters.wakeWatchers()
	c.mu.Unlock()
}

// Fail implements [worker.Member]. It takes the lock.
func (p *Path) Fail(err error) {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	p.abandoned = true
	c.lose(p, err)
	c.waiters.wakeWatchers()
}

func (c *Conn) complete(p *Path, completions []endpoint.Completion) {
	var at time.Duration // read once, and only if it is needed
	for i := range completions {
		switch done := &completions[i]; {
		case done.Status != endpoint.StatusOK:
			c.lose(p, done.Err())
			p.flow.Miss(done.Kind == endpoint.OpRecv)
		case done.Kind == endpoint.OpRecv:
			buffer, frame := p.link.Frame(done)
			if c.history.lastHeard = p; p.removed {
				continue
			}
			if err := c.flow.Receive(&p.flow, buffer, frame); err != nil {
				_ = c.reject(err) // Recv first returns the messages that came before.
			}
		case done.Kind == endpoint.OpSend:
			p.link.Sent()
			c.flow.Sent(&p.flow)
		default:
			if c.history.lastHeard = p; at == 0 {
				at = now()
			}
			c.fault(c.flow.Transferred(&p.flow, at))
		}
	}
	if at != 0 {
		c.flow.Transfers.Wake()
	}
	if (c.unread || !c.receiving.held && len(c.waiters.waiting) > 0) && c.flow.IsCrowded() {
		c.flow.Spill()
	}
	c.dispatch()
	c.tend(p)
	c.pump()
	if !c.receiving.held { // A call that receives sees to that when it returns or waits again.
		c.noteUntidy()
	}
	if c.replay {
		c.startWatch()
	}
}

// leave unlocks at the end of a call, and hands what is unfinished to the driver.
func (c *Conn) leave() {
	switch ps := &c.poster; {
	// Whoever has seen the end finds Done closed, unless that waits for a Hold, which may be the caller's.
	case c.flow.Life.Stopped() && !c.isDone && c.waiters.holds == 0:
		c.mu.Unlock()
		<-c.done
		c.mu.Lock()
		fallthrough
	case !c.flow.Life.Up():
		c.settleAccount()
	case !ps.due && (c.flow.Out.Coalescing() || len(c.waiters.waiting) == 0 && c.flow.HasBacklog()):
		c.wakeDriver()
		fallthrough
	default:
		c.noteUntidy()
	}
	c.mu.Unlock()
}

// wakeDriver has the driver look for work as soon as it is scheduled.
func (c *Conn) wakeDriver() {
	ps := &c.poster
	if ps.due = true; ps.driving {
		c.waiters.driver.Wake()
		return
	}
	ps.driving = true
	go ps.drive()
}

// drive is the driver. It takes the lock.
func (c *Conn) drive() {
	ps := &c.poster
	c.mu.Lock()
	if ps.lax {
		ps.lax = false
		c.mu.Unlock()
		runtime.Gosched() // Goroutines that are ready to run may have messages to add.
		c.mu.Lock()
	}
	for c.flow.Life.Up() {
		ps.due = false
		if c.flush(); ps.due {
			continue
		}
		if len(c.waiters.waiting) > 0 || !c.flow.HasBacklog() {
			break
		}
		_ = c.wait(context.Background(), &c.waiters.driver)
	}
	ps.driving = false
	c.mu.Unlock()
}

// noteUntidy has tidy called in a few milliseconds, unless the program gets there first.
func (c *Conn) noteUntidy() {
	if c.flow.IsUntidy() {
		c.untidy.Leave()
	} else {
		c.untidy.Attend()
	}
}

// tidy acknowledges what has arrived, and makes room for more. It takes the lock.
func (c *Conn) tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flow.Life.Up() {
		c.unread = !c.receiving.held && !c.flow.In.IsEmpty()
		c.flow.Tidy(c.receiving.held)
		c.flush()
	}
}
