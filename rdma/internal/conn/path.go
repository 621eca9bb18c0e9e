package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
	"github.com/anyrdma/anyrdma/rdma/internal/link"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

const (
	// disconnectTimeout bounds a graceful disconnect, which no caller waits for that long.
	disconnectTimeout = time.Second
	// maxLinks leaves each slot room for a path, the one that replaces it, and one that is being freed.
	maxLinks = 3 * wire.MaxPaths
)

// Path is one link of a connection. It is opened, established by its owner, started, and in the end
// stopped. Only that last step has a goroutine.
type Path struct {
	conn  *Conn
	link  link.Link
	flow  flow.Path
	terms *wire.Terms
	route endpoint.Route
	hurry context.CancelFunc // cuts a graceful disconnect short
	calm  context.Context
	freed chan struct{}

	// The connection's lock guards the rest.
	early              []endpoint.Completion // those that came before the start
	started, removed   bool
	upAt               time.Duration // 0 until it has been seen to be up
	posting, tending   bool
	abandoned          bool  // by its queue
	cause              error // set when it stops
	keepAlive, sweeper *time.Timer
}

// OpenPath makes the endpoint for from, and posts its receives. The path must be started or discarded.
// An acceptor that does not know its id yet gives the zero one.
func (c *Conn) OpenPath(from endpoint.Pending, id wire.PathID) (*Path, error) {
	p := &Path{conn: c, route: from.Route(), freed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.flow.Life.Up() {
		return nil, ErrClosed
	}
	if len(c.paths)+c.opening >= maxLinks {
		return nil, fmt.Errorf("the connection has %d paths, with those that are joining or leaving", maxLinks)
	}
	c.opening++
	c.mu.Unlock()
	err := p.link.Open(from, link.Config{Own: &c.own, Group: c.cfg.Group, Member: p, Private: c.cfg.BusyPoll})
	var refused int
	var postErr error
	if err == nil {
		refused, _, postErr = p.link.Post()
	}
	c.mu.Lock()
	if c.opening--; err != nil {
		c.finishIfDue()
		return nil, err
	}
	p.link.Retire(refused)
	caps := &p.route.Capabilities
	p.calm, p.hurry = context.WithCancel(context.Background())
	p.terms = c.flow.InitPath(&p.flow, flow.PathConfig{
		Link: &p.link, ID: id, Depth: p.link.Depth, Probe: p.link.Probed(), Software: p.route.Device == "",
		DeliveryAck: caps.DeliveryAck, MaxMessage: caps.MaxMessage, Delay: c.queueingDelay(),
	})
	if c.paths = append(slices.Clip(c.paths), p); c.history.route.Transport == "" {
		c.history.route = p.route
	}
	if err = cmp.Or(postErr, c.flow.Life.Cause()); err != nil {
		c.stopPath(p, err)
		return nil, err
	}
	return p, nil
}

// queueingDelay is how long one-sided work may queue on a link, so that neither a probe nor a
// cancelled call waits too long behind it.
func (c *Conn) queueingDelay() time.Duration {
	delay := c.cfg.CancelGrace
	if c.cfg.KeepAlive > 0 {
		delay = min(delay, c.cfg.KeepAlive)
	}
	if c.replay {
		delay = min(delay, 4*flow.WatchPeriod)
	}
	return delay / 4
}

// Endpoint is for connecting or accepting.
func (p *Path) Endpoint() *endpoint.Endpoint { return p.link.Endpoint }

// Terms returns what this side offers on the path.
func (p *Path) Terms() *wire.Terms { return p.terms }

// Start puts an established path to work. A dialer gives the terms that came with the accept, and
// an acceptor nil.
func (p *Path) Start(peer *wire.Terms) {
	c, route := p.conn, p.link.Endpoint.Route()
	c.mu.Lock()
	defer c.leave()
	if p.cause != nil {
		return
	}
	if p.route, p.started = route, true; !c.flow.Greeted() {
		c.history.route = route
	}
	if peer == nil {
		c.flow.Accepted(&p.flow)
	} else {
		c.flow.Connected(&p.flow, peer)
	}
	if c.cfg.KeepAlive > 0 {
		p.keepAlive = time.AfterFunc(p.flow.FirstCheck(), p.checkAlive)
	}
	c.waiters.wakeAll() // They may have no path to poll.
	early := p.early
	p.early = nil
	c.complete(p, early)
}

// Await returns nil once a path that has been started is up, or else why it is not.
func (p *Path) Await(ctx context.Context) error {
	c := p.conn
	c.mu.Lock()
	defer c.leave()
	if err := c.await(ctx, func() bool { return p.upAt != 0 || p.cause != nil }); err != nil || p.upAt != 0 {
		return err
	}
	return p.cause
}

// AwaitHello returns nil once the peer has given its terms, over whichever path.
func (c *Conn) AwaitHello(ctx context.Context) error {
	c.mu.Lock()
	defer c.leave()
	if err := c.await(ctx, c.flow.Greeted); err != nil || c.flow.Greeted() {
		return err
	}
	return c.flow.Life.Cause()
}

// Discard gives the path up, and returns when it is freed.
func (p *Path) Discard(cause error) {
	c := p.conn
	c.mu.Lock()
	c.lose(p, cause)
	c.leave()
	<-p.freed
}

func (p *Path) isPolled() bool { return p.started && !p.removed }

func (c *Conn) pathOf(path *flow.Path) *Path {
	return c.paths[slices.IndexFunc(c.paths, func(p *Path) bool { return &p.flow == path })]
}

// lose takes an error of a path, which must never pass for a clean close.
func (c *Conn) lose(p *Path, err error) {
	if p.cause != nil {
		return
	}
	lost := Failure("", p.route, endpoint.CauseOperationFailed, err)
	if known, ok := errors.AsType[*endpoint.Error](err); ok {
		*lost = *known
	}
	if errors.Is(lost, io.EOF) || lost.Cause == endpoint.CauseDisconnected && lost.Err == nil {
		if lost.Err = io.ErrUnexpectedEOF; !c.flow.PeerClosed() {
			lost.Err = errPeerVanished
		}
	}
	// No other path would get further with memory that cannot be read.
	if c.stopPath(p, lost); errors.Is(lost, memfault.ErrFault) {
		c.end(flow.Aborted, lost)
	} else if !c.replay {
		c.end(flow.Lost, lost)
	}
}

func (c *Conn) stopPath(p *Path, cause error) {
	if p.cause != nil {
		return
	}
	p.cause = cause
	c.flow.Lose(&p.flow)
	for _, timer := range [...]*time.Timer{p.keepAlive, p.sweeper} {
		if timer != nil {
			timer.Stop()
		}
	}
	c.waiters.wakeAll()
	go p.tearDown()
}

// tearDown takes the lock, and does not hold it for anything slow.
func (p *Path) tearDown() {
	c, w := p.conn, &waiter{watches: true}
	c.mu.Lock()
	c.pump() // Other paths take over meanwhile.
	c.awaitOthers(func() bool { return !p.posting && !p.tending })
	p.disconnect()
	for !p.link.IsDrained() && !p.abandoned {
		c.waiters.add(w)
		c.mu.Unlock()
		p.link.Seat.Wait(context.Background(), &w.Waiter)
		c.mu.Lock()
		c.waiters.remove(w)
	}
	if p.removed = true; c.history.lastHeard == p {
		c.history.lastHeard = nil
	}
	var warn func()
	if p.started {
		c.fault(c.flow.Remove(&p.flow))
		warn = c.noteLoss(p)
	}
	c.waiters.wakeAll()
	c.pump()
	c.mu.Unlock()
	if warn != nil {
		warn()
	}
	err := p.link.Free()

	c.mu.Lock()
	c.noteLeak(err)
	c.paths = slices.DeleteFunc(slices.Clone(c.paths), func(other *Path) bool { return other == p })
	c.finishIfDue()
	c.mu.Unlock()
	p.hurry()
	close(p.freed)
}

// disconnect closes the endpoint, with the last word that the end of the connection calls for.
func (p *Path) disconnect() {
	c, life := p.conn, &p.conn.flow.Life
	graceful := p.started && !life.Up() && life.Outcome() == flow.Graceful
	if p.started && !life.Up() && life.Outcome() != flow.Lost && !graceful {
		c.flow.SendReset(&p.flow)
	}
	// Under the lock, so that no call takes its memory back between the gathering and the post.
	refused, _, _ := p.link.Post() // The path has its cause already.
	p.posting = true               // No other post follows.
	c.mu.Unlock()
	if graceful {
		ctx, cancel := context.WithTimeout(p.calm, disconnectTimeout)
		_ = p.link.Endpoint.Disconnect(ctx) // The peer may be disconnecting too.
		cancel()
	}
	err := p.link.Endpoint.Close()
	c.mu.Lock()
	p.link.Retire(refused)
	c.noteLeak(err)
}

// checkAlive runs on the keepalive timer, and takes the lock.
func (p *Path) checkAlive() {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.cause != nil {
		return
	}
	next := p.flow.CheckAlive(now())
	if next == 0 {
		c.lose(p, Failure("", p.route, endpoint.CauseTimedOut, fmt.Errorf("no answer to a keepalive probe in %v", c.cfg.KeepAlive)))
		return
	}
	p.keepAlive.Reset(next)
	c.pump()
}

// tend has the link's memory grown or freed in the background, if that is due.
func (c *Conn) tend(p *Path) {
	if p.link.NeedsTending() && !p.tending && p.cause == nil {
		p.tending = true
		go p.tend()
	}
}

// tend takes the lock.
func (p *Path) tend() {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for p.link.NeedsTending() && p.cause == nil {
		c.noteLeak(p.link.Tend(&c.mu))
	}
	if p.tending = false; p.sweeper == nil && p.cause == nil && p.link.NeedsSweep() {
		p.sweeper = time.AfterFunc(link.SweepPeriod, p.sweep)
	}
	c.waiters.wakeWatchers()
	c.pump()
}

// sweep runs on a timer while the link has borrowed memory, and takes the lock.
func (p *Path) sweep() {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.cause != nil {
		return
	}
	p.link.Sweep()
	if p.flow.Swept(); p.link.NeedsSweep() {
		p.sweeper.Reset(link.SweepPeriod)
	} else {
		p.sweeper = nil
	}
	c.tend(p)
	c.pump()
}
