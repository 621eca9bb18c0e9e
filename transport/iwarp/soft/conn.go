package soft

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/internal/rdmap"
	"github.com/anyrdma/anyrdma/transport/internal/sockets"
	"github.com/anyrdma/anyrdma/transport/internal/wire"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/mpa"
)

// conn is the backend's side of an endpoint. It joins the parts, and takes them from the handshake
// to the close.
//
// Whoever is at hand does the work. A goroutine that posts writes to the socket, and one that polls
// or waits reads from it. Background goroutines do what is left over.
//
// The order of locks is that of conn, the receiver, the transmitter, and then any one of the life,
// a domain or a receive queue, and last a completion queue.
type conn struct {
	life  life
	rx    receiver
	tx    transmitter
	turn  turn
	recvs *rdmap.RecvQueue

	drained  chan struct{} // closed when nothing more can be read
	finished chan struct{} // closed when the carrier is

	mu      sync.Mutex
	route   endpoint.Route
	opener  opener             // until Establish takes it
	cancel  context.CancelFunc // of the handshake
	carrier carrier            // from the end of the handshake
	polled  bool               // it is a socket
	flushed bool               // from then on, these fields are fixed
}

var _ interface {
	endpoint.BackendCounter
	endpoint.BackendDetacher
	endpoint.BackendDiverter
	endpoint.BackendExpress
	endpoint.BackendProgress
	endpoint.BackendSupplied
} = (*conn)(nil)

func newConn(from opener, cfg endpoint.Config, reporter endpoint.BackendReporter) *conn {
	c := &conn{route: from.Route(), opener: from, drained: make(chan struct{}), finished: make(chan struct{})}
	sendQueue, recvQueue := queueOf(cfg.Queue), queueOf(cfg.RecvQueue)
	c.recvs = rdmap.RecvQueueOf(&cfg, reporter.Endpoint())
	c.life.Init(&cfg, reporter, c.finish)
	c.tx.init(&c.life, sendQueue, cfg.SendDepth)
	c.rx.init(&c.life, c.recvs, recvQueue, c.tx.messages.Locked(&c.tx.mu), c.react)
	c.turn = turn{life: &c.life, rx: &c.rx, tx: &c.tx, sendQueue: sendQueue, recvQueue: recvQueue}
	return c
}

// react sends together all that the segments of one read allow.
func (c *conn) react(news rdmap.News) {
	if news.Served > 0 {
		c.turn.noteServed(news.Served)
	}
	if news.Due {
		_, _ = c.tx.post(nil) // It fails only after the end.
	}
}

func (c *conn) Route() endpoint.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.route
}

func (c *conn) MaxInline() int { return mpa.MaxCopied }

func (c *conn) PostSend(ops []endpoint.Op) (int, error) { return c.tx.post(ops) }

func (c *conn) SendNow(message []byte) bool { return c.tx.sendNow(message) }

func (c *conn) PostRecv(recvs []endpoint.Recv) (int, error) { return c.recvs.PostRecv(recvs) }

func (c *conn) Progressed() bool { return c.tx.progressed() }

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
	a, err := from.handshake(ctx, params)
	if err != nil {
		return endpoint.Terms{}, err
	}
	var heard chan struct{}
	if a.sending.Ready == wire.RTRWrite {
		heard = make(chan struct{})
		a.sending.Heard, a.sending.Probe = heard, a.terms.OutboundReads > 0
	}
	if !c.start(a) {
		_ = a.carrier.Close()
		return endpoint.Terms{}, net.ErrClosed
	}
	_, _ = c.tx.post(nil) // An end that comes this early is still reported as one.
	if heard != nil {
		err = c.awaitNotice(ctx, heard, a.sending.Probe)
	}
	return a.terms, err
}

// awaitNotice spares the host of Linux's siw, which always chooses a Write as the ready-to-receive
// message. Its connection manager stops at a BUG if the connection ends before it has noticed that
// message. Only an answer shows that it has, and the program may close or exit once Connect returns.
// With no Read credit nothing can be asked, and the first nudges have to do.
func (c *conn) awaitNotice(ctx context.Context, heard <-chan struct{}, asked bool) error {
	patience := 8 * firstNudge
	if asked {
		patience = 2 * lastNudge
	}
	if c.polled {
		go c.turn.takeOver()
	}
	select {
	case <-heard:
	case <-c.life.Over():
	case <-time.After(patience):
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// start enters full operation, unless the connection has ended.
func (c *conn) start(a *agreement) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Ended() {
		return false
	}
	if a.local.IsValid() {
		c.route.Local = a.local
	}
	c.route.Capabilities.AcceptorSendsFirst = a.acceptorSendsFirst
	socket, polled := a.carrier.(*socket)
	c.carrier, c.polled = a.carrier, polled
	c.tx.start(a.carrier, a.sending)
	c.rx.start(socket, a.skipFirstSend)
	if polled {
		c.turn.start(socket)
		return true
	}
	go func() {
		c.rx.readAll(a.carrier.(lowerLayer))
		c.drain()
	}()
	return true
}

func (c *conn) Disconnect(ctx context.Context) error {
	select {
	case <-c.tx.shutWhenIdle():
	case <-c.life.Over():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
	// The peer's own close shows that it has read everything, so that the process may exit.
	go func() {
		if !c.carrier.CloseWrite() && !c.polled {
			c.life.Disconnected(endpoint.OriginLocal)
		}
	}()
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

// Close waits for the descriptor to close, unless that takes the peer's help.
func (c *conn) Close() error {
	c.Abort()
	if c.carrier == nil || c.polled && !c.life.HowEnded().Linger {
		<-c.finished
	}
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
	terminating := c.life.HowEnded().Terminate.Fault != wire.NoFault
	c.rx.flush(func() { c.tx.flush(terminating) })
	if c.polled {
		c.turn.stop()
	}
}

// finish runs after the end. It gives the peer a while to take the last bytes.
func (c *conn) finish() {
	defer close(c.finished)
	c.flush()
	if c.opener != nil {
		_ = c.opener.Close()
	}
	if c.carrier == nil {
		return
	}
	hangUp, how := func() { _ = c.carrier.Close() }, c.life.HowEnded()
	defer hangUp()
	if c.polled {
		if !how.Linger {
			return
		}
		go c.drain()
	}
	defer time.AfterFunc(sockets.LingerTime, hangUp).Stop()
	if c.tx.finish(&how.Terminate); how.Linger && c.carrier.CloseWrite() {
		<-c.drained
	}
}

func (c *conn) drain() {
	defer close(c.drained)
	c.carrier.Drain()
}
