package rdma

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
	"github.com/anyrdma/anyrdma/transport"
)

const (
	// backlog bounds the connections that are being set up or wait for Accept.
	backlog = 128
	// patience is how long a handshake may keep its place while others need one.
	patience = 2 * time.Second
)

// Listener accepts connections. It sets them up in the background, each on its
// own, so a slow client holds up no other. It is safe for concurrent use.
type Listener struct {
	impl *endpoint.Listener
	cfg  *Config
	mode wire.Code

	ctx     context.Context // its cause is what Accept returns once it ends
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	places  chan struct{}
	ready   chan *Conn

	mu         sync.Mutex
	handshakes []*handshake // oldest first
}

type handshake struct {
	began  time.Time
	cancel context.CancelFunc
}

// Listen listens at addr, which is host:port as in package net. With no host
// it serves every allowed transport on every address; port 0 picks a port. ctx
// covers the call, not the listener.
func Listen(ctx context.Context, addr string, cfg *Config) (*Listener, error) {
	return listen(ctx, addr, cfg, wire.WantMessages)
}

func listen(ctx context.Context, addr string, cfg *Config, mode wire.Code) (*Listener, error) {
	cfg, err := cfg.settled()
	if err != nil {
		return nil, err
	}
	impl, err := transport.Listen(ctx, addr, cfg.options())
	if err != nil {
		return nil, err
	}
	l := &Listener{impl: impl, cfg: cfg, mode: mode, places: make(chan struct{}, backlog), ready: make(chan *Conn)}
	l.ctx, l.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	l.workers.Go(l.serve)
	return l, nil
}

// Accept waits for a connection. A client that fails or is turned away causes
// no error here; Config.Logger is told. So any error but ctx's is final.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Addr returns the [Addr] that the listener is bound to, with the port that was chosen.
func (l *Listener) Addr() net.Addr { return Addr{l.impl.Addr()} }

// Close stops listening, fails calls to Accept with [net.ErrClosed], and aborts
// the connections that Accept has not returned. The others live on. It waits
// for calls to Config.Admit. Closing again does nothing.
func (l *Listener) Close() error {
	l.stop(errListenerClosed)
	err := l.impl.Close()
	l.workers.Wait()
	return err
}

func (l *Listener) serve() {
	for {
		req, err := l.impl.Next(l.ctx)
		if err != nil {
			l.stop(err)
			return
		}
		if !l.takePlace() {
			req.Close()
			return
		}
		ctx, cancel := context.WithCancel(l.ctx)
		h := &handshake{began: time.Now(), cancel: cancel}
		l.mu.Lock()
		l.handshakes = append(l.handshakes, h)
		l.mu.Unlock()
		l.workers.Go(func() { l.admit(ctx, req, h) })
	}
}

// takePlace waits for room in the backlog, and makes some if stalled clients fill it.
func (l *Listener) takePlace() bool {
	for {
		select {
		case l.places <- struct{}{}:
			return true
		default:
		}
		select {
		case l.places <- struct{}{}:
			return true
		case <-time.After(l.evictOldest()):
		case <-l.ctx.Done():
			return false
		}
	}
}

// evictOldest cancels a handshake that has outlasted patience, and returns when to try again.
func (l *Listener) evictOldest() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.handshakes) > 0 {
		if left := patience - time.Since(l.handshakes[0].began); left > 0 {
			return left
		}
		l.handshakes[0].cancel()
		l.handshakes = slices.Delete(l.handshakes, 0, 1)
	}
	return patience
}

func (l *Listener) admit(ctx context.Context, req *endpoint.Request, h *handshake) {
	defer func() { <-l.places }()
	c, err := accept(ctx, req, l.cfg, l.mode)
	h.cancel()
	l.mu.Lock()
	l.handshakes = slices.DeleteFunc(l.handshakes, func(other *handshake) bool { return other == h })
	l.mu.Unlock()
	if err != nil {
		logRoute(l.cfg.Logger, slog.LevelWarn, "connection not accepted", req.Route(), slog.Any("error", err))
		return
	}
	select {
	case l.ready <- c:
	case <-l.ctx.Done():
		c.Abort()
	}
}
