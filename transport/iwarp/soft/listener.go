package soft

import (
	"container/list"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

// acceptPause spaces the attempts to accept while the process is out of descriptors.
const acceptPause = 20 * time.Millisecond

// Listen implements [endpoint.Backend].
func (b *Backend) Listen(ctx context.Context, local netip.AddrPort, opts endpoint.BackendOptions) (endpoint.BackendListener, error) {
	if err := b.cfg.check(); err != nil {
		return nil, err
	}
	listen, network := b.cfg.Listen, "tcp"
	if listen == nil {
		config := net.ListenConfig{Control: socketOptions(b.cfg.Interface, opts.TrafficClass)}
		config.SetMultipathTCP(false)
		listen = config.Listen
	}
	if local.Addr().Unmap().Is4() {
		network = "tcp4"
	}
	inner, err := listen(ctx, network, local.String())
	if err != nil {
		return nil, setupError("listen", local, err)
	}
	l := &listener{
		cfg: &b.cfg, inner: inner,
		addr:  netip.AddrPortFrom(local.Addr(), addrPort(inner.Addr()).Port()),
		slots: make(chan struct{}, b.cfg.Backlog), ready: make(chan *request),
	}
	if hasTrafficClass {
		l.trafficClass = opts.TrafficClass
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.closed, l.stop = life.Done(), stop
	l.running.Go(func() { l.accept(life) })
	return l, nil
}

// listener runs each handshake on a goroutine of its own, so that a slow peer holds up no other.
type listener struct {
	cfg          *Config
	inner        net.Listener
	addr         netip.AddrPort
	trafficClass uint8

	slots   chan struct{} // one for each connection that Next has not returned
	ready   chan *request
	closed  <-chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// silent holds a context.CancelFunc for each peer that has yet to send its request, oldest first.
	silent list.List
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next(ctx context.Context) (endpoint.BackendRequest, error) {
	select {
	case r := <-l.ready:
		return r, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-l.closed:
		return nil, &endpoint.Error{
			Op: "accept", Transport: endpoint.SoftIWARP, Addr: l.addr,
			Cause: endpoint.CauseAborted, Origin: endpoint.OriginLocal, Err: net.ErrClosed,
		}
	}
}

func (l *listener) Close() error {
	l.stop()
	err := l.inner.Close()
	l.running.Wait()
	return err
}

func (l *listener) accept(life context.Context) {
	defer l.stop()
	for life.Err() == nil {
		stream, err := l.inner.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			select {
			case <-time.After(acceptPause):
			case <-l.closed:
			}
		default:
			l.takeSlot()
			ctx, cancel := context.WithCancel(life)
			l.mu.Lock()
			place := l.silent.PushBack(cancel)
			l.mu.Unlock()
			l.running.Go(func() {
				defer cancel()
				l.greet(ctx, stream, place)
			})
		}
	}
}

// takeSlot makes room by dropping the peer that has been silent longest. If all have spoken it
// waits, which leaves further peers in the kernel's backlog.
func (l *listener) takeSlot() {
	select {
	case l.slots <- struct{}{}:
		return
	default:
	}
	l.mu.Lock()
	if oldest := l.silent.Front(); oldest != nil {
		l.silent.Remove(oldest).(context.CancelFunc)()
	}
	l.mu.Unlock()
	l.slots <- struct{}{}
}

func (l *listener) greet(ctx context.Context, stream net.Conn, place *list.Element) {
	defer func() { <-l.slots }()
	r, err := readRequest(ctx, l.cfg, stream)
	l.mu.Lock()
	l.silent.Remove(place)
	l.mu.Unlock()
	if err != nil {
		return
	}
	r.route.TrafficClass = l.trafficClass
	select {
	case l.ready <- r:
	case <-l.closed:
		_ = r.Close()
	}
}
