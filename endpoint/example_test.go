package endpoint_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
)

// check and must keep the examples short.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// One message from a client to a server. On loopback the transport is soft
// iWARP; with a device's address the same code runs on that device.
func Example() {
	ctx := context.Background()
	listener := must(transport.Listen(ctx, "127.0.0.1:0", nil))
	defer listener.Close()
	go sendGreeting(ctx, listener.Addr().String())

	request := must(listener.Next(ctx))
	defer request.Close()
	domain := must(request.Adapter().NewDomain())
	defer domain.Close()
	queue := must(request.Adapter().NewCompletionQueue(endpoint.QueueConfig{}))
	defer queue.Close()
	inbox := must(domain.Register(make([]byte, 64), endpoint.AccessRecv))
	defer inbox.Close()
	server := must(request.NewEndpoint(endpoint.Config{Domain: domain, Queue: queue}))
	defer server.Close()

	// The receives come first, since the client may send as soon as it is accepted.
	must(server.PostRecv([]endpoint.Recv{{ID: 1, Local: inbox.Segment(0, 32)}, {ID: 2, Local: inbox.Segment(32, 64)}}))
	check(server.Accept(ctx, endpoint.Params{}))
	var done [1]endpoint.Completion
	must(queue.Wait(ctx, done[:]))
	fmt.Printf("receive %d: %v, %q\n", done[0].ID, done[0].Status, inbox.Bytes()[:done[0].Length])
	must(queue.Wait(ctx, done[:]))
	fmt.Printf("receive %d: %v, disconnected: %v\n", done[0].ID, done[0].Status, errors.Is(done[0].Err(), endpoint.CauseDisconnected))
	// Output:
	// receive 1: ok, "hello"
	// receive 2: flushed, disconnected: true
}

func sendGreeting(ctx context.Context, address string) {
	target := must(transport.Resolve(ctx, address, nil))
	defer target.Close()
	domain := must(target.Adapter().NewDomain())
	defer domain.Close()
	queue := must(target.Adapter().NewCompletionQueue(endpoint.QueueConfig{}))
	defer queue.Close()
	greeting := must(domain.Register([]byte("hello"), endpoint.AccessSource))
	defer greeting.Close()
	client := must(target.NewEndpoint(endpoint.Config{Domain: domain, Queue: queue}))
	defer client.Close()

	check(client.Connect(ctx, endpoint.Params{}))
	must(client.PostSend([]endpoint.Op{{Kind: endpoint.OpSend, Local: greeting.Segment(0, 5)}}))
	// Disconnect lets the Send finish.
	check(client.Disconnect(ctx))
}

// A request can be turned down before any resources are spent on it.
func ExampleRequest_Reject() {
	ctx := context.Background()
	listener := must(transport.Listen(ctx, "127.0.0.1:0", nil))
	defer listener.Close()
	go func() {
		request := must(listener.Next(ctx))
		defer request.Close()
		if offer := request.Offer().PrivateData; len(offer) == 0 || offer[0] != 2 {
			check(request.Reject([]byte{2}))
		}
	}()

	target := must(transport.Resolve(ctx, listener.Addr().String(), nil))
	defer target.Close()
	domain := must(target.Adapter().NewDomain())
	defer domain.Close()
	queue := must(target.Adapter().NewCompletionQueue(endpoint.QueueConfig{}))
	defer queue.Close()
	client := must(target.NewEndpoint(endpoint.Config{Domain: domain, Queue: queue}))
	defer client.Close()

	err := client.Connect(ctx, endpoint.Params{PrivateData: []byte{1}})
	if failure, ok := errors.AsType[*endpoint.Error](err); ok {
		fmt.Println(failure.Cause, "- retryable:", failure.Retryable(), "- the server speaks version", failure.PrivateData[0])
	}
	// Output: connection rejected - retryable: false - the server speaks version 2
}

// A handle from a peer is checked before it is used.
func ExampleRemoteHandle_Slice() {
	table := endpoint.RemoteHandle{Addr: 0x1000, Length: 4096, Key: 7}
	fmt.Printf("%#x\n", must(table.Slice(256, 64)).Addr)
	_, err := table.Slice(4090, 64)
	fmt.Println(err)
	// Output:
	// 0x1100
	// invalid use: 64 bytes at offset 4090 do not fit a remote handle of 4096 bytes at 0x1000
}
