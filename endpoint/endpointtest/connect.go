package endpointtest

import (
	"context"
	"net/netip"

	"github.com/anyrdma/anyrdma/endpoint"
)

// peerGone lists what a side may conclude when its peer vanishes without a reason.
var peerGone = []error{endpoint.CauseDisconnected, endpoint.CauseConnectionLost}

func (c *check) tryListen(local netip.AddrPort) (*endpoint.Listener, error) {
	impl, err := c.cfg.Backend.Listen(c.ctx, local, endpoint.BackendOptions{})
	if err != nil {
		return nil, err
	}
	listener := endpoint.NewListener(impl)
	c.Cleanup(func() { listener.Close() })
	return listener, nil
}

func (c *check) listen() *endpoint.Listener {
	c.Helper()
	listener, err := c.tryListen(netip.AddrPortFrom(c.cfg.Listen, 0))
	c.ok(err, "listen")
	return listener
}

func (c *check) options() endpoint.BackendOptions {
	return endpoint.BackendOptions{Source: c.cfg.Source}
}

func (c *check) tryResolve(ctx context.Context, remote netip.AddrPort, opts endpoint.BackendOptions) (*endpoint.Target, error) {
	impl, err := c.cfg.Backend.Resolve(ctx, remote, opts)
	if err != nil {
		return nil, err
	}
	target := endpoint.NewTarget(impl)
	c.Cleanup(func() { target.Close() })
	return target, nil
}

func (c *check) resolve(remote netip.AddrPort) *endpoint.Target {
	c.Helper()
	target, err := c.tryResolve(c.ctx, remote, c.options())
	c.ok(err, "resolve")
	return target
}

func (c *check) next(listener *endpoint.Listener) *endpoint.Request {
	c.Helper()
	request, err := listener.Next(c.ctx)
	c.ok(err, "wait for a request")
	c.Cleanup(func() { request.Close() })
	return request
}

// side describes one end of a connection. A nil node means one of its own.
type side struct {
	node   *node
	cfg    endpoint.Config
	params endpoint.Params
}

func (c *check) dialer(target *endpoint.Target, s side) *end {
	c.Helper()
	if s.node == nil {
		s.node = c.newNode(target.Adapter())
	}
	return s.node.newEnd("dialer", target, s.cfg)
}

func (c *check) acceptor(request *endpoint.Request, s side) *end {
	c.Helper()
	if s.node == nil {
		s.node = c.newNode(request.Adapter())
	}
	return s.node.newEnd("acceptor", request, s.cfg)
}

// dial is a Connect in progress, whose request has reached the listener.
type dial struct {
	*end
	request *endpoint.Request
	result  func() error
}

func (c *check) dial(ctx context.Context, a *end, listener *endpoint.Listener, params endpoint.Params) *dial {
	c.Helper()
	awaited, cancel := context.WithCancel(c.ctx)
	defer cancel()
	d := &dial{end: a, result: c.start("Connect", func() error {
		defer cancel()
		return a.Connect(ctx, params)
	})}
	var err error
	d.request, err = listener.Next(awaited)
	c.require(err == nil, "wait for a request: %v (the dialer's error: %v)", err, a.Err())
	c.Cleanup(func() { d.request.Close() })
	return d
}

// knock dials with an endpoint of the default kind.
func (c *check) knock(ctx context.Context, listener *endpoint.Listener, params endpoint.Params) *dial {
	c.Helper()
	return c.dial(ctx, c.dialer(c.resolve(listener.Addr()), side{}), listener, params)
}

// accept completes the connection and returns the accepting end.
func (d *dial) accept(s side) *end {
	d.c.Helper()
	b := d.c.acceptor(d.request, s)
	d.c.ok(b.Accept(d.c.ctx, s.params), "accept")
	d.c.ok(d.result(), "connect")
	return b
}

func (c *check) connect(dialer, acceptor side) (a, b *end) {
	c.Helper()
	listener := c.listen()
	defer listener.Close()
	a = c.dialer(c.resolve(listener.Addr()), dialer)
	return a, c.dial(c.ctx, a, listener, dialer.params).accept(acceptor)
}

// pair connects with the defaults. Only the dialer, a, may send first.
func (c *check) pair() (a, b *end) {
	c.Helper()
	return c.connect(side{}, side{})
}

// deliver sends one message. to must have no receive outstanding.
func (c *check) deliver(from, to *end) {
	c.Helper()
	inbox, message := to.expect(1, 48), from.node.source(48, len(from.sends.posted))
	from.do(sendOp(message))
	equal(c, "the length received", to.received(1)[0].Length, 48)
	c.sameBytes("the message", inbox.Bytes, message.Bytes)
}

// alive requires the connection to work in both directions.
func (c *check) alive(a, b *end) {
	c.Helper()
	c.deliver(a, b)
	c.deliver(b, a)
}
