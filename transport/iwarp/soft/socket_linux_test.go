package soft

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/anyrdma/anyrdma/endpoint"
)

func TestSocketsGetInterfaceSourceAndTrafficClass(t *testing.T) {
	backend := New(&Config{Interface: "lo"})
	opts := endpoint.BackendOptions{Source: netip.MustParseAddr("127.0.0.2"), TrafficClass: 0x68}
	l, err := backend.Listen(t.Context(), loopback, opts)
	require.NoError(t, err)
	defer l.Close()
	target, err := backend.Resolve(t.Context(), l.Addr(), opts)
	require.NoError(t, err)
	client := newSide(t, endpoint.NewTarget(target))
	connected := client.connecting(endpoint.Params{})
	request, err := l.Next(client.ctx)
	require.NoError(t, err)
	server := newSide(t, endpoint.NewRequest(request))
	require.NoError(t, server.Accept(server.ctx, endpoint.Params{}))
	require.NoError(t, connected())

	assert.Equal(t, opts.Source, server.Route().Remote.Addr())
	for _, s := range []*side{client, server} {
		fd := int(s.conn().rx.socket.fd)
		class, err := unix.GetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TOS)
		require.NoError(t, err)
		assert.Equal(t, 0x68, class)
		device, err := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
		require.NoError(t, err)
		assert.Equal(t, "lo", device)
	}
}

func TestMissingInterfaceIsNamed(t *testing.T) {
	_, err := New(&Config{Interface: "absent0"}).Listen(t.Context(), loopback, endpoint.BackendOptions{})
	require.ErrorIs(t, err, endpoint.CauseNoDevice)
	assert.ErrorContains(t, err, "absent0")
}

func TestSendNowKeepsItsPlaceAndFinishesAFrameThatTheSocketCuts(t *testing.T) {
	const size = 1000
	s, peer, _ := acceptScript(t, tcpPair, nil, plainHello())
	require.False(t, s.conn().SendNow(nil), "an acceptor is silent until it has heard from the peer")
	s.expect(0)
	peer.say(peer.sendFrame(1, nil))
	s.succeed(1)
	sent := 0
	for message := make([]byte, size); ; sent++ {
		if copy(message, pattern(byte(sent), size)); !s.conn().SendNow(message) {
			break
		}
	}
	require.Positive(t, sent)
	s.post(send(pattern(byte(sent), size)))
	for i := range sent + 1 {
		h, payload := peer.next()
		require.EqualValues(t, i+1, h.MSN)
		require.Equal(t, pattern(byte(i), size), payload)
	}
	s.succeed(1)
}
