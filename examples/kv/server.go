package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"

	"github.com/anyrdma/anyrdma/rdma"
)

// storeSize is small because a device pins the store once for each client.
const storeSize = 1 << 20

// store only ever appends, so a client can read a value while others write.
type store struct {
	memory *rdma.Buffer

	mu     sync.Mutex
	used   int
	values map[string]span
}

type span struct{ offset, length int }

func serve(ctx context.Context, listener *rdma.Listener) error {
	memory, err := rdma.NewBuffer(storeSize)
	if err != nil {
		return err
	}
	defer memory.Close()
	s := &store{memory: memory, values: map[string]span{}}
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		clients.Go(func() {
			defer conn.Close()
			if err := s.serve(ctx, conn); !errors.Is(err, io.EOF) && ctx.Err() == nil {
				log.Printf("%v: %v", conn.RemoteAddr(), err)
			}
		})
	}
}

func (s *store) serve(ctx context.Context, conn *rdma.Conn) error {
	region, err := conn.Register(s.memory, rdma.AccessRemoteRead)
	for request := []byte(nil); err == nil; {
		if request, err = conn.Recv(ctx, request); err == nil {
			err = conn.Send(ctx, s.answer(request, region.Handle()))
		}
	}
	return err
}

func (s *store) answer(request []byte, whole rdma.Handle) (reply []byte) {
	var handle rdma.Handle
	value, err := s.apply(request)
	if err == nil {
		handle, err = whole.Slice(int64(value.offset), int64(value.length))
	}
	if err == nil {
		reply, err = handle.AppendBinary([]byte{statusOK})
	}
	if err != nil {
		return append([]byte{statusError}, err.Error()...)
	}
	return reply
}

func (s *store) apply(request []byte) (span, error) {
	if len(request) < 2 || len(request) < 2+int(request[1]) || request[0] != opGet && request[0] != opPut {
		return span{}, errors.New("malformed request")
	}
	key, value := string(request[2:][:request[1]]), request[2:][request[1]:]
	s.mu.Lock()
	defer s.mu.Unlock()
	if request[0] == opPut {
		// The key is charged too, which bounds the index.
		if len(request) > storeSize-s.used {
			return span{}, errors.New("the store is full")
		}
		s.values[key] = span{s.used, copy(s.memory.Bytes()[s.used:], value)}
		s.used += len(request)
	}
	found, ok := s.values[key]
	if !ok {
		return span{}, fmt.Errorf("no such key: %q", key)
	}
	return found, nil
}
