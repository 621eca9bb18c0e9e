package shm

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/internal/rdmap"
	"github.com/anyrdma/anyrdma/transport/internal/rendezvous"
	"github.com/anyrdma/anyrdma/transport/internal/sockets"
)

// conn is the backend's side of an endpoint. It has no goroutine: whoever polls its home, which is
// the queue of its receives, serves it.
//
// The order of locks is that of conn, the home's poller, the receiver, the transmitter, and then any
// one of the life, a domain or a receive queue, and last a queue's own.
type conn struct {
	place place // in its home's poller
	rx    receiver
	tx    transmitter
	life  rdmap.Life
	link  link
	recvs *rdmap.RecvQueue
	moved atomic.Bool

	home, sendQueue *queue

	mu      sync.Mutex
	route   endpoint.Route
	opener  opener             // until Establish takes it
	cancel  context.CancelFunc // of the handshake
	started bool
	flushed bool // from then on, these fields are fixed
}

var _ interface {
	endpoint.BackendCounter
	endpoint.BackendDetacher
	endpoint.BackendDiverter
	endpoint.BackendExpress
	endpoint.BackendProgress
	endpoint.BackendSupplied
} = (*conn)(nil)

func newConn(from opener, cfg *endpoint.Config, reporter endpoint.BackendReporter) *conn {
	c := &conn{
		route: from.Route(), opener: from, recvs: rdmap.RecvQueueOf(cfg, reporter.Endpoint()),
		home: cfg.RecvQueue.Backend().(*queue), sendQueue: cfg.Queue.Backend().(*queue),
	}
	c.life.Init(cfg, reporter, c.finish)
	c.rx.life, c.tx.life, c.tx.prod = &c.life, &c.life, func() { c.home.prod(c) }
	c.tx.messages.Init(c.life.Stream(), c.sendQueue, cfg.SendDepth)
	c.rx.messages.Init(c.life.Stream(), c.tx.messages.Locked(&c.tx.mu), c.recvs, c.home)
	return c
}

// ready reports whether serve has anything to do. Both are for whoever holds the home's poller.
func (c *conn) ready() bool {
	return (c.rx.in.pending() || c.tx.ready() || c.place.hungUp) && !c.life.Ended()
}

// serve returns about how many bytes it has taken.
func (c *conn) serve() int {
	if news := c.rx.receive(c.place.hungUp); news.Due || c.tx.ready() {
		_, _ = c.tx.post(nil) // It fails only after the end.
	}
	if !c.moved.Load() {
		c.moved.Store(true)
	}
	return c.rx.taken
}

func (c *conn) Route() endpoint.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.route
}

func (c *conn) MaxInline() int { return maxInline }

func (c *conn) PostSend(ops []endpoint.Op) (int, error) { return c.tx.post(ops) }

func (c *conn) SendNow(message []byte) bool { return c.tx.sendNow(message) }

func (c *conn) PostRecv(recvs []endpoint.Recv) (int, error) { return c.recvs.PostRecv(recvs) }

func (c *conn) Progressed() bool { return c.moved.Swap(false) }

func (c *conn) Overlook(key uint32) { c.life.Stream().Overlook(key) }

func (c *conn) ServedBytes() (read, written uint64) { return c.life.Stream().ServedBytes() }

func (c *conn) Detach() { c.tx.detach() }

func (c *conn) SupplyRecvs(supply func(id uint64, size int) []byte) {
	c.rx.landing(func(l *rdmap.Landing) { l.SupplyRecvs(supply) })
}

func (c *conn) Divert(n uint64, offset int, to []byte) (ok bool) {
	c.rx.landing(func(l *rdmap.Landing) { ok = l.Divert(n, offset, to) })
	return ok
}

func (c *conn) Keep() { c.rx.landing((*rdmap.Landing).Keep) }

func (c *conn) Undo() { c.rx.landing((*rdmap.Landing).Undo) }

func (c *conn) Establish(ctx context.Context, params endpoint.Params) (endpoint.Terms, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	var from opener
	if !c.flushed {
		from, c.opener, c.cancel = c.opener, nil, cancel
	}
	c.mu.Unlock()
	if from == nil {
		return endpoint.Terms{}, net.ErrClosed
	}
	m, terms, err := from.handshake(ctx, params)
	if err != nil {
		return endpoint.Terms{}, err
	}
	if err := c.start(from, m, terms); err != nil {
		return endpoint.Terms{}, setupError("connect", from.Route().Remote, err)
	}
	return terms, nil
}

// start enters full operation, unless the connection has ended. It takes m over.
func (c *conn) start(from opener, m *rendezvous.Meeting, terms endpoint.Terms) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Ended() {
		m.Close()
		return net.ErrClosed
	}
	s := from.side()
	if err := c.link.open(m, s); err != nil {
		return err
	}
	c.route, c.started = from.Route(), true
	c.rx.in = reader{link: &c.link, area: s.peer().area(m.Memory)}
	c.tx.start(&c.link, s.area(m.Memory), &c.home.poller.crowded, terms)
	c.sendQueue.borrow(c.home, 1)
	return c.home.add(c)
}

func (c *conn) Disconnect(ctx context.Context) error {
	idle := c.tx.shutWhenIdle()
	c.home.summon()
	select {
	case <-idle:
	case <-c.life.Over():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
	// The peer's own close shows that it has taken everything.
	select {
	case <-c.life.Over():
	case <-time.After(sockets.LingerTime):
		c.life.Disconnected(endpoint.OriginLocal)
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (c *conn) Abort() {
	c.life.Abort()
	c.flush()
}

// Close leaves the rest to finish, which waits for whoever is polling for other connections.
func (c *conn) Close() error {
	c.Abort()
	return nil
}

// flush completes all that is outstanding. From then on nothing touches the caller's memory.
func (c *conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flushed {
		return
	}
	if c.flushed = true; c.cancel != nil {
		c.cancel()
	}
	last := c.life.HowEnded().Terminate
	c.rx.flush(func() { c.tx.flush(&last) })
	if c.started {
		c.link.socket.closeWrite()
	}
	if c.opener != nil {
		_ = c.opener.Close()
	}
}

// finish runs after the end. What this side has written stays for the peer to read.
func (c *conn) finish() {
	if c.flush(); c.started {
		c.home.remove(c)
		c.sendQueue.borrow(c.home, -1)
		c.link.close()
	}
}
