package verbs_test

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience   = 40 * time.Second
	memorySize = 16 << 10
	allAccess  = endpoint.AccessRecv | endpoint.AccessReadSink | endpoint.AccessRemoteRead | endpoint.AccessRemoteWrite
)

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	tb.Cleanup(cancel)
	return ctx
}

// side is an endpoint with objects of its own.
type side struct {
	*endpoint.Endpoint
	domain *endpoint.Domain
	queue  *endpoint.CompletionQueue
	memory *endpoint.Region
}

// openSide cleans up after itself if it fails.
func openSide(from endpoint.Pending, cfg endpoint.Config) (s *side, err error) {
	defer from.Close()
	s = new(side)
	if s.domain, err = from.Adapter().NewDomain(); err == nil {
		s.queue, err = from.Adapter().NewCompletionQueue(endpoint.QueueConfig{Size: max(128, cfg.SendDepth+cfg.RecvDepth)})
	}
	if err == nil {
		s.memory, err = s.domain.Register(make([]byte, memorySize), allAccess)
	}
	if err == nil {
		cfg.Domain, cfg.Queue = s.domain, s.queue
		s.Endpoint, err = from.NewEndpoint(cfg)
	}
	if err != nil {
		s.close()
	}
	return s, err
}

func (s *side) close() {
	if s.Endpoint != nil {
		_ = s.Close()
	}
	if s.memory != nil {
		_ = s.memory.Close()
	}
	if s.queue != nil {
		_ = s.queue.Close()
	}
	if s.domain != nil {
		_ = s.domain.Close()
	}
}

func newSide(tb testing.TB, from endpoint.Pending, cfg endpoint.Config) *side {
	tb.Helper()
	s, err := openSide(from, cfg)
	require.NoError(tb, err)
	tb.Cleanup(s.close)
	return s
}

func listen(tb testing.TB, backend endpoint.Backend, addr netip.Addr) *endpoint.Listener {
	tb.Helper()
	impl, err := backend.Listen(patient(tb), netip.AddrPortFrom(addr, 0), endpoint.BackendOptions{})
	require.NoError(tb, err)
	l := endpoint.NewListener(impl)
	tb.Cleanup(func() { _ = l.Close() })
	return l
}

func resolve(tb testing.TB, backend endpoint.Backend, addr netip.AddrPort) *endpoint.Target {
	tb.Helper()
	impl, err := backend.Resolve(patient(tb), addr, endpoint.BackendOptions{})
	require.NoError(tb, err)
	target := endpoint.NewTarget(impl)
	tb.Cleanup(func() { _ = target.Close() })
	return target
}

// join connects a, through l, to a new side.
func join(tb testing.TB, a *side, l *endpoint.Listener, cfg endpoint.Config, params endpoint.Params) *side {
	tb.Helper()
	ctx, connected := patient(tb), make(chan error, 1)
	go func() { connected <- a.Connect(ctx, params) }()
	request, err := l.Next(ctx)
	require.NoError(tb, err, "the connecting side says: %v", a.Err())
	b := newSide(tb, request, cfg)
	require.NoError(tb, b.Accept(ctx, endpoint.Params{}))
	require.NoError(tb, <-connected)
	return b
}

func dial(tb testing.TB, backend endpoint.Backend, l *endpoint.Listener, addr netip.Addr, cfg endpoint.Config) (a, b *side) {
	tb.Helper()
	a = newSide(tb, resolve(tb, backend, netip.AddrPortFrom(addr, l.Addr().Port())), cfg)
	return a, join(tb, a, l, cfg, endpoint.Params{})
}

func connect(tb testing.TB, backend endpoint.Backend, addr netip.Addr, cfg endpoint.Config) (a, b *side) {
	tb.Helper()
	return dial(tb, backend, listen(tb, backend, addr), addr, cfg)
}

func (s *side) send(tb testing.TB, ops ...endpoint.Op) {
	tb.Helper()
	_, err := s.PostSend(ops)
	require.NoError(tb, err)
}

func (s *side) receive(tb testing.TB, recvs ...endpoint.Recv) {
	tb.Helper()
	_, err := s.PostRecv(recvs)
	require.NoError(tb, err)
}

func (s *side) await(tb testing.TB, n int) []endpoint.Completion {
	tb.Helper()
	ctx, out := patient(tb), make([]endpoint.Completion, n)
	for got := 0; got < n; {
		more, err := s.queue.Wait(ctx, out[got:])
		require.NoError(tb, err, "after %d of %d completions", got, n)
		got += more
	}
	return out
}

// expect awaits completions with one status and the given ids.
func (s *side) expect(tb testing.TB, status endpoint.Status, ids ...uint64) {
	tb.Helper()
	for i, c := range s.await(tb, len(ids)) {
		require.Equal(tb, ids[i], c.ID)
		require.Equal(tb, status, c.Status, "operation %d: %v", c.ID, c.Err())
	}
}

func (s *side) awaitEnd(tb testing.TB) error {
	tb.Helper()
	select {
	case <-s.Done():
	case <-patient(tb).Done():
		tb.Fatal("the connection did not end")
	}
	return s.Err()
}

// greet proves that a connection carries data.
func greet(tb testing.TB, a, b *side) {
	tb.Helper()
	copy(a.memory.Bytes(), "hello")
	b.receive(tb, endpoint.Recv{ID: 1, Local: b.memory.Segment(0, 5)})
	a.send(tb, endpoint.Op{ID: 2, Local: a.memory.Segment(0, 5)})
	b.expect(tb, endpoint.StatusOK, 1)
	a.expect(tb, endpoint.StatusOK, 2)
	require.Equal(tb, "hello", string(b.memory.Bytes()[:5]))
}
