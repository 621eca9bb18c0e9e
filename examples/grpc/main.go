// Command grpc runs an unchanged gRPC server and client over RDMA. It is a
// module of its own, so that the SDK does not depend on gRPC.
//
//	grpc [ADDRESS]
//
// It listens at ADDRESS, by default on loopback, and calls the health service there.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/anyrdma/anyrdma/rdma"
)

func main() {
	addr := "127.0.0.1:0"
	if len(os.Args) > 1 {
		addr = os.Args[1]
	}
	if err := run(context.Background(), os.Stdout, addr); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, addr string) error {
	listener, err := rdma.ListenStream(ctx, addr, nil)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	defer server.Stop()
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // a failure shows in the client

	client, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return rdma.DialStream(ctx, addr, nil)
		}))
	if err != nil {
		return err
	}
	defer client.Close()
	var from peer.Peer
	reply, err := healthpb.NewHealthClient(client).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Peer(&from))
	if err != nil {
		return err
	}
	fmt.Fprintln(out, reply.GetStatus(), "over", from.Addr.Network())
	return nil
}
