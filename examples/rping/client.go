package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
)

const disconnectTimeout = 10 * time.Second

type client struct {
	peer
	source, sink *endpoint.Region
}

func runClient(ctx context.Context, opts *options) error {
	var c *client
	err := transport.Dial(ctx, opts.address, &opts.transport, func(ctx context.Context, target *endpoint.Target) error {
		c = new(client)
		err := c.connect(ctx, target, opts.size)
		if err != nil {
			c.close()
		}
		return err
	})
	if err != nil {
		return err
	}
	defer c.close()
	c.describe(opts.debug)

	for round := 0; opts.count == 0 || round < opts.count; round++ {
		if err := c.ping(ctx, round); err != nil {
			return fmt.Errorf("ping %d: %w", round, err)
		}
		if opts.validate && !bytes.Equal(c.source.Bytes(), c.sink.Bytes()) {
			return fmt.Errorf("ping %d: data mismatch", round)
		}
		if opts.verbose {
			fmt.Fprintf(opts.out, "ping data: %s\n", text(c.sink.Bytes()))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, disconnectTimeout)
	defer cancel()
	return c.Disconnect(ctx)
}

func (c *client) connect(ctx context.Context, target *endpoint.Target, size int) (err error) {
	if err := c.open(target); err != nil {
		return err
	}
	if c.source, err = c.register(size, endpoint.AccessRemoteRead); err != nil {
		return err
	}
	if c.sink, err = c.register(size, endpoint.AccessRemoteWrite); err != nil {
		return err
	}
	return c.Connect(ctx, params)
}

// ping advertises the source and then the sink. The server answers each when it is done with it.
func (c *client) ping(ctx context.Context, round int) error {
	fillPing(c.source.Bytes(), round)
	for _, region := range []*endpoint.Region{c.source, c.sink} {
		if err := c.send(ctx, region.Handle()); err != nil {
			return err
		}
		if _, err := c.receive(ctx); err != nil {
			return err
		}
	}
	return nil
}

// fillPing writes the round's number, then the characters from A to z over and
// over, starting one further each round, and last a zero byte.
func fillPing(buf []byte, round int) {
	const letters = 'z' - 'A' + 1
	rest := buf[copy(buf, fmt.Sprintf("rdma-ping-%d: ", round)):]
	for i := range rest {
		rest[i] = byte('A' + (round+i)%letters)
	}
	buf[len(buf)-1] = 0
}
