package rpcrdma_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
	"github.com/anyrdma/anyrdma/transport"
)

// upper is a program with one procedure, which takes and returns opaque data.
func upper(_ context.Context, req *rpcrdma.Request) (results rpcrdma.Body, err error) {
	if req.Procedure != 1 {
		return results, rpcrdma.CodeProcedureUnavailable
	}
	if len(req.Args) < 4 || int64(binary.BigEndian.Uint32(req.Args)) > int64(len(req.Args)-4) {
		return results, rpcrdma.CodeGarbageArgs
	}
	text := req.Args[4:][:binary.BigEndian.Uint32(req.Args)]
	results.AppendItem(bytes.ToUpper(text))
	return results, nil
}

// The server fetches 500 kB by RDMA Read, and delivers as much by RDMA Write.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	listener, err := transport.Listen(ctx, "127.0.0.1:0", nil)
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	served := make(chan error)
	go func() {
		served <- rpcrdma.Serve(ctx, listener, nil, rpcrdma.Program{Number: 0x20000001, Version: 1, Handler: upper})
	}()

	client, err := rpcrdma.Dial(ctx, listener.Addr().String(), nil)
	if err != nil {
		panic(err)
	}
	text := bytes.Repeat([]byte("rdma "), 100_000)
	sink := make([]byte, len(text))
	call := rpcrdma.Call{Program: 0x20000001, Version: 1, Procedure: 1, Sinks: [][]byte{sink}}
	call.Args.AppendItem(text)
	reply, err := client.Call(ctx, &call)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%d bytes: %s...\n", reply.Placed[0], sink[:9])

	client.Close()
	stop()
	<-served
	// Output: 500000 bytes: RDMA RDMA...
}
