package endpoint_test

import (
	"context"
	"net/netip"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

var modest = endpoint.Capabilities{
	MaxConnectData: 8, MaxAcceptData: 16, MaxRejectData: 4, MaxMessage: 100, MaxDepth: 100, MaxCompletions: 300,
	MaxSegments: 3, MaxReadSegments: 2, MaxInline: 32, MaxInboundReads: 4, MaxOutboundReads: 32,
}

func withEverything() endpoint.Capabilities {
	caps := modest
	caps.ImmediateData, caps.Atomics, caps.Windows, caps.SendInvalidate, caps.SharedRecv, caps.ReceiverRetry = true, true, true, true, true, true
	return caps
}

// stub is a backend with no peer, which shows what package endpoint does by
// itself. One value plays the request, adapter, domain, memory and endpoint.
type stub struct {
	caps endpoint.Capabilities
	// fail is what every call that makes something returns.
	fail error
	// block is what Establish and Disconnect do, if it is set.
	block func(context.Context) error

	mu             sync.Mutex
	reporter       endpoint.BackendReporter
	params         endpoint.Params
	posted, closes int
	room           int
}

func (s *stub) Route() endpoint.Route {
	return endpoint.Route{Transport: "stub", Remote: netip.MustParseAddrPort("192.0.2.1:7"), Capabilities: s.caps}
}

func (s *stub) Adapter() endpoint.BackendAdapter           { return s }
func (s *stub) Offer() endpoint.Terms                      { return endpoint.Terms{PrivateData: []byte("hi")} }
func (s *stub) Reject([]byte) error                        { return nil }
func (s *stub) NewDomain() (endpoint.BackendDomain, error) { return s, s.fail }
func (s *stub) NewWindow() (endpoint.BackendMemory, error) { return s, s.fail }
func (s *stub) Handle() endpoint.RemoteHandle              { return endpoint.RemoteHandle{Key: 7} }
func (s *stub) Abort()                                     {}
func (s *stub) MaxInline() int                             { return 24 }

func (s *stub) Register([]byte, endpoint.Access) (endpoint.BackendMemory, error) { return s, s.fail }

func (s *stub) NewSharedRecvQueue(endpoint.SharedRecvConfig) (endpoint.BackendRecvQueue, error) {
	return s, s.fail
}

func (s *stub) NewCompletionQueue(int) (endpoint.BackendQueue, error) {
	return &stubQueue{ready: make(chan endpoint.Completion, 8), wake: make(chan struct{}, 1), parked: make(chan struct{}, 1)}, s.fail
}

func (s *stub) NewEndpoint(_ endpoint.Config, reporter endpoint.BackendReporter) (endpoint.BackendEndpoint, error) {
	s.reporter = reporter
	return s, s.fail
}

func (s *stub) Establish(ctx context.Context, params endpoint.Params) (endpoint.Terms, error) {
	s.params = params
	return endpoint.Terms{InboundReads: params.InboundReads, OutboundReads: params.OutboundReads}, s.Disconnect(ctx)
}

func (s *stub) Disconnect(ctx context.Context) error {
	if s.block == nil {
		return nil
	}
	return s.block(ctx)
}

func (s *stub) PostSend(ops []endpoint.Op) (int, error)     { return s.post(len(ops)) }
func (s *stub) PostRecv(recvs []endpoint.Recv) (int, error) { return s.post(len(recvs)) }

func (s *stub) post(count int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.room > 0 && count > s.room {
		return s.room, endpoint.ErrQueueFull
	}
	s.posted += count
	return count, nil
}

func (s *stub) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closes++
	return nil
}

type stubQueue struct {
	ready        chan endpoint.Completion
	wake, parked chan struct{}
	// onPark arrives as soon as the waiter parks.
	onPark *endpoint.Completion
}

func (q *stubQueue) Poll(out []endpoint.Completion) (int, error) {
	select {
	case out[0] = <-q.ready:
		return 1, nil
	default:
		return 0, nil
	}
}

func (q *stubQueue) Wait(out []endpoint.Completion) (int, error) {
	if q.onPark != nil {
		q.ready <- *q.onPark
	}
	signal(q.parked)
	select {
	case out[0] = <-q.ready:
		return 1, nil
	case <-q.wake:
		return 0, nil
	}
}

func (q *stubQueue) Wake()        { signal(q.wake) }
func (q *stubQueue) Close() error { q.Wake(); return nil }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// fixture is a Target on a stub, with a domain and a queue.
type fixture struct {
	*stub
	t      *testing.T
	target *endpoint.Target
	domain *endpoint.Domain
	queue  *endpoint.CompletionQueue
}

func newFixture(t *testing.T, caps endpoint.Capabilities) *fixture {
	f := &fixture{stub: &stub{caps: caps}, t: t}
	f.target = endpoint.NewTarget(f.stub)
	var err error
	f.domain, err = f.target.Adapter().NewDomain()
	require.NoError(t, err)
	f.queue, err = f.target.Adapter().NewCompletionQueue(endpoint.QueueConfig{})
	require.NoError(t, err)
	return f
}

func (f *fixture) config() endpoint.Config { return endpoint.Config{Domain: f.domain, Queue: f.queue} }

func (f *fixture) stubQueue() *stubQueue { return f.queue.Backend().(*stubQueue) }

func (f *fixture) idle(cfg endpoint.Config) *endpoint.Endpoint {
	e, err := endpoint.NewTarget(f.stub).NewEndpoint(cfg)
	require.NoError(f.t, err)
	return e
}

func (f *fixture) connected() *endpoint.Endpoint {
	e := f.idle(f.config())
	require.NoError(f.t, e.Connect(f.t.Context(), endpoint.Params{}))
	return e
}

func (f *fixture) region(size int, access endpoint.Access) *endpoint.Region {
	region, err := f.domain.Register(make([]byte, size), access)
	require.NoError(f.t, err)
	return region
}

func requireLimit(t *testing.T, err error, field string, value, limit int64) {
	t.Helper()
	var over *endpoint.LimitError
	require.ErrorAs(t, err, &over)
	require.Equal(t, endpoint.LimitError{Field: field, Value: value, Limit: limit}, *over)
	require.ErrorIs(t, err, endpoint.ErrInvalid)
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}
