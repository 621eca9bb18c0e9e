package endpointtest

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

func endsOnceWithOneCause(c *check) {
	c.run("DialerDisconnects", func(c *check) {
		a, b := c.pair()
		c.disconnects(a, b)
	})
	c.run("AcceptorDisconnects", func(c *check) {
		a, b := c.pair()
		c.disconnects(b, a)
	})
	c.run("BothDisconnect", bothDisconnect)
	c.run("Abort", abortIsNotAFault)
	c.run("FirstCauseStays", firstCauseStays)
	c.run("DeadLink", deadLink)
}

// disconnects requires both sides to flush and to agree on who left, although the other side does nothing.
func (c *check) disconnects(leaver, other *end) {
	leaver.expect(3, 8)
	other.expect(3, 8)
	c.ok(leaver.Disconnect(c.ctx), "disconnect")
	equal(c, "the leaver's origin", leaver.cause(endpoint.CauseDisconnected).Origin, endpoint.OriginLocal)
	equal(c, "the other side's origin", other.cause(endpoint.CauseDisconnected).Origin, endpoint.OriginRemote)
	leaver.flushed()
	other.flushed()
	c.ok(other.Disconnect(c.ctx), "disconnect after the peer")
}

func bothDisconnect(c *check) {
	for range 5 {
		a, b := c.pair()
		first := c.start("Disconnect", func() error { return a.Disconnect(c.ctx) })
		c.ok(b.Disconnect(c.ctx), "the acceptor's disconnect")
		c.ok(first(), "the dialer's disconnect")
	}
}

func abortIsNotAFault(c *check) {
	a, b := c.pair()
	c.alive(a, b)
	a.Abort()
	equal(c, "the origin of an abort", a.cause(endpoint.CauseAborted).Origin, endpoint.OriginLocal)
	equal(c, "the peer's origin", b.cause(peerGone...).Origin, endpoint.OriginRemote, endpoint.OriginUnknown)
}

func firstCauseStays(c *check) {
	a, b := c.pair()
	a.post(sendOp(a.node.source(8, 1)))
	for _, e := range []*end{a, b} {
		first := *e.cause()
		e.Abort()
		c.ok(e.Close(), "close")
		last := e.cause()
		c.require(last.Cause == first.Cause && last.Origin == first.Origin && last.Native == first.Native,
			"the %s's end changed from %q to %q", e.name, &first, last)
	}
}

func deadLink(c *check) {
	c.need(c.caps.DeliveryAck, "Capabilities.DeliveryAck")
	c.need(c.cfg.Faults.DropLink != nil, "Faults.DropLink")
	impatient := side{params: endpoint.Params{Retries: 1, AckTimeout: 10 * time.Millisecond}}
	a, b := c.connect(impatient, impatient)
	b.expect(2, 8)
	message := sendOp(a.node.source(8, 1))
	c.inject(c.cfg.Faults.DropLink)
	a.post(message, message)
	a.all(a.take(&a.sends, 1), endpoint.StatusTimedOut)
	a.all(a.take(&a.sends, 1), endpoint.StatusFlushed)
	cause := a.cause(endpoint.CauseConnectionLost, endpoint.CauseTimedOut)
	c.require(cause.Retryable(), "a dead link is not retryable: %v", cause)
}

func errorsAreNeutral(c *check) {
	c.run("Refusal", refusalIsNeutral)
	c.run("Fault", faultIsNeutral)
	c.run("Deadline", deadlineIsNeutral)
}

// native requires a neutral cause, with the transport's own code beside it.
func (c *check) native(err *endpoint.Error) {
	c.Helper()
	c.require(err.Cause != endpoint.CauseUnknown && !strings.Contains(err.Cause.String(), "("), "%q has no neutral cause", err)
	c.require(err.Native.Space != "", "%q has lost the native code", err)
}

func refusalIsNeutral(c *check) {
	err := c.typed(c.dialNobody(), "connect to a closed port")
	c.native(err)
	c.require(err.Retryable() && !errors.Is(err, net.ErrClosed), "%q should be retryable, and not net.ErrClosed", err)
}

func faultIsNeutral(c *check) {
	a, b := c.pair()
	b.expect(2, 8)
	a.post(sendOp(a.node.source(64, 1)))
	done := append(b.rest(&b.recvs), a.rest(&a.sends)...)
	for _, completion := range done {
		status := completion.Status
		c.require(status != endpoint.StatusUnknown && !strings.Contains(status.String(), "("), "no neutral status in %+v", completion)
	}
	fault := b.cause()
	c.native(fault)
	c.is(done[0].Err(), "the failed receive's error", fault)
	c.is(fault, "the end of a connection", net.ErrClosed)
	c.require(!fault.Retryable(), "%q is retryable, but would happen again", fault)
}

func deadlineIsNeutral(c *check) {
	a := c.dialer(c.resolve(c.listen().Addr()), side{})
	ctx, cancel := context.WithTimeout(c.ctx, quietTime)
	defer cancel()
	err := c.start("Connect", func() error { return a.Connect(ctx, endpoint.Params{}) })()
	for _, want := range []error{endpoint.CauseTimedOut, context.DeadlineExceeded, os.ErrDeadlineExceeded} {
		c.is(err, "connect to a listener that never answers", want)
	}
}
