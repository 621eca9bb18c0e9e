package rpcrdma

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
)

// goodbyeTime bounds Close's wait for an orderly disconnect.
const goodbyeTime = time.Second

// Client is a connection to a server. It is safe for concurrent use, and has
// as many calls in flight as the server grants credits.
type Client struct {
	cfg     ClientConfig
	link    *link
	route   endpoint.Route
	inline  thresholds
	lastXID atomic.Uint32

	credits, pinned *budget
	idle            chan *slot

	mu      sync.Mutex
	pending map[uint32]chan answer // nil once the connection has ended
	calls   sync.WaitGroup         // those that may hold regions

	freed   chan struct{}
	freeErr error
}

// answer is a reply as it arrived, or the end of the connection.
type answer struct {
	header  header
	payload []byte
	err     error
}

// Dial connects to the server at addr, a host:port. ctx covers only the connecting.
func Dial(ctx context.Context, addr string, config *ClientConfig) (*Client, error) {
	cfg, err := config.settled()
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg: cfg, pinned: newBudget(cfg.MaxPinned), idle: make(chan *slot, cfg.Credits),
		credits: newBudget(1), // until the first reply grants more
		pending: make(map[uint32]chan answer), freed: make(chan struct{}),
	}
	if err := transport.Dial(ctx, addr, cfg.Transport, c.connect); err != nil {
		return nil, err
	}
	// A random start keeps a server's reply cache from mistaking this client for an earlier one.
	c.lastXID.Store(rand.Uint32())
	for i := range c.link.slots {
		c.idle <- &c.link.slots[i]
	}
	go c.run()
	return c, nil
}

func (c *Client) connect(ctx context.Context, target *endpoint.Target) error {
	l, err := newLink(context.Background(), target, c.cfg.Credits, c.cfg.InlineSize)
	if err != nil {
		return err
	}
	err = l.endpoint.Connect(ctx, endpoint.Params{
		PrivateData:   privateData(c.cfg.InlineSize),
		OutboundReads: endpoint.None, // only the server Reads
	})
	if err != nil {
		l.Close()
		return err
	}
	c.link, c.route = l, l.endpoint.Route()
	c.inline = negotiate(c.cfg.InlineSize, l.endpoint.Terms().PrivateData)
	return nil
}

func (c *Client) run() {
	err := c.link.run(c.receive)
	c.mu.Lock()
	for _, waiter := range c.pending {
		waiter <- answer{err: err}
		c.credits.release(1)
	}
	c.pending = nil
	c.mu.Unlock()
	c.calls.Wait()
	c.freeErr = c.link.Close()
	close(c.freed)
}

func (c *Client) receive(s *slot, message []byte) {
	h, payload, err := parseHeader(message)
	if err != nil {
		c.link.abandon(malformedReply(err))
		return
	}
	payload = bytes.Clone(payload)
	// The receive goes back before the credit does, so that every reply finds one.
	s.recycle()
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiter, ok := c.pending[h.xid]; ok {
		delete(c.pending, h.xid)
		waiter <- answer{header: h, payload: payload}
		c.credits.resize(int(min(h.credits, uint32(c.cfg.Credits))))
		c.credits.release(1)
	}
}

func malformedReply(err error) error {
	return fmt.Errorf("%w in the server's reply: %w", endpoint.CauseProtocolError, err)
}

// Call makes one call and waits for its reply. A refusal by the server is an
// *[Error]. Once the connection has ended, the error matches net.ErrClosed, and
// calls that were in flight may or may not have run.
//
// The memory of call is lent to the server until Call returns, and no longer.
// So if ctx ends while the call has chunks open, Call waits
// ClientConfig.CancelGrace for the reply and then ends the connection, which
// fails the other calls too. A call without chunks is simply given up. A reply
// counts as the server's word that its Reads are done: some devices finish
// serving one that has begun, even though the chunk has closed.
func (c *Client) Call(ctx context.Context, call *Call) (Reply, error) {
	x, err := newExchange(call, c.lastXID.Add(1), c.inline)
	if err != nil {
		return Reply{}, err
	}
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	}
	if err := c.enter(); err != nil {
		return Reply{}, err
	}
	defer c.calls.Done()
	got, err := c.roundTrip(ctx, x)
	if err != nil {
		return Reply{}, err
	}
	reply, err := x.decode(&got.header, got.payload)
	if _, refused := errors.AsType[*Error](err); err != nil && !refused {
		// Such a server cannot be trusted to have finished with the chunks.
		c.link.abandon(malformedReply(err))
		<-c.link.quiet
		return Reply{}, malformedReply(err)
	}
	return reply, err
}

func (c *Client) enter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	c.calls.Add(1)
	return nil
}

// roundTrip has the chunks open for as long as it runs.
func (c *Client) roundTrip(ctx context.Context, x *exchange) (answer, error) {
	cost := x.pinCost(&c.route)
	if err := c.pinned.acquire(ctx, cost); err != nil {
		return answer{}, err
	}
	defer c.pinned.release(cost)
	if err := c.credits.acquire(ctx, 1); err != nil {
		return answer{}, err
	}
	defer x.closeChunks()
	waiter, err := c.send(ctx, x)
	if err != nil {
		c.credits.release(1)
		return answer{}, err
	}
	select {
	case got := <-waiter:
		return got, got.err
	case <-ctx.Done():
	}
	// The call stays pending, since its credit is the server's until it replies.
	if len(x.regions) > 0 {
		c.reclaim(waiter)
	}
	return answer{}, ctx.Err()
}

func (c *Client) send(ctx context.Context, x *exchange) (<-chan answer, error) {
	s := <-c.idle // There is one for every credit.
	defer func() { c.idle <- s }()
	if err := s.settle(ctx); err != nil {
		return nil, err
	}
	if err := x.openChunks(c.link.domain); err != nil {
		return nil, err
	}
	waiter := make(chan answer, 1)
	c.mu.Lock()
	if c.pending == nil {
		c.mu.Unlock()
		return nil, c.Err()
	}
	c.pending[x.header.xid] = waiter
	c.mu.Unlock()
	x.header.credits = uint32(c.cfg.Credits)
	s.send(x.append(s.out))
	return waiter, nil
}

var errCanceledChunks = errors.New("a call was cancelled while the server could reach its buffers")

// reclaim returns once the server can no longer touch a cancelled call's
// memory. Deregistering is not enough: it may not stop a Read that has begun.
func (c *Client) reclaim(waiter <-chan answer) {
	select {
	case <-waiter:
	case <-time.After(c.cfg.CancelGrace):
		c.link.abandon(errCanceledChunks)
		<-c.link.quiet
	}
}

// Route describes the way to the server.
func (c *Client) Route() endpoint.Route { return c.route }

// Err returns nil until the connection ends, and from then on the cause.
func (c *Client) Err() error { return context.Cause(c.link.ctx) }

// Close ends the connection, fails the calls in flight and frees everything.
// Closing again does nothing.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTime)
	defer cancel()
	_ = c.link.endpoint.Disconnect(ctx) // However it goes, the connection ends.
	<-c.freed
	return c.freeErr
}
