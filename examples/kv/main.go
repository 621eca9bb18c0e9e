// Command kv is a small key-value store. Clients put values in messages, and
// fetch them by RDMA Read from the server's memory.
//
//	kv                          a server and a client in one process
//	kv -listen :7471            a server
//	kv -dial HOST:7471 KEY VAL  put
//	kv -dial HOST:7471 KEY      get
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/anyrdma/anyrdma/rdma"
)

func main() {
	listen := flag.String("listen", "", "serve at this `address`")
	dial := flag.String("dial", "", "put KEY VALUE, or get KEY, at this `address`")
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), os.Stdout, *listen, *dial, flag.Args()); err != nil {
		log.Fatal("kv: ", err)
	}
}

func run(ctx context.Context, out io.Writer, listen, dial string, args []string) error {
	switch {
	case dial != "" && listen == "":
		return command(ctx, out, dial, args)
	case dial != "" || len(args) > 0:
		return errors.New("use either -listen ADDRESS, or -dial ADDRESS KEY [VALUE]")
	}
	listener, err := rdma.Listen(ctx, cmp.Or(listen, "127.0.0.1:0"), nil)
	if err != nil {
		return err
	}
	defer listener.Close()
	if listen != "" {
		fmt.Fprintln(out, "listening on", listener.Addr())
		return serve(ctx, listener)
	}
	ctx, stop := context.WithCancel(ctx)
	var server sync.WaitGroup
	defer server.Wait()
	defer stop()
	server.Go(func() { _ = serve(ctx, listener) }) // a failure shows in the client
	if err := command(ctx, out, listener.Addr().String(), []string{"greeting", "hello by RDMA Read"}); err != nil {
		return err
	}
	return command(ctx, out, listener.Addr().String(), []string{"greeting"})
}

func command(ctx context.Context, out io.Writer, addr string, args []string) error {
	if len(args) != 1 && len(args) != 2 {
		return errors.New("-dial needs KEY, or KEY VALUE")
	}
	conn, err := rdma.Dial(ctx, addr, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if len(args) == 2 {
		return put(ctx, conn, args[0], []byte(args[1]))
	}
	value, err := get(ctx, conn, args[0])
	if err == nil {
		fmt.Fprintf(out, "%s\n", value)
	}
	return err
}
