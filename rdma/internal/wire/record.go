package wire

import (
	"fmt"
	"math"

	"github.com/anyrdma/anyrdma/endpoint"
)

// The sizes of a record's header and of the fixed payloads.
const (
	RecordHeaderSize = 4
	LengthSize       = 8
	HandleSize       = 20
)

// Type says what a record's payload is.
type Type uint8

// The types of record.
const (
	Message  Type = 1 // a whole message
	Begin    Type = 2 // the length of a message that follows in pieces
	Fragment Type = 3 // its next bytes
	Chunk    Type = 4 // a handle of its next bytes, in the sender's staging memory
	Loan     Type = 5 // a handle of its next bytes, in the application's memory
	Commit   Type = 6 // its last bytes, if any; only now does the message count
)

// PutRecordHeader writes the header of a record with length bytes of payload.
func PutRecordHeader(b []byte, t Type, length int) {
	order.PutUint32(b, uint32(t)<<24|uint32(length))
}

// ParseRecord parses the record at the start of b.
func ParseRecord(b []byte) (Type, []byte, error) {
	if len(b) < RecordHeaderSize {
		return 0, nil, fmt.Errorf("%d stray bytes at the end of a frame", len(b))
	}
	word, rest := order.Uint32(b), b[RecordHeaderSize:]
	t, length := Type(word>>24), int(word&(1<<24-1))
	switch {
	case length > len(rest):
		return 0, nil, fmt.Errorf("a record of %d bytes where the frame has %d left", length, len(rest))
	case t == Message, t == Fragment, t == Commit,
		t == Begin && length == LengthSize,
		(t == Chunk || t == Loan) && length == HandleSize:
		return t, rest[:length], nil
	default:
		return 0, nil, fmt.Errorf("no record has type %d and %d bytes", t, length)
	}
}

// AppendLength encodes the payload of a Begin record.
func AppendLength(b []byte, length int) []byte { return order.AppendUint64(b, uint64(length)) }

// ParseLength parses the payload of a Begin record.
func ParseLength(b []byte) uint64 { return order.Uint64(b) }

// AppendHandle encodes the payload of a Chunk or Loan record.
func AppendHandle(b []byte, h endpoint.RemoteHandle) []byte {
	b = order.AppendUint64(b, h.Addr)
	b = order.AppendUint64(b, h.Length)
	return order.AppendUint32(b, h.Key)
}

// ParseHandle parses HandleSize bytes.
func ParseHandle(b []byte) (endpoint.RemoteHandle, error) {
	h := endpoint.RemoteHandle{Addr: order.Uint64(b), Length: order.Uint64(b[8:]), Key: order.Uint32(b[16:])}
	return h, checkHandle(h)
}

func checkHandle(h endpoint.RemoteHandle) error {
	if h.Length > math.MaxUint64-h.Addr {
		return fmt.Errorf("a handle of %d bytes at %#x wraps around", h.Length, h.Addr)
	}
	return nil
}
