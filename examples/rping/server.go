package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
)

type server struct {
	peer
	buffer *endpoint.Region
}

func runServer(ctx context.Context, opts *options) error {
	listener, err := transport.Listen(ctx, opts.address, &opts.transport)
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Fprintln(opts.debug, "listening on", listener.Addr())
	return serveOne(ctx, listener, opts)
}

// serveOne serves the first client until it disconnects.
func serveOne(ctx context.Context, listener *endpoint.Listener, opts *options) error {
	request, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	defer request.Close()
	var s server
	defer s.close()
	if err := s.open(request); err != nil {
		return err
	}
	if s.buffer, err = s.register(maxSize, endpoint.AccessReadSink); err != nil {
		return err
	}
	if err := s.Accept(ctx, params); err != nil {
		return err
	}
	s.describe(opts.debug)
	for err == nil {
		err = s.pong(ctx, opts)
	}
	if errors.Is(err, endpoint.CauseDisconnected) {
		return nil
	}
	return err
}

// pong Reads the client's text and Writes it back.
func (s *server) pong(ctx context.Context, opts *options) error {
	source, err := s.receive(ctx)
	if err != nil {
		return err
	}
	if source.Length > maxSize {
		return fmt.Errorf("the client advertised %d bytes, but the limit is %d", source.Length, maxSize)
	}
	ping := s.buffer.Segment(0, int(source.Length))
	if err := s.do(ctx, endpoint.Op{Kind: endpoint.OpRead, Local: ping, Remote: source}); err != nil {
		return err
	}
	if opts.verbose {
		fmt.Fprintf(opts.out, "server ping data: %s\n", text(ping.Bytes))
	}
	if err := s.send(ctx, endpoint.RemoteHandle{}); err != nil {
		return err
	}

	sink, err := s.receive(ctx)
	if err != nil {
		return err
	}
	echo := s.buffer.Segment(0, min(len(text(ping.Bytes))+1, len(ping.Bytes)))
	if err := s.do(ctx, endpoint.Op{Kind: endpoint.OpWrite, Local: echo, Remote: sink}); err != nil {
		return err
	}
	// The Write is visible to the client once this Send arrives.
	return s.send(ctx, endpoint.RemoteHandle{})
}
