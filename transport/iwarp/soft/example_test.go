package soft_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/soft"
)

// Two programs talk over an ordinary connection, here TLS on a pipe, and then turn that same
// connection into an RDMA one. The client Reads the server's memory, encrypted and with no socket.
func Example_streamingMode() {
	ctx, backend := context.Background(), soft.New(nil)
	clientConn, serverConn := tlsPipe()

	served := make(chan struct{})
	go func() {
		defer close(served)
		must(io.ReadFull(serverConn, make([]byte, len("upgrade\n"))))

		request := must(backend.Server(ctx, serverConn))
		server, domain, _, release := open(request.Adapter(), request.NewEndpoint)
		defer release()
		region := must(domain.Register([]byte("read over TLS"), endpoint.AccessRemoteRead))
		defer region.Close()
		h := region.Handle()
		check(server.Accept(ctx, endpoint.Params{PrivateData: fmt.Append(nil, h.Addr, h.Length, h.Key)}))
		<-server.Done() // The Read is served without polling.
	}()

	must(io.WriteString(clientConn, "upgrade\n"))

	target := backend.Client(clientConn)
	client, _, queue, release := open(target.Adapter(), target.NewEndpoint)
	defer release()
	check(client.Connect(ctx, endpoint.Params{}))

	var h endpoint.RemoteHandle
	must(fmt.Sscan(string(client.Terms().PrivateData), &h.Addr, &h.Length, &h.Key))
	buf, done := make([]byte, h.Length), make([]endpoint.Completion, 1)
	must(client.PostSend([]endpoint.Op{{Kind: endpoint.OpRead, Local: endpoint.Segment{Bytes: buf}, Remote: h}}))
	must(queue.Wait(ctx, done))
	fmt.Printf("%v %v: %s\n", done[0].Kind, done[0].Status, buf)

	check(client.Disconnect(ctx))
	<-served
	// Output: read ok: read over TLS
}

// open makes an endpoint with a domain and a completion queue of its own.
func open(adapter endpoint.Adapter, newEndpoint func(endpoint.Config) (*endpoint.Endpoint, error)) (
	e *endpoint.Endpoint, domain *endpoint.Domain, queue *endpoint.CompletionQueue, release func(),
) {
	domain = must(adapter.NewDomain())
	queue = must(adapter.NewCompletionQueue(endpoint.QueueConfig{}))
	e = must(newEndpoint(endpoint.Config{Domain: domain, Queue: queue}))
	return e, domain, queue, func() {
		check(e.Close())
		check(queue.Close())
		check(domain.Close())
	}
}

// tlsPipe returns the ends of a pipe under TLS, with a certificate made for the occasion.
func tlsPipe() (client, server net.Conn) {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	template := &x509.Certificate{DNSNames: []string{"example.com"}, NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))

	near, far := net.Pipe()
	return tls.Client(near, &tls.Config{RootCAs: roots, ServerName: "example.com"}),
		tls.Server(far, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
