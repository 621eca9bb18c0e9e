package rdma

import (
	"context"
	"fmt"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// firstCheck comes early because Linux's siw can leave a connection's first
// frame unread until more bytes arrive.
const firstCheck = 250 * time.Millisecond

// probe is a Read of the peer's scratch space. It needs no credit and no help
// from the peer's program, and its answer proves that all posted before it has
// arrived. One is in flight at a time.
type probe struct {
	due               bool
	posted, completed uint64
	covers            uint64 // the data frames posted before the latest

	keepAlive *time.Timer
	heard     bool // since the last check
	silences  int  // checks in a row that had heard nothing
}

func (c *Conn) gatherProbe() {
	p := &c.probe
	if !p.due || p.posted != p.completed {
		return
	}
	p.due, p.posted, p.covers = false, p.posted+1, c.out.posted
	c.batch.ops = append(c.batch.ops, endpoint.Op{
		ID: idProbe, Kind: endpoint.OpRead, Local: c.dev.scratch.Segment(wire.ProbeSize, 2*wire.ProbeSize), Remote: c.peer.Probe,
	})
}

func (c *Conn) completeProbe() {
	c.probe.completed++
	c.probe.heard = true
	c.out.confirmed = max(c.out.confirmed, c.probe.covers)
}

// roundTrip returns when all that has been posted has reached the peer.
func (c *Conn) roundTrip(ctx context.Context) error {
	c.probe.due = true
	for next := c.probe.posted + 1; c.probe.completed < next; {
		if c.ended {
			return c.cause
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) startKeepAlive() {
	if c.cfg.KeepAlive > 0 {
		c.probe.keepAlive = time.AfterFunc(min(firstCheck, c.cfg.KeepAlive), c.checkAlive)
	}
}

// checkAlive probes after one silent period, and gives up after a second. It
// splits that one, so that a pause of this process cannot hide the answer.
func (c *Conn) checkAlive() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	p, period := &c.probe, c.cfg.KeepAlive
	// On a common grid, the checks of many connections share one wake-up.
	tick := period/8 + 1
	offGrid := now() % tick
	if p.silences++; p.heard {
		p.silences, p.heard = 0, false
	}
	switch p.silences {
	case 0:
		p.keepAlive.Reset(8*tick - offGrid)
	case 1:
		p.due = true
		p.keepAlive.Reset(7*tick - offGrid)
		c.pump()
	case 2:
		p.keepAlive.Reset(tick)
	default:
		c.end(failure("", c.route, endpoint.CauseTimedOut, fmt.Errorf("no answer to a keepalive probe in %v", period)))
	}
}
