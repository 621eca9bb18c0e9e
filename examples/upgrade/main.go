// Command upgrade starts with a line of text over TLS, and then turns that same
// connection into an rdma.Conn: an encrypted RDMA Read, with no device.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/anyrdma/anyrdma/rdma"
)

const (
	request = "STARTRDMA\n"
	secret  = "read through TLS"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	serverTLS, clientTLS, err := selfSigned()
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", serverTLS)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { listener.Close() })
	group.Go(func() error { return serve(ctx, listener) })
	group.Go(func() error { return fetch(ctx, out, listener.Addr().String(), clientTLS) })
	return group.Wait()
}

func serve(ctx context.Context, listener net.Listener) error {
	stream, err := listener.Accept()
	if err != nil {
		return err
	}
	defer stream.Close()
	// No bufio here: what follows the request belongs to the RDMA handshake.
	line := make([]byte, len(request))
	if _, err := io.ReadFull(stream, line); err != nil {
		return err
	}
	if string(line) != request {
		return fmt.Errorf("unknown request %q", line)
	}
	buf, err := rdma.NewBuffer(len(secret))
	if err != nil {
		return err
	}
	defer buf.Close()
	copy(buf.Bytes(), secret)

	conn, err := rdma.Server(ctx, stream, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	return expose(ctx, conn, buf)
}

// expose lets the peer read buf until it closes.
func expose(ctx context.Context, conn *rdma.Conn, buf *rdma.Buffer) error {
	region, err := conn.Register(buf, rdma.AccessRemoteRead)
	if err != nil {
		return err
	}
	handle, err := region.Handle().MarshalBinary()
	if err != nil {
		return err
	}
	if err := conn.Send(ctx, handle); err != nil {
		return err
	}
	if _, err := conn.Recv(ctx, nil); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func fetch(ctx context.Context, out io.Writer, addr string, config *tls.Config) error {
	stream, err := tls.Dial("tcp", addr, config)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err := io.WriteString(stream, request); err != nil {
		return err
	}
	conn, err := rdma.Client(ctx, stream, nil)
	if err != nil {
		return err
	}
	defer conn.Close()

	msg, err := conn.Recv(ctx, nil)
	if err != nil {
		return err
	}
	var handle rdma.Handle
	if err := handle.UnmarshalBinary(msg); err != nil {
		return err
	}
	text := make([]byte, len(secret))
	if err := conn.Read(ctx, text, handle); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s over %s: %s\n", conn.Route().Transport, tls.VersionName(stream.ConnectionState().Version), text)
	return nil
}
