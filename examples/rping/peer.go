package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
)

// messageSize is the length of every Send: an address of 8 bytes, a key of 4
// and a length of 4, all big-endian. The server's messages are only signals.
const messageSize = 16

// Both sides have one Read in flight at most.
var params = endpoint.Params{InboundReads: 1, OutboundReads: 1}

// peer is one side of a connection, with one operation and one receive at a time.
type peer struct {
	*endpoint.Endpoint
	domain        *endpoint.Domain
	sends, recvs  *endpoint.CompletionQueue
	inbox, outbox endpoint.Segment
	opened        []io.Closer
}

// open makes the endpoint, and posts a receive so that it is there before the
// other side can send. Call close even if it fails.
func (p *peer) open(from endpoint.Pending) (err error) {
	adapter := from.Adapter()
	if p.domain, err = adapter.NewDomain(); err != nil {
		return err
	}
	p.opened = append(p.opened, p.domain)
	for _, queue := range []**endpoint.CompletionQueue{&p.sends, &p.recvs} {
		if *queue, err = adapter.NewCompletionQueue(endpoint.QueueConfig{Size: 1}); err != nil {
			return err
		}
		p.opened = append(p.opened, *queue)
	}
	mail, err := p.register(2*messageSize, endpoint.AccessRecv)
	if err != nil {
		return err
	}
	p.inbox, p.outbox = mail.Segment(0, messageSize), mail.Segment(messageSize, 2*messageSize)
	p.Endpoint, err = from.NewEndpoint(endpoint.Config{
		Domain: p.domain, Queue: p.sends, RecvQueue: p.recvs, SendDepth: 1, RecvDepth: 1,
	})
	if err != nil {
		return err
	}
	return p.postRecv()
}

func (p *peer) register(size int, access endpoint.Access) (*endpoint.Region, error) {
	region, err := p.domain.Register(make([]byte, size), access)
	if err == nil {
		p.opened = append(p.opened, region)
	}
	return region, err
}

// close frees the endpoint first, so that nothing uses the rest.
func (p *peer) close() {
	if p.Endpoint != nil {
		p.Close()
	}
	for _, object := range slices.Backward(p.opened) {
		object.Close()
	}
}

func (p *peer) postRecv() error {
	_, err := p.PostRecv([]endpoint.Recv{{Local: p.inbox}})
	return err
}

// do posts one operation and waits for its completion.
func (p *peer) do(ctx context.Context, op endpoint.Op) error {
	if _, err := p.PostSend([]endpoint.Op{op}); err != nil {
		return err
	}
	_, err := await(ctx, p.sends)
	return err
}

func (p *peer) send(ctx context.Context, handle endpoint.RemoteHandle) error {
	binary.BigEndian.PutUint64(p.outbox.Bytes, handle.Addr)
	binary.BigEndian.PutUint32(p.outbox.Bytes[8:], handle.Key)
	binary.BigEndian.PutUint32(p.outbox.Bytes[12:], uint32(handle.Length))
	return p.do(ctx, endpoint.Op{Kind: endpoint.OpSend, Local: p.outbox})
}

// receive waits for a message and posts the receive for the next.
func (p *peer) receive(ctx context.Context) (endpoint.RemoteHandle, error) {
	length, err := await(ctx, p.recvs)
	if err != nil {
		return endpoint.RemoteHandle{}, err
	}
	if length != messageSize {
		return endpoint.RemoteHandle{}, fmt.Errorf("the peer sent %d bytes, but rping's messages have %d", length, messageSize)
	}
	handle := endpoint.RemoteHandle{
		Addr:   binary.BigEndian.Uint64(p.inbox.Bytes),
		Key:    binary.BigEndian.Uint32(p.inbox.Bytes[8:]),
		Length: uint64(binary.BigEndian.Uint32(p.inbox.Bytes[12:])),
	}
	// A message still counts if its sender has left since.
	if err := p.postRecv(); !errors.Is(err, endpoint.CauseDisconnected) {
		return handle, err
	}
	return handle, nil
}

// await returns the length in the next completion.
func await(ctx context.Context, queue *endpoint.CompletionQueue) (int, error) {
	var done [1]endpoint.Completion
	if _, err := queue.Wait(ctx, done[:]); err != nil {
		return 0, err
	}
	return done[0].Length, done[0].Err()
}

func (p *peer) describe(w io.Writer) {
	route := p.Route()
	fmt.Fprintf(w, "connected to %v over %v: %s\n", route.Remote, route.Transport, route.Reason)
}

// text returns the C string at the start of buf, without its zero byte.
func text(buf []byte) []byte {
	before, _, _ := bytes.Cut(buf, []byte{0})
	return before
}
