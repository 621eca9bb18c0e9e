package main

import (
	"bytes"
	"errors"
	"io"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
	"github.com/buildbarn/go-xdr/pkg/runtime"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
)

// The library's types encode whole messages. Two kinds of field are taken
// singly instead: bulk data, which the library would copy, and names, which it
// limits to ASCII.

// The procedures of RFC 1813.
const (
	procNull = iota
	procGetattr
	procSetattr
	procLookup
	procAccess
	procReadlink
	procRead
	procWrite
	procCreate
	procMkdir
	procSymlink
	procMknod
	procRemove
	procRmdir
	procRename
	procLink
	procReaddir
	procReaddirplus
	procFsstat
	procFsinfo
	procPathconf
	procCommit
)

// maxTransfer is the most data in one READ or WRITE.
const maxTransfer = 1 << 20

// encoder builds a message. Its first error sticks.
type encoder struct {
	rpcrdma.Body
	err error
}

func (e *encoder) Write(p []byte) (int, error) {
	e.XDR = append(e.XDR, p...)
	return len(p), nil
}

func (e *encoder) check(_ int64, err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *encoder) put(values ...io.WriterTo) {
	for _, value := range values {
		e.check(value.WriteTo(e))
	}
}

func (e *encoder) bool(v bool)     { e.check(runtime.WriteBool(e, v)) }
func (e *encoder) uint32(v uint32) { e.check(runtime.WriteUnsignedInt(e, v)) }
func (e *encoder) uint64(v uint64) { e.check(runtime.WriteUnsignedHyper(e, v)) }
func (e *encoder) string(v string) {
	e.check(runtime.WriteVariableLengthOpaque(e, maxTransfer, []byte(v)))
}

func (e *encoder) where(dir nfsv3.NfsFh3, name string) {
	e.put(&dir)
	e.string(name)
}

// decoder takes a message apart. Its first error sticks, and empties it.
type decoder struct {
	rest *bytes.Buffer
	err  error
}

func newDecoder(message []byte) *decoder { return &decoder{rest: bytes.NewBuffer(message)} }

func (d *decoder) fail(err error) {
	if d.err == nil && err != nil {
		d.err = err
		d.rest.Reset()
	}
}

func (d *decoder) get(value io.ReaderFrom) {
	_, err := value.ReadFrom(d.rest)
	d.fail(err)
}

// decode runs one of the library's Read functions.
func decode[T any](d *decoder, read func(io.Reader) (T, int64, error)) T {
	value, _, err := read(d.rest)
	d.fail(err)
	return value
}

func (d *decoder) bool() bool     { return decode(d, runtime.ReadBool) }
func (d *decoder) uint32() uint32 { return decode(d, runtime.ReadUnsignedInt) }
func (d *decoder) uint64() uint64 { return decode(d, runtime.ReadUnsignedHyper) }
func (d *decoder) string() string { return string(d.opaque()) }

// opaque returns a part of the message, not a copy.
func (d *decoder) opaque() []byte {
	length := d.uint32()
	if int64(length) > int64(d.rest.Len()) {
		d.fail(errors.New("opaque data is longer than its message"))
		return nil
	}
	return d.rest.Next(int(length+3) &^ 3)[:length]
}

func (d *decoder) handle() (handle nfsv3.NfsFh3) {
	d.get(&handle)
	return handle
}

func (d *decoder) where() nfsv3.Diropargs3 {
	return nfsv3.Diropargs3{Dir: d.handle(), Name: d.string()}
}
