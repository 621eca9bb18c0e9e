package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/anyrdma/anyrdma/rdma"
)

// A request is an operation, the length of the key, the key and any value. A
// reply is a status, and then the handle of the value or the text of an error.
const (
	opGet, opPut          = 'G', 'P'
	statusOK, statusError = '+', '-'
)

func put(ctx context.Context, conn *rdma.Conn, key string, value []byte) error {
	_, err := call(ctx, conn, opPut, key, value)
	return err
}

func get(ctx context.Context, conn *rdma.Conn, key string) ([]byte, error) {
	handle, err := call(ctx, conn, opGet, key, nil)
	if err != nil {
		return nil, err
	}
	if handle.Len() > storeSize {
		return nil, fmt.Errorf("the server claims a value of %d bytes", handle.Len())
	}
	value := make([]byte, handle.Len())
	return value, conn.Read(ctx, value, handle)
}

func call(ctx context.Context, conn *rdma.Conn, op byte, key string, value []byte) (handle rdma.Handle, err error) {
	if len(key) > math.MaxUint8 {
		return handle, fmt.Errorf("a key has at most %d bytes", math.MaxUint8)
	}
	if err := conn.SendParts(ctx, []byte{op, byte(len(key))}, []byte(key), value); err != nil {
		return handle, err
	}
	reply, err := conn.Recv(ctx, nil)
	switch {
	case err != nil:
	case len(reply) == 0:
		err = errors.New("the server's reply is empty")
	case reply[0] != statusOK:
		err = errors.New(string(reply[1:]))
	default:
		err = handle.UnmarshalBinary(reply[1:])
	}
	return handle, err
}
