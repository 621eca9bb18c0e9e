package endpoint_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

var errWoken = errors.New("Wait returned no completion and no error")

func waitOne(ctx context.Context, queue *endpoint.CompletionQueue) error {
	n, err := queue.Wait(ctx, make([]endpoint.Completion, 1))
	if n == 0 && err == nil {
		return errWoken
	}
	return err
}

func TestWhatEndsAWait(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*fixture, context.CancelFunc)
		want error
	}{
		"completion": {func(f *fixture, _ context.CancelFunc) { f.stubQueue().ready <- endpoint.Completion{} }, nil},
		"Wake":       {func(f *fixture, _ context.CancelFunc) { f.queue.Wake() }, errWoken},
		"cancel":     {func(_ *fixture, cancel context.CancelFunc) { cancel() }, context.Canceled},
		"Close":      {func(f *fixture, _ context.CancelFunc) { f.queue.Close() }, net.ErrClosed},
	} {
		for _, mode := range []string{"parked", "racing", "busy"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				f := newFixture(t, modest)
				var err error
				f.queue, err = f.target.Adapter().NewCompletionQueue(endpoint.QueueConfig{BusyPoll: mode == "busy"})
				require.NoError(t, err)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				result := inBackground(func() error { return waitOne(ctx, f.queue) })
				if mode == "parked" {
					<-f.stubQueue().parked
				}
				test.end(f, cancel)
				assert.ErrorIs(t, <-result, test.want)
			})
		}
	}
}

func TestWakeIsKeptForTheNextEmptyWait(t *testing.T) {
	f := newFixture(t, modest)
	f.stubQueue().ready <- endpoint.Completion{}
	f.queue.Wake()
	assert.NoError(t, waitOne(t.Context(), f.queue))
	assert.ErrorIs(t, waitOne(t.Context(), f.queue), errWoken)
}

func TestAWaitOutlastsFalseAlarms(t *testing.T) {
	f := newFixture(t, modest)
	backend := f.stubQueue()
	earlier, cancel := context.WithCancel(t.Context())
	f.queue.Wake()
	require.ErrorIs(t, waitOne(earlier, f.queue), errWoken)

	result := inBackground(func() error { return waitOne(context.Background(), f.queue) })
	<-backend.parked
	assert.ErrorIs(t, waitOne(t.Context(), f.queue), endpoint.ErrInvalid, "a second waiter")
	cancel()
	backend.Wake()
	<-backend.parked
	backend.ready <- endpoint.Completion{}
	assert.NoError(t, <-result)
}

func TestPollNeedsRoom(t *testing.T) {
	f := newFixture(t, modest)
	_, err := f.queue.Poll(nil)
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
	_, err = f.queue.Wait(t.Context(), nil)
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
}

func TestTheDataPathDoesNotAllocate(t *testing.T) {
	f := newFixture(t, modest)
	e, region := f.connected(), f.region(64, endpoint.AccessRecv|endpoint.AccessReadSink)
	local, remote := region.Segment(0, 8), endpoint.RemoteHandle{Length: 64}
	ops := []endpoint.Op{
		{Local: local, More: []endpoint.Segment{local}, Flags: endpoint.FlagSolicited},
		{Kind: endpoint.OpWrite, Local: local, Remote: remote},
		{Kind: endpoint.OpRead, Local: local, Remote: remote},
	}
	recvs, out, ctx := []endpoint.Recv{{Local: local}}, make([]endpoint.Completion, 4), t.Context()
	f.stubQueue().onPark = new(endpoint.Completion)
	f.room = len(ops)
	tooMany := slices.Repeat(ops, 2)
	for name, test := range map[string]struct {
		call func() (int, error)
		want int
	}{
		"PostSend":     {func() (int, error) { return e.PostSend(ops) }, 3},
		"a full queue": {func() (int, error) { return e.PostSend(tooMany) }, 3},
		"PostRecv":     {func() (int, error) { return e.PostRecv(recvs) }, 1},
		"Poll":         {func() (int, error) { return f.queue.Poll(out) }, 0},
		"parked Wait":  {func() (int, error) { return f.queue.Wait(ctx, out) }, 1},
	} {
		var n int
		assert.Zero(t, testing.AllocsPerRun(100, func() { n, _ = test.call() }), name)
		assert.Equal(t, test.want, n, name)
	}
}
