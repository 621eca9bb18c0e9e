package endpoint_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestDefaultsAdaptToTheDevice(t *testing.T) {
	small := modest
	small.MaxDepth = 10
	for caps, depth := range map[endpoint.Capabilities]int{modest: 64, small: 10} {
		f := newFixture(t, caps)
		cfg := f.connected().Config()
		assert.Equal(t, []int{depth, depth, 3, 24}, []int{cfg.SendDepth, cfg.RecvDepth, cfg.MaxSegments, cfg.MaxInline})
		assert.Same(t, f.queue, cfg.RecvQueue)
		assert.Equal(t, endpoint.Params{InboundReads: 4, OutboundReads: 16}, f.params)
	}
}

func TestConfigOverALimitIsRefusedByName(t *testing.T) {
	f := newFixture(t, modest)
	for field, test := range map[string]struct {
		cfg   endpoint.Config
		limit int64
	}{
		"Config.SendDepth":   {endpoint.Config{SendDepth: 101}, 100},
		"Config.RecvDepth":   {endpoint.Config{RecvDepth: 101}, 100},
		"Config.MaxSegments": {endpoint.Config{MaxSegments: 4}, 3},
		"Config.MaxInline":   {endpoint.Config{MaxInline: 33}, 32},
	} {
		test.cfg.Domain, test.cfg.Queue = f.domain, f.queue
		_, err := f.target.NewEndpoint(test.cfg)
		requireLimit(t, err, field, test.limit+1, test.limit)
	}
	_, err := f.target.Adapter().NewCompletionQueue(endpoint.QueueConfig{Size: 301})
	requireLimit(t, err, "QueueConfig.Size", 301, 300)
}

func TestBadConfigLeavesTheTargetUsable(t *testing.T) {
	f, other := newFixture(t, withEverything()), newFixture(t, withEverything())
	shared, err := f.domain.NewSharedRecvQueue(endpoint.SharedRecvConfig{Queue: f.queue})
	require.NoError(t, err)
	second, err := f.target.Adapter().NewDomain()
	require.NoError(t, err)
	for complaint, cfg := range map[string]endpoint.Config{
		"required":                         {Domain: f.domain},
		"negative":                         {Domain: f.domain, Queue: f.queue, SendDepth: -1},
		"Domain belongs to another":        {Domain: other.domain, Queue: f.queue},
		"queue belongs to another adapter": {Domain: f.domain, Queue: f.queue, RecvQueue: other.queue},
		"SharedRecv belongs to another":    {Domain: second, Queue: f.queue, SharedRecv: shared},
		"excludes":                         {Domain: f.domain, Queue: f.queue, SharedRecv: shared, RecvDepth: 1},
	} {
		_, err := f.target.NewEndpoint(cfg)
		assert.ErrorIs(t, err, endpoint.ErrInvalid, complaint)
		assert.ErrorContains(t, err, complaint)
	}
	_, err = f.target.NewEndpoint(f.config())
	require.NoError(t, err)
}

func TestRoomInTheQueueIsReservedUntilClose(t *testing.T) {
	f := newFixture(t, modest)
	first := f.idle(f.config())
	cfg := f.config()
	cfg.RecvDepth = 65
	_, err := f.target.NewEndpoint(cfg)
	requireLimit(t, err, "Config.RecvDepth", 65, 64)
	f.idle(f.config()) // The failed attempt kept nothing.
	require.NoError(t, first.Close())
	f.idle(f.config())
}

func TestBadParamsLeaveTheEndpointIdle(t *testing.T) {
	f := newFixture(t, withEverything())
	e := f.idle(f.config())
	for field, test := range map[string]struct {
		params endpoint.Params
		limit  int64
	}{
		"the length of the private data": {endpoint.Params{PrivateData: make([]byte, 9)}, 8},
		"Params.InboundReads":            {endpoint.Params{InboundReads: 5}, 4},
		"Params.OutboundReads":           {endpoint.Params{OutboundReads: 33}, 32},
		"Params.Retries":                 {endpoint.Params{Retries: 8}, 7},
		"Params.ReceiverRetries":         {endpoint.Params{ReceiverRetries: 7}, 6},
	} {
		requireLimit(t, e.Connect(t.Context(), test.params), field, test.limit+1, test.limit)
	}
	require.ErrorIs(t, e.Connect(t.Context(), endpoint.Params{AckTimeout: -1}), endpoint.ErrInvalid)
	require.Equal(t, endpoint.StateIdle, e.State())

	const none = endpoint.None
	require.NoError(t, e.Connect(t.Context(), endpoint.Params{InboundReads: none, OutboundReads: none, Retries: none, ReceiverRetries: endpoint.Forever}))
	assert.Equal(t, endpoint.Params{Retries: none, ReceiverRetries: endpoint.Forever}, f.params)
	_, err := e.PostSend([]endpoint.Op{{Kind: endpoint.OpRead}})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestMissingCapabilitiesAreUnsupported(t *testing.T) {
	f := newFixture(t, modest)
	errs := []error{f.idle(f.config()).Connect(t.Context(), endpoint.Params{ReceiverRetries: 1})}
	_, err := f.domain.NewWindow()
	errs = append(errs, err)
	_, err = f.domain.NewSharedRecvQueue(endpoint.SharedRecvConfig{Queue: f.queue})
	errs = append(errs, err)
	for _, access := range []endpoint.Access{endpoint.AccessRemoteAtomic, endpoint.AccessWindow} {
		_, err = f.domain.Register(make([]byte, 8), access)
		errs = append(errs, err)
	}
	e := f.connected()
	for _, op := range []endpoint.Op{
		{Flags: endpoint.FlagImmediate}, {Flags: endpoint.FlagInvalidate}, {Kind: endpoint.OpFetchAdd}, {Kind: endpoint.OpInvalidate},
	} {
		_, err = e.PostSend([]endpoint.Op{op})
		errs = append(errs, err)
	}
	for i, err := range errs {
		assert.ErrorIs(t, err, errors.ErrUnsupported, "call %d", i)
	}
	assert.Zero(t, f.posted)
	assert.Equal(t, endpoint.StateConnected, e.State())
}
