package endpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestErrorMatchesWhatItShouldAndNothingElse(t *testing.T) {
	targets := []error{
		net.ErrClosed, os.ErrDeadlineExceeded, context.Canceled, context.DeadlineExceeded, io.EOF, endpoint.ErrInvalid,
		endpoint.CauseUnknown, endpoint.CauseDisconnected, endpoint.CauseRefused, endpoint.CauseAborted, endpoint.CauseTimedOut,
	}
	for _, test := range []struct {
		err     endpoint.Error
		matches []error
	}{
		{endpoint.Error{Cause: endpoint.CauseDisconnected}, []error{endpoint.CauseDisconnected, net.ErrClosed}},
		{endpoint.Error{Op: "connect", Cause: endpoint.CauseRefused}, []error{endpoint.CauseRefused}},
		{endpoint.Error{Op: "connect", Cause: endpoint.CauseAborted}, []error{endpoint.CauseAborted, net.ErrClosed}},
		{endpoint.Error{Op: "connect", Cause: endpoint.CauseCanceled, Err: context.Canceled}, []error{context.Canceled}},
		{endpoint.Error{Op: "resolve", Cause: endpoint.CauseTimedOut}, []error{endpoint.CauseTimedOut, os.ErrDeadlineExceeded}},
	} {
		for _, target := range targets {
			got := errors.Is(fmt.Errorf("wrapped: %w", &test.err), target)
			assert.Equal(t, slices.Contains(test.matches, target), got, "%v against %v", &test.err, target)
		}
	}
}

func TestErrorIsANetError(t *testing.T) {
	var netErr net.Error
	require.ErrorAs(t, &endpoint.Error{Cause: endpoint.CauseTimedOut}, &netErr)
	assert.True(t, netErr.Timeout())
	assert.False(t, (&endpoint.Error{Cause: endpoint.CauseRefused}).Timeout())
}

func TestMistakesAreNotRetryable(t *testing.T) {
	for cause, want := range map[endpoint.Cause]bool{
		endpoint.CauseRefused: true, endpoint.CauseConnectionLost: true, endpoint.CauseDeviceRemoved: true,
		endpoint.CauseRejected: false, endpoint.CauseAccessViolation: false, endpoint.CauseCanceled: false, endpoint.CauseUnknown: false,
	} {
		err := &endpoint.Error{Cause: cause}
		assert.Equal(t, want, err.Retryable(), cause)
		assert.Equal(t, want, err.Temporary(), cause)
	}
}

func TestErrorText(t *testing.T) {
	for want, err := range map[string]error{
		"connect 192.0.2.1:7 over roce: connection refused (errno 111): detail": &endpoint.Error{
			Op: "connect", Addr: netip.MustParseAddrPort("192.0.2.1:7"), Transport: endpoint.RoCE, Cause: endpoint.CauseRefused,
			Native: endpoint.Native{Space: "errno", Code: 111}, Err: errors.New("detail"),
		},
		"connection ended by the peer: disconnected": &endpoint.Error{Cause: endpoint.CauseDisconnected, Origin: endpoint.OriginRemote},
		"connection ended locally: aborted":          &endpoint.Error{Cause: endpoint.CauseAborted, Origin: endpoint.OriginLocal},
		"Depth is 9, but the limit is 8":             &endpoint.LimitError{Field: "Depth", Value: 9, Limit: 8},
	} {
		assert.EqualError(t, err, want)
	}
}

func TestCompletionErr(t *testing.T) {
	e := newFixture(t, modest).connected()
	e.Abort()
	assert.NoError(t, (&endpoint.Completion{Endpoint: e}).Err())
	assert.ErrorIs(t, (&endpoint.Completion{Endpoint: e, Status: endpoint.StatusFlushed}).Err(), endpoint.CauseAborted)
	assert.ErrorIs(t, (&endpoint.Completion{Kind: endpoint.OpRecv, Status: endpoint.StatusFlushed}).Err(), net.ErrClosed)
}
