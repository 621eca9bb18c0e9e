package rdma_test

import (
	"context"
	"io"
	"net/netip"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/internal/testbed/rig"
	"github.com/anyrdma/anyrdma/rdma"
	"github.com/anyrdma/anyrdma/rdma/rdmatest"
)

func testBurstNeedsNoFurtherCall(t *testing.T, r rig.Rig) {
	client, server := pair(t, r, rdma.Config{RecvDepth: 1, KeepAlive: -1})
	sendBurst(t, client)
	expectBurst(t, server)
	if r.Faults.Hold == nil {
		return
	}
	release := r.Faults.Hold()
	sendBurst(t, client)
	held := client.Stats().FramesSent
	release()
	expectBurst(t, server)
	assert.Less(t, client.Stats().FramesSent-held, uint64(30), "messages that wait for a credit share frames")
}

// inBurst gives test a connection that has just been sent a burst. The clock stands still in a bubble,
// so each Send follows the last post at once, however slow the machine is.
func inBurst(t *testing.T, cfg rdma.Config, test func(t *testing.T, client, server *rdma.Conn)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		client, server := pair(t, rig.Rig{Backend: rdmatest.NewNetwork(t).Backend(), Addr: netip.MustParseAddr("192.0.2.1")}, cfg)
		sendBurst(t, client)
		test(t, client, server)
	})
}

func TestBurstSharesFrames(t *testing.T) {
	inBurst(t, rdma.Config{}, func(t *testing.T, client, server *rdma.Conn) {
		expectBurst(t, server)
		assert.Less(t, client.Stats().FramesSent, uint64(15), "there are credits for twice as many")
	})
}

func TestMessageOf64KiBIsOneFrame(t *testing.T) {
	inBurst(t, rdma.Config{}, func(t *testing.T, client, server *rdma.Conn) {
		expectBurst(t, server)
		for size, frames := range map[int]uint64{64 << 10: 1, 64<<10 + 1: 2} {
			before := client.Stats().FramesSent
			pass(t, client, server, message(0, size))
			assert.Equal(t, frames, client.Stats().FramesSent-before, "%d bytes", size)
		}
	})
}

func TestCallsInABurstAreRefusedAsOthersAre(t *testing.T) {
	inBurst(t, rdma.Config{MaxMessageSize: 64}, func(t *testing.T, client, server *rdma.Conn) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, client.Send(ended, message(0, 64)), context.Canceled)
		require.ErrorIs(t, client.Send(t.Context(), message(0, 65)), rdma.ErrMessageTooLarge)
		require.NoError(t, client.CloseWrite())
		require.Error(t, client.Send(t.Context(), message(0, 64)))
		for i := range burstLength {
			_, err := server.Recv(ended, make([]byte, 64))
			require.ErrorIs(t, err, context.Canceled)
			msg, err := server.Recv(t.Context(), make([]byte, 63+i%2))
			requireReceived(t, message(i, 64), msg, err)
		}
		_, err := server.Recv(t.Context(), nil)
		require.ErrorIs(t, err, io.EOF)
	})
}

func TestTruncatedFileInABurstEndsTheConnection(t *testing.T) {
	lost := truncatedFile(t, 64).Bytes()
	inBurst(t, rdma.Config{}, func(t *testing.T, client, _ *rdma.Conn) {
		require.ErrorContains(t, client.Send(t.Context(), lost), "truncated")
		<-client.Done()
		require.ErrorContains(t, client.Err(), "truncated")
	})
	inBurst(t, rdma.Config{}, func(t *testing.T, _, server *rdma.Conn) {
		for i := range burstLength / 2 {
			expect(t, server, message(i, 64))
		}
		_, err := server.Recv(t.Context(), lost)
		require.ErrorContains(t, err, "truncated")
		<-server.Done()
		require.ErrorContains(t, server.Err(), "truncated")
	})
}

const burstLength = 300

func sendBurst(t *testing.T, c *rdma.Conn) {
	ctx := within(t, patient)
	for i := range burstLength {
		require.NoError(t, c.Send(ctx, message(i, 64)))
	}
}

func expectBurst(t *testing.T, c *rdma.Conn) {
	for i := range burstLength {
		expect(t, c, message(i, 64))
	}
}

// A link would have to make a copy of its own of each, in memory that no pool has.
func TestLoneMessagesAreNotLentToALinkThatIsBackedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count, size, absorbed = 16, 32 << 10, 10
		network := rdmatest.NewNetwork(t)
		client, server := pair(t, rig.Rig{Backend: network.Backend(), Addr: netip.MustParseAddr("192.0.2.1")}, rdma.Config{})
		pass(t, client, server, nil)
		resume := network.Stall()
		for i := range count {
			time.Sleep(10 * time.Millisecond)
			require.NoError(t, client.Send(t.Context(), message(i, size)))
		}
		assert.GreaterOrEqual(t, client.Stats().BytesCopied, uint64((count-absorbed)*size), "the socket holds 256 KiB, and the link two more")
		resume()
		for i := range count {
			msg, err := server.Recv(t.Context(), nil)
			require.NoError(t, err)
			require.Equal(t, message(i, size), msg)
		}
	})
}
