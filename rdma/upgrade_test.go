package rdma_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma"
)

func tlsPipe() (client, server net.Conn) {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	trusting := certified.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trusting.ServerName = "127.0.0.1"
	client, server = net.Pipe()
	return tls.Client(client, trusting), tls.Server(server, certified.TLS)
}

func TestUpgrade(t *testing.T) {
	for name, pipe := range map[string]func() (net.Conn, net.Conn){"pipe": net.Pipe, "tls": tlsPipe} {
		t.Run(name, func(t *testing.T) {
			near, far := pipe()
			ctx := within(t, patient)
			var server *rdma.Conn
			served := start(func() (err error) {
				if _, err = io.ReadFull(far, make([]byte, len("upgrade"))); err == nil {
					server, err = rdma.Server(ctx, far, nil)
				}
				return err
			})
			_, err := io.WriteString(near, "upgrade")
			require.NoError(t, err)
			client, err := rdma.Client(ctx, near, &rdma.Config{PrivateData: []byte("token")})
			require.NoError(t, err)
			require.NoError(t, served())
			assert.Equal(t, "token", string(server.PrivateData()))
			assert.Equal(t, near.RemoteAddr(), client.RemoteAddr())

			pass(t, server, client, message(0, 10))
			pass(t, client, server, message(1, overflow))
			exposed, region := register(t, server, 100<<10, rdma.AccessRemoteRead)
			copy(exposed, noise)
			got := make([]byte, len(exposed))
			require.NoError(t, client.Read(ctx, got, share(t, server, client, region)))
			requireSame(t, exposed, got)
			require.NoError(t, client.Close())
			_, err = server.Recv(ctx, nil)
			assert.Equal(t, io.EOF, err)
		})
	}
}

func TestFailedUpgradeClosesTheConnection(t *testing.T) {
	near, far := net.Pipe()
	ctx := within(t, patient)
	served := start(func() error {
		_, err := rdma.Server(ctx, far, &rdma.Config{Admit: func(context.Context, rdma.Request) rdma.Answer {
			return rdma.Answer{Reject: true, PrivateData: []byte("full")}
		}})
		return err
	})
	_, err := rdma.Client(ctx, near, nil)
	var rejection *endpoint.Error
	require.ErrorAs(t, err, &rejection)
	assert.Equal(t, "full", string(rejection.PrivateData))
	require.ErrorIs(t, served(), endpoint.CauseRejected)
	_, err = near.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.ErrClosedPipe)

	_, silent := net.Pipe()
	_, err = rdma.Server(ctx, silent, &rdma.Config{HandshakeTimeout: brief})
	require.ErrorIs(t, err, endpoint.CauseTimedOut)
}
