package rdma

import (
	"context"
	"fmt"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// CloseWrite ends the sending half without waiting: after the messages that
// Send has accepted, the peer's Recv returns [io.EOF]. A Send in progress
// fails. Recv, Read and Write still work.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.leave()
	if c.closing {
		return errClosed
	}
	if c.cause != nil && !c.out.peerStopped {
		return c.cause
	}
	c.out.closed = true
	c.notify()
	c.flush()
	return nil
}

// Close is Shutdown, bounded by Config.Linger.
func (c *Conn) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.Linger)
	defer cancel()
	return c.Shutdown(ctx)
}

// Shutdown delivers the messages that Send has accepted, tells the peer that
// no more follow, and frees the connection with its Regions. Messages that were
// not received are dropped, and calls in progress fail with [net.ErrClosed].
//
// It returns nil if the peer's library holds everything sent. If ctx ends
// first it aborts, so that both sides get an error. Either way the connection
// is closed, and a repeated call returns the same result.
func (c *Conn) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	defer c.leave()
	if !c.closing {
		c.closing, c.out.closed = true, true
		c.control.due |= wire.Stop
		c.notify()
	}
	if err := c.sayGoodbye(ctx); c.cause == nil {
		if c.graceful = err == nil; c.graceful {
			c.end(errClosed)
		} else {
			c.giveUp(err)
		}
	}
	c.awaitEnd()
	switch {
	case c.gaveUp:
		return c.cause
	case c.delivered(c.out.committed):
		return nil
	case c.out.peerStopped:
		return fmt.Errorf("messages were not delivered: %w", ErrPeerClosed)
	default:
		return fmt.Errorf("messages may not have been delivered: %w", c.cause)
	}
}

// sayGoodbye returns when the peer has all that it still wants, and the last notice.
func (c *Conn) sayGoodbye(ctx context.Context) error {
	for !c.control.finished || c.control.due&wire.Stop != 0 ||
		c.bulk.out.returned < c.out.committed.chunks && !c.out.peerStopped {
		if c.ended {
			return c.cause
		}
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return c.roundTrip(ctx)
}

func (c *Conn) giveUp(why error) {
	c.gaveUp = true
	c.end(failure("", c.route, contextCause(why), fmt.Errorf("closed before the peer had everything: %w", why)))
}

// Abort frees the connection and its Regions without waiting for the peer.
// Messages on their way may be lost, and the peer's Recv ends with an error
// that is not [io.EOF], unless CloseWrite had reached it. Calls in progress
// fail with [net.ErrClosed]. It may be called at any time, more than once.
func (c *Conn) Abort() {
	c.mu.Lock()
	defer c.leave()
	c.closing = true
	c.end(failure("", c.route, endpoint.CauseAborted, nil))
	c.awaitEnd()
}
