package rdma

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/yield"
)

// How a connection makes progress.
//
// One goroutine at a time, the poller, waits on the completion queue and
// applies what it finds. That is a caller whenever one is waiting, so that a
// message reaches Recv with no hand-off. Other callers park as followers, and
// look again after each round. The driver is the connection's own goroutine. It
// posts what Send left to be coalesced, and polls only while there is a backlog
// or no caller has waited for takeoverDelay; a caller displaces it.

const (
	takeoverDelay = 5 * time.Millisecond
	pollBatch     = 32
)

type role uint8

const (
	nobody role = iota
	caller
	driver
)

type progress struct {
	poller      role
	completions [pollBatch]endpoint.Completion // the poller's
	interrupted atomic.Bool                    // stops a busy poller
	followers   waitList
	following   int    // also counts those that were woken and have not yet run
	waits       uint64 // by callers, ever

	kicks   chan struct{}
	kicked  bool // the driver is about to run
	standby *time.Timer
	dormant bool // standby is stopped, because a caller is waiting
}

// wait returns when the connection's state may have changed, or with ctx's error.
func (c *Conn) wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c.flush() || c.ended {
		return nil
	}
	c.waits++
	if c.poller == nobody && c.cause == nil {
		c.poll(ctx, caller)
	} else {
		if c.poller == driver {
			c.dev.queue.Wake()
		}
		c.following++
		c.followers.park(ctx, &c.mu)
		c.following--
	}
	c.resumeStandby()
	return nil
}

func (c *Conn) resumeStandby() {
	if c.dormant {
		c.dormant = false
		c.standby.Reset(takeoverDelay)
	}
}

// poll is one round as the poller.
func (c *Conn) poll(ctx context.Context, as role) {
	c.poller = as
	c.mu.Unlock()
	var n int
	var err error
	if as == caller && c.cfg.BusyPoll {
		n, err = c.spin(ctx)
	} else {
		n, err = c.dev.queue.Wait(ctx, c.completions[:])
	}
	if ctx.Err() != nil {
		err = nil
	}
	c.endRound(n, err)
}

// glance is a round that does not wait, if nobody else is polling.
func (c *Conn) glance() {
	if c.poller == nobody && c.cause == nil {
		c.poller = caller
		c.mu.Unlock()
		c.endRound(c.dev.queue.Poll(c.completions[:]))
		c.resumeStandby()
	}
}

// endRound takes the lock back, and applies n completions.
func (c *Conn) endRound(n int, err error) {
	c.mu.Lock()
	c.poller = nobody
	c.complete(c.completions[:n])
	if err != nil {
		c.lose(err)
	}
	c.followers.wakeAll()
	c.pump()
}

// spin is Config.BusyPoll. The queue's own would keep the driver spinning on an idle connection.
func (c *Conn) spin(ctx context.Context) (n int, err error) {
	yield.Until(func() bool {
		n, err = c.dev.queue.Poll(c.completions[:])
		return n > 0 || err != nil || ctx.Err() != nil || c.interrupted.Load() && c.interrupted.Swap(false)
	})
	return n, err
}

// notify makes every waiter look again, after a change that no completion brought.
func (c *Conn) notify() {
	c.followers.wakeAll()
	if c.poller != nobody {
		c.interrupted.Store(true)
		c.dev.queue.Wake()
	}
}

// leave unlocks at the end of a call, and hands what is unfinished to the driver.
func (c *Conn) leave() {
	switch {
	case c.ended:
		c.releaseMemory()
	case c.kicked:
	case c.hasUnposted() && !c.out.urgent, c.poller == nobody && c.hasBacklog():
		c.kick()
	}
	c.mu.Unlock()
}

func (c *Conn) kick() {
	c.kicked = true
	if c.poller == driver {
		c.dev.queue.Wake()
		return
	}
	select {
	case c.kicks <- struct{}{}:
	default:
	}
}

// drive is the driver. It runs until the connection ends, and then frees it.
func (c *Conn) drive() {
	c.mu.Lock()
	seen, quiet := c.waits, false
	for c.cause == nil {
		c.kicked = false
		if c.flush() {
			continue
		}
		quiet = quiet && c.waits == seen
		switch vacant := c.poller == nobody && c.following == 0; {
		case vacant && (quiet || c.hasBacklog()):
			c.poll(context.Background(), driver)
			continue
		case quiet:
			c.dormant = true
		default:
			seen = c.waits
			c.standby.Reset(takeoverDelay)
		}
		quiet = c.rest()
	}
	c.tearDown()
}

// rest parks the driver, and reports whether its timer woke it.
func (c *Conn) rest() (expired bool) {
	c.mu.Unlock()
	var err error
	select {
	case <-c.kicks:
	case <-c.standby.C:
		expired = true
	case <-c.dev.endpoint.Done():
		err = c.dev.endpoint.Err()
	}
	c.mu.Lock()
	if err != nil {
		c.lose(err)
	}
	return expired
}
