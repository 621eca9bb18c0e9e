package soft

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"
)

// ending is what remains to be done after the end. It is fixed once conn.ended is set.
type ending struct {
	// terminate is sent if it has a fault.
	terminate wire.Terminate
	// linger keeps the stream open until the peer closes it, because closing a socket with
	// unread data resets it, which can destroy what was sent last.
	linger bool
	// unopened is a target or request that was never used.
	unopened opener
}

var disconnectedLocally = endpoint.Error{Cause: endpoint.CauseDisconnected, Origin: endpoint.OriginLocal}

// end records the first cause and leaves the rest to finish. The caller may hold rx.mu or tx.mu.
func (c *conn) end(cause endpoint.Error, how ending) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended.Load() {
		return
	}
	c.reporter.End(cause)
	how.unopened, c.opener = c.opener, nil
	c.ending = how
	c.ended.Store(true)
	close(c.done)
	if c.cancel != nil {
		c.cancel()
	}
	go c.finish()
}

// refuse ends the connection with a Terminate for a fault in segment, which may be nil.
func (c *conn) refuse(fault wire.Fault, segment []byte, detail error) {
	if c.tx.shut.Load() {
		// The peer sent this before it learned of our disconnect.
		c.end(disconnectedLocally, ending{linger: true})
		return
	}
	t := wire.Blame(fault, segment)
	cause := terminated(&t, endpoint.OriginLocal)
	cause.Err = detail
	c.end(cause, ending{terminate: t, linger: true})
}

// readFailed ends the connection at the end of its input. The caller holds rx.mu.
func (c *conn) readFailed(err error) {
	c.tx.mu.Lock()
	broken := c.tx.broken
	c.tx.mu.Unlock()
	switch {
	case c.tx.shut.Load():
		c.end(disconnectedLocally, ending{})
	case !errors.Is(err, io.EOF):
		c.end(lost(err), ending{})
	case broken != nil && !errors.Is(broken, syscall.EPIPE) && !errors.Is(broken, io.ErrClosedPipe):
		// A socket reports its error once, and the write got it.
		c.end(lost(broken), ending{})
	case c.rx.midMessage():
		c.end(lost(errTruncated), ending{})
	default:
		c.end(endpoint.Error{Cause: endpoint.CauseDisconnected, Origin: endpoint.OriginRemote}, ending{})
	}
}

// writeFailed leaves the end to the reader, since a Terminate that says why may be waiting there.
func (c *conn) writeFailed(err error) {
	c.tx.broken = err
	if !c.ended.Load() {
		time.AfterFunc(lingerTime, func() { c.end(lost(err), ending{}) })
	}
}

func (c *conn) Disconnect(ctx context.Context) error {
	idle := make(chan struct{})
	c.tx.mu.Lock()
	c.tx.idle = idle
	c.tx.shutIfIdle()
	c.tx.mu.Unlock()
	select {
	case <-idle:
	case <-c.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
	// The peer's own close shows that it has read everything, so that the process may exit.
	go func() {
		if !c.closeWrite() && c.socket == nil {
			c.end(disconnectedLocally, ending{})
		}
	}()
	select {
	case <-c.done:
	case <-time.After(lingerTime):
		c.end(disconnectedLocally, ending{})
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (c *conn) Abort() {
	c.end(endpoint.Error{Cause: endpoint.CauseAborted, Origin: endpoint.OriginLocal}, ending{})
	c.flush()
}

// Close waits for the descriptor to close, unless that takes the peer's help.
func (c *conn) Close() error {
	c.Abort()
	if c.stream == nil || c.socket != nil && !c.ending.linger {
		<-c.finished
	}
	return nil
}

// flush completes all that is outstanding. From then on nothing touches the caller's memory.
func (c *conn) flush() {
	c.rx.mu.Lock()
	defer c.rx.mu.Unlock()
	c.tx.mu.Lock()
	defer c.tx.mu.Unlock()
	if c.tx.flushed {
		return
	}
	c.flushSends()
	c.flushReceives()
	if c.socket != nil {
		c.setSource(false)
	}
}

func (c *conn) finish() {
	defer close(c.finished)
	c.flush()
	if c.ending.unopened != nil {
		_ = c.ending.unopened.Close()
	}
	if c.stream == nil {
		return
	}
	hangUp := func() { _ = c.stream.Close() }
	defer hangUp()
	if c.socket != nil && !c.ending.linger {
		return
	}
	defer time.AfterFunc(lingerTime, hangUp).Stop()
	c.tx.writer.Wait()
	if farewell := c.tx.farewell; len(farewell) > 0 && c.tx.broken == nil {
		c.tx.farewell = nil
		_, _ = c.stream.Write(farewell)
	}
	if c.ending.linger && c.closeWrite() {
		<-c.drained
	}
}

// drain discards what arrives after the end, until either side closes the stream.
func (c *conn) drain() {
	defer close(c.drained)
	for {
		_, err := io.Copy(io.Discard, struct{ io.Reader }{c.stream})
		if c.socket == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		runtime.Gosched() // That deadline is waking a waiter, which is about to clear it.
	}
}
