package endpoint_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestCallsInTheWrongState(t *testing.T) {
	f := newFixture(t, modest)
	active := f.idle(f.config())
	passive, err := endpoint.NewRequest(f.stub).NewEndpoint(f.config())
	require.NoError(t, err)
	assert.ErrorIs(t, active.Accept(t.Context(), endpoint.Params{}), endpoint.ErrInvalid)
	assert.ErrorIs(t, passive.Connect(t.Context(), endpoint.Params{}), endpoint.ErrInvalid)
	assert.ErrorIs(t, active.Disconnect(t.Context()), endpoint.ErrInvalid)
	_, err = active.PostSend([]endpoint.Op{{}})
	assert.ErrorContains(t, err, "while the endpoint is idle")
	_, err = active.PostRecv([]endpoint.Recv{{}})
	assert.NoError(t, err)

	require.NoError(t, passive.Accept(t.Context(), endpoint.Params{PrivateData: make([]byte, 16)}))
	assert.ErrorIs(t, passive.Accept(t.Context(), endpoint.Params{}), endpoint.ErrInvalid)

	require.NoError(t, active.Close())
	assert.ErrorIs(t, active.Connect(t.Context(), endpoint.Params{}), net.ErrClosed)
	_, err = active.PostRecv([]endpoint.Recv{{}})
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestTheFirstCauseStaysAndEventsEndWithIt(t *testing.T) {
	f := newFixture(t, modest)
	events := make(chan endpoint.Event, 16)
	cfg := f.config()
	cfg.OnEvent = func(event endpoint.Event) { events <- event }
	e := f.idle(cfg)
	require.NoError(t, e.Connect(t.Context(), endpoint.Params{}))
	require.Same(t, e, f.reporter.Endpoint())
	require.NoError(t, e.Err())

	native := endpoint.Native{Space: "stub", Code: 1}
	f.reporter.Event(endpoint.EventPortDown, native)
	f.reporter.End(endpoint.Error{Cause: endpoint.CauseConnectionLost})
	f.reporter.End(endpoint.Error{Cause: endpoint.CauseDisconnected})
	<-e.Done()
	assert.ErrorIs(t, e.Disconnect(t.Context()), endpoint.CauseConnectionLost)
	require.NoError(t, e.Close())
	assert.EqualError(t, e.Err(), "connection 192.0.2.1:7 over stub ended: connection lost")
	for _, want := range []endpoint.Event{
		{Kind: endpoint.EventStateChanged, State: endpoint.StateConnecting},
		{Kind: endpoint.EventStateChanged, State: endpoint.StateConnected},
		{Kind: endpoint.EventPortDown, State: endpoint.StateConnected, Native: native},
		{Kind: endpoint.EventStateChanged, State: endpoint.StateEnded},
	} {
		assert.Equal(t, want, <-events)
	}
}

func TestAStuckHandlerLosesEventsButNotTheEnd(t *testing.T) {
	f := newFixture(t, modest)
	events := make(chan endpoint.Event)
	cfg := f.config()
	cfg.OnEvent = func(event endpoint.Event) { events <- event }
	e := f.idle(cfg)
	const flood = 10_000
	for range flood {
		f.reporter.Event(endpoint.EventPortUp, endpoint.Native{})
	}
	e.Abort()
	kept := 0
	for (<-events).State != endpoint.StateEnded {
		kept++
	}
	assert.Less(t, kept, flood/2)
}

func TestAPeerThatLeavesAtOnceStillConnected(t *testing.T) {
	f := newFixture(t, modest)
	f.block = func(context.Context) error {
		f.reporter.End(endpoint.Error{Cause: endpoint.CauseDisconnected})
		return nil
	}
	e := f.connected()
	assert.Equal(t, endpoint.StateEnded, e.State())
	assert.ErrorIs(t, e.Err(), endpoint.CauseDisconnected)
}

func TestAContextThatEndsGivesTheCause(t *testing.T) {
	expired, stop := context.WithDeadline(t.Context(), time.Time{})
	defer stop()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ctx, cause := range map[context.Context]error{expired: endpoint.CauseTimedOut, cancelled: endpoint.CauseCanceled} {
		f := newFixture(t, modest)
		connected, idle := f.connected(), f.idle(f.config())
		f.block = context.Context.Err
		for e, err := range map[*endpoint.Endpoint]error{idle: idle.Connect(ctx, endpoint.Params{}), connected: connected.Disconnect(ctx)} {
			assert.ErrorIs(t, err, cause)
			assert.ErrorIs(t, err, ctx.Err())
			assert.Equal(t, endpoint.StateEnded, e.State())
		}
		assert.ErrorContains(t, idle.Err(), "connect 192.0.2.1:7 over stub")
	}
}

// pause stops the next Establish or Disconnect, and returns once call has got there.
func (f *fixture) pause(call func() error) (resume func() error) {
	entered, released := make(chan struct{}), make(chan struct{})
	f.block = func(context.Context) error {
		close(entered)
		<-released
		return nil
	}
	result := inBackground(call)
	<-entered
	return func() error {
		close(released)
		return <-result
	}
}

func TestASendDuringConnectWaitsForIt(t *testing.T) {
	f := newFixture(t, modest)
	e := f.idle(f.config())
	resume := f.pause(func() error { return e.Connect(t.Context(), endpoint.Params{}) })
	posted := inBackground(func() error {
		_, err := e.PostSend([]endpoint.Op{{}})
		return err
	})
	select {
	case err := <-posted:
		t.Fatalf("PostSend returned %v during Connect", err)
	case <-time.After(10 * time.Millisecond):
	}
	require.NoError(t, resume())
	assert.NoError(t, <-posted)
}

func TestOnlyReceivesArePostedWhileDisconnecting(t *testing.T) {
	f := newFixture(t, modest)
	e := f.connected()
	resume := f.pause(func() error { return e.Disconnect(t.Context()) })
	_, err := e.PostSend([]endpoint.Op{{}})
	assert.ErrorContains(t, err, "disconnecting")
	_, err = e.PostRecv([]endpoint.Recv{{}})
	assert.NoError(t, err)
	second := inBackground(func() error { return e.Disconnect(t.Context()) })
	require.NoError(t, resume())
	assert.NoError(t, <-second)
	assert.ErrorIs(t, e.Err(), endpoint.CauseDisconnected)
}
