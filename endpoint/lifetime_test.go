package endpoint_test

import (
	"errors"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestObjectsCloseInOrderAndOnce(t *testing.T) {
	f := newFixture(t, withEverything())
	region := f.region(8, endpoint.AccessRecv)
	window, err := f.domain.NewWindow()
	require.NoError(t, err)
	shared, err := f.domain.NewSharedRecvQueue(endpoint.SharedRecvConfig{Queue: f.queue})
	require.NoError(t, err)
	e := f.idle(endpoint.Config{Domain: f.domain, Queue: f.queue, SharedRecv: shared})

	_, err = e.PostRecv([]endpoint.Recv{{}})
	require.ErrorIs(t, err, endpoint.ErrInvalid, "its receives are the shared queue's")
	require.ErrorIs(t, shared.Close(), endpoint.ErrInUse)
	require.ErrorIs(t, f.queue.Close(), endpoint.ErrInUse)
	for i, object := range []io.Closer{e, shared, window, region} {
		require.ErrorIs(t, f.domain.Close(), endpoint.ErrInUse)
		second := inBackground(object.Close)
		require.NoError(t, errors.Join(object.Close(), <-second))
		require.Equal(t, i+1, f.closes, "%T", object)
	}
	require.NoError(t, errors.Join(f.domain.Close(), f.queue.Close()))

	_, err = f.domain.Register(make([]byte, 8), endpoint.AccessRecv)
	assert.ErrorIs(t, err, net.ErrClosed)
	_, err = shared.PostRecv([]endpoint.Recv{{}})
	assert.ErrorIs(t, err, net.ErrClosed)
	_, err = f.queue.Poll(make([]endpoint.Completion, 1))
	assert.ErrorIs(t, err, net.ErrClosed)
	_, err = f.target.NewEndpoint(f.config())
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestWhatTheBackendFailsToMakeHoldsNothing(t *testing.T) {
	f := newFixture(t, withEverything())
	f.fail = endpoint.ErrMemoryLimit
	var errs [6]error
	_, errs[0] = f.domain.Register(make([]byte, 8), endpoint.AccessRecv)
	_, errs[1] = f.domain.NewWindow()
	_, errs[2] = f.domain.NewSharedRecvQueue(endpoint.SharedRecvConfig{Queue: f.queue})
	_, errs[3] = f.target.NewEndpoint(f.config())
	_, errs[4] = f.target.Adapter().NewDomain()
	_, errs[5] = f.target.Adapter().NewCompletionQueue(endpoint.QueueConfig{})
	for _, err := range errs {
		assert.ErrorIs(t, err, endpoint.ErrMemoryLimit)
	}
	assert.NoError(t, errors.Join(f.domain.Close(), f.queue.Close()))
}

func TestTheZeroAdapterMakesNothing(t *testing.T) {
	_, err := endpoint.Adapter{}.NewDomain()
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
	_, err = endpoint.Adapter{}.NewCompletionQueue(endpoint.QueueConfig{})
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
}

func TestATargetIsGoodForOneEndpoint(t *testing.T) {
	f := newFixture(t, modest)
	_, err := f.target.NewEndpoint(f.config())
	require.NoError(t, err)
	_, err = f.target.NewEndpoint(f.config())
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
	require.NoError(t, f.target.Close())
	assert.Zero(t, f.closes, "the endpoint owns the connection")

	unused := endpoint.NewTarget(f.stub)
	require.NoError(t, errors.Join(unused.Close(), unused.Close()))
	assert.Equal(t, 1, f.closes)
}

func TestARequestIsAnsweredOnce(t *testing.T) {
	f := newFixture(t, modest)
	request := endpoint.NewRequest(f.stub)
	assert.Equal(t, "hi", string(request.Offer().PrivateData))
	requireLimit(t, request.Reject(make([]byte, 5)), "the length of the private data", 5, 4)
	require.NoError(t, request.Reject(make([]byte, 4)))
	assert.ErrorIs(t, request.Reject(nil), endpoint.ErrInvalid)
	_, err := request.NewEndpoint(f.config())
	assert.ErrorIs(t, err, endpoint.ErrInvalid)
	require.NoError(t, request.Close())
	assert.Zero(t, f.closes, "Reject has freed it")
}
