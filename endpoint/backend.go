package endpoint

import (
	"context"
	"net/netip"
)

// Backend is the contract of a transport. Programs pass one around but do not
// call it; package endpointtest checks one. The Backend interfaces never gain
// methods: they grow through optional interfaces.
//
// This package checks arguments, capabilities, limits, states and the order of
// closing before it calls a backend, and calls each Close once. The backend
// keeps the package's promises. All its methods must be safe for concurrent
// use, and must fail without harm if they lose a race with Close. Failures to
// reach a peer are of type *[Error].
type Backend interface {
	// Resolve finds the route to remote, without contacting the listener.
	Resolve(ctx context.Context, remote netip.AddrPort, opts BackendOptions) (BackendTarget, error)
	// Listen binds local. Port 0 picks a port. 0.0.0.0 stands for every IPv4
	// address, and :: for every address of both families.
	Listen(ctx context.Context, local netip.AddrPort, opts BackendOptions) (BackendListener, error)
}

// BackendOptions are the settings that must be known before a route exists.
type BackendOptions struct {
	// Source is the local address for Resolve. If zero, the route decides.
	Source netip.Addr
	// TrafficClass is ignored by a transport that has none.
	TrafficClass uint8
}

// BackendListener is the backend's side of a [Listener].
type BackendListener interface {
	// Next returns a request whose handshake is complete, so that a slow peer
	// holds up no other. After Close its error matches net.ErrClosed.
	Next(ctx context.Context) (BackendRequest, error)
	Addr() netip.AddrPort
	// Close rejects the requests that Next has not returned, and no others.
	Close() error
}

// BackendTarget is the backend's side of a [Target]. It ends with either Close
// or a successful NewEndpoint.
type BackendTarget interface {
	Route() Route
	// Adapter returns the same comparable value for the same device.
	Adapter() BackendAdapter
	// NewEndpoint gets cfg with every default filled in but MaxInline.
	NewEndpoint(cfg Config, reporter BackendReporter) (BackendEndpoint, error)
	Close() error
}

// BackendRequest is the backend's side of a [Request]. It may also end with
// Reject. Close, and closing its endpoint unconnected, reject it with no data.
type BackendRequest interface {
	BackendTarget
	Offer() Terms
	Reject(privateData []byte) error
}

// BackendAdapter is the backend's side of an [Adapter].
type BackendAdapter interface {
	NewDomain() (BackendDomain, error)
	NewCompletionQueue(size int) (BackendQueue, error)
}

// BackendDomain is the backend's side of a [Domain].
type BackendDomain interface {
	// Register keeps buf alive and in place until the region closes, and adds
	// whatever native rights the purposes in access need.
	Register(buf []byte, access Access) (BackendMemory, error)
	// NewWindow returns an unbound window. Posting OpBind changes its Handle
	// before PostSend returns.
	NewWindow() (BackendMemory, error)
	NewSharedRecvQueue(cfg SharedRecvConfig) (BackendRecvQueue, error)
	Close() error
}

// BackendMemory is the backend's side of a [Region] or a [Window].
type BackendMemory interface {
	Handle() RemoteHandle
	Close() error
}

// BackendQueue is the backend's side of a [CompletionQueue]. It keeps the
// completions of closed endpoints until they are polled, beyond its size if need be.
type BackendQueue interface {
	// Poll sets every field of up to len(out) completions, without blocking.
	// out is never empty.
	Poll(out []Completion) (int, error)
	// Wait is Poll, but parks the goroutine while there is nothing. It does not
	// spin, has one caller at a time, and may return 0 for no reason.
	Wait(out []Completion) (int, error)
	// Wake makes the Wait in progress return, or else the next one.
	Wake()
	// Close also wakes Wait.
	Close() error
}

// BackendRecvQueue is the backend's side of a [SharedRecvQueue].
type BackendRecvQueue interface {
	// PostRecv takes a prefix of recvs without blocking, and returns an error
	// if that is not all: ErrQueueFull when the configured depth is reached. A
	// slot is free once its completion has been polled.
	PostRecv(recvs []Recv) (int, error)
	// Close stops all access to posted memory, and queues a completion for
	// everything outstanding, before it returns.
	Close() error
}

// BackendEndpoint is the backend's side of an [Endpoint].
type BackendEndpoint interface {
	BackendRecvQueue
	// PostSend is like PostRecv. Once the connection has ended, both either
	// flush what they take, or report the end and then fail.
	PostSend(ops []Op) (int, error)
	// Establish connects an endpoint made from a target, or accepts one made
	// from a request. params has its Read credits filled in, and there zero
	// means none; Retries is zero for the backend's default. It returns soon
	// after ctx ends or Abort is called. On failure it need not report the end:
	// its error is recorded, and Abort follows.
	Establish(ctx context.Context, params Params) (Terms, error)
	// Disconnect lets the send queue finish, whether or not anyone polls, then
	// tells the peer and reports the end. It gives up when ctx ends.
	Disconnect(ctx context.Context) error
	// Abort tells the peer if it can and flushes both queues, without waiting
	// for the peer. It may be called in any state, more than once. It precedes Close.
	Abort()
	Route() Route
	// MaxInline returns the inline size that the device granted.
	MaxInline() int
}

// BackendReporter carries a backend's news up to its Endpoint. Its methods are
// safe for concurrent use, do not block and never call the backend, so they
// may be called under the backend's locks.
type BackendReporter struct{ endpoint *Endpoint }

// Endpoint returns the value for Completion.Endpoint.
func (r BackendReporter) Endpoint() *Endpoint { return r.endpoint }

// End records why the connection ended; only the first report counts. It must
// come before any failed completion can be polled. The backend then flushes
// both queues and disconnects by itself. Transport and Addr are filled in.
func (r BackendReporter) End(cause Error) { r.endpoint.end(cause) }

// Event passes on an asynchronous event. It does not end the connection.
func (r BackendReporter) Event(kind EventKind, native Native) {
	e := r.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if state := e.State(); state != StateEnded {
		e.events.post(Event{Kind: kind, State: state, Native: native})
	}
}
