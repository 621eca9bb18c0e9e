// Command http runs an unchanged net/http server and client over RDMA.
//
//	http [ADDRESS]
//
// It listens at ADDRESS, by default on loopback, and fetches a page from there.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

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
	server := &http.Server{Handler: http.HandlerFunc(greet), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // a failure shows in the client

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return rdma.DialStream(ctx, addr, nil)
		},
	}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://" + listener.Addr().String() + "/hello")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(out, response.Body)
	return err
}

func greet(w http.ResponseWriter, r *http.Request) {
	local := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	fmt.Fprintf(w, "%s %s over %s\n", r.Proto, r.URL.Path, local.Network())
}
