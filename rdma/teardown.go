package rdma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

// disconnectTimeout bounds a courtesy: by then the peer is known to have everything.
const disconnectTimeout = time.Second

// lifecycle is how far a connection is from being gone. Once it has a cause,
// nothing more is posted, and the driver tears it down.
type lifecycle struct {
	closing  bool // by the application
	graceful bool // Shutdown succeeded
	gaveUp   bool // Shutdown ran out of time
	cause    error
	ended    bool // the device touches no memory, and all that arrived is in the inbox
	done     chan struct{}
	leak     error
}

// end records the first cause.
func (c *Conn) end(cause error) {
	if c.cause == nil {
		c.cause = cause
		c.notify()
		c.kick()
	}
}

// lose is end for an error of the transport, which must never pass for a clean close.
func (c *Conn) lose(err error) {
	if c.cause != nil {
		return
	}
	lost := failure("", c.route, endpoint.CauseOperationFailed, err)
	if known, ok := errors.AsType[*endpoint.Error](err); ok {
		*lost = *known
	}
	if errors.Is(lost, io.EOF) || lost.Cause == endpoint.CauseDisconnected && lost.Err == nil {
		lost.Err = io.ErrUnexpectedEOF
	}
	c.end(lost)
}

// awaitEnd waits for the teardown of a connection that has a cause.
func (c *Conn) awaitEnd() {
	if !c.ended {
		c.mu.Unlock()
		<-c.done
		c.mu.Lock()
	}
}

// awaitMemory waits until a failing call has its memory back. What is posted
// cannot be withdrawn, so after the grace period it ends the connection.
func (c *Conn) awaitMemory(returned func() bool) {
	if returned() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.CancelGrace)
	defer cancel()
	for !returned() && !c.ended {
		if c.wait(ctx) != nil {
			c.end(failure("", c.route, endpoint.CauseTimedOut,
				fmt.Errorf("a cancelled transfer did not stop within Config.CancelGrace (%v)", c.cfg.CancelGrace)))
			c.awaitEnd()
		}
	}
}

// tearDown is the driver's last act. It releases the lock.
func (c *Conn) tearDown() {
	for c.poller != nobody || c.batch.posting {
		c.followers.park(context.Background(), &c.mu)
	}
	c.closeEndpoint()
	for _, timer := range []*time.Timer{c.standby, c.probe.keepAlive, c.bulk.sweeper} {
		if timer != nil {
			timer.Stop()
		}
	}
	for len(c.regions) > 0 {
		c.noteLeak(c.regions[0].release())
	}
	c.giveBack(&c.bulk.out)
	c.giveBack(&c.bulk.pieces)
	c.noteLeak(c.dev.close())
	c.ended, c.dormant = true, false
	c.followers.wakeAll()
	close(c.done)
	c.releaseMemory()
	clean, cause, leak := c.graceful || c.in.finished && c.out.peerStopped, c.cause, c.leak
	c.mu.Unlock()

	if clean || errors.Is(cause, endpoint.CauseAborted) {
		c.log(slog.LevelDebug, "connection closed")
	} else {
		c.log(slog.LevelWarn, "connection broke", slog.Any("error", cause))
	}
	if leak != nil {
		c.log(slog.LevelWarn, "connection not wholly freed", slog.Any("error", leak))
	}
}

// closeEndpoint stops the device, and takes in what it had received.
func (c *Conn) closeEndpoint() {
	graceful := c.graceful
	c.mu.Unlock()
	if graceful {
		ctx, cancel := context.WithTimeout(context.Background(), disconnectTimeout)
		_ = c.dev.endpoint.Disconnect(ctx) // the peer may be disconnecting too
		cancel()
	}
	err := c.dev.endpoint.Close()
	c.mu.Lock()
	c.noteLeak(err)
	for {
		n, _ := c.dev.queue.Poll(c.completions[:]) // a queue that fails has nothing more to give
		if n == 0 {
			return
		}
		c.complete(c.completions[:n])
	}
}

// releaseMemory frees the buffers of a connection that has ended, once Recv has no use for them.
func (c *Conn) releaseMemory() {
	if c.recvError() != nil || c.in.isEmpty() {
		c.undoDiversion()
		c.in.consumed = c.in.arrived
		clear(c.in.frames)
		clear(c.out.frames[:])
		c.noteLeak(c.dev.unmap())
	}
}

// noteLeak keeps a failure to free something for the log, since no caller can act on it.
func (c *Conn) noteLeak(err error) {
	if c.leak == nil {
		c.leak = err
	}
}

func (c *Conn) log(level slog.Level, msg string, attrs ...slog.Attr) {
	logRoute(c.cfg.Logger, level, msg, c.route, attrs...)
}

func logRoute(logger *slog.Logger, level slog.Level, msg string, route endpoint.Route, attrs ...slog.Attr) {
	if ctx := context.Background(); logger.Enabled(ctx, level) {
		logger.LogAttrs(ctx, level, msg, append([]slog.Attr{
			slog.String("transport", route.Transport.String()),
			slog.String("local", route.Local.String()), slog.String("remote", route.Remote.String()),
		}, attrs...)...)
	}
}
