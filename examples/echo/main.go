// Echo sends messages to a server that sends them back, over whichever
// transport serves the address.
//
//	echo                  both halves in one process, on loopback
//	echo -listen :7471    the server
//	echo -dial host:7471  the client
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/anyrdma/anyrdma/rdma"
)

const rounds = 1000

func main() {
	listen := flag.String("listen", "", "only serve, on `host:port`")
	dial := flag.String("dial", "", "only be a client of `host:port`")
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), *listen, *dial); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listen, dial string) error {
	if flag.NArg() > 0 || listen != "" && dial != "" {
		return errors.New("usage: echo [-listen host:port | -dial host:port]")
	}
	if dial != "" {
		return client(ctx, dial)
	}
	listener, err := rdma.Listen(ctx, cmp.Or(listen, "127.0.0.1:0"), nil)
	if err != nil {
		return err
	}
	defer listener.Close()
	if listen != "" {
		fmt.Println("listening on", listener.Addr())
		return serve(ctx, listener)
	}
	go serve(ctx, listener) //nolint:errcheck // It ends with the listener, and the client checks the rest.
	return client(ctx, listener.Addr().String())
}

func serve(ctx context.Context, listener *rdma.Listener) error {
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if err := echo(ctx, conn); !errors.Is(err, io.EOF) {
				log.Print(err)
			}
		}()
	}
}

func echo(ctx context.Context, conn *rdma.Conn) (err error) {
	var msg []byte
	for {
		if msg, err = conn.Recv(ctx, msg); err != nil {
			return err
		}
		if err = conn.Send(ctx, msg); err != nil {
			return err
		}
	}
}

func client(ctx context.Context, addr string) error {
	conn, err := rdma.Dial(ctx, addr, nil)
	if err != nil {
		return err
	}
	defer conn.Close()

	var msg, reply []byte
	start := time.Now()
	for i := range rounds {
		msg = fmt.Appendf(msg[:0], "hello %d", i)
		if err := conn.Send(ctx, msg); err != nil {
			return err
		}
		if reply, err = conn.Recv(ctx, reply); err != nil {
			return err
		}
		if !bytes.Equal(reply, msg) {
			return fmt.Errorf("sent %q but got %q", msg, reply)
		}
	}
	fmt.Printf("%d echoes over %v, %v per round trip\n", rounds, conn.Route().Transport, time.Since(start)/rounds)
	return conn.Close()
}
