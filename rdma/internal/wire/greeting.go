// Package wire encodes and parses the protocol of package rdma, which
// docs/protocol.md describes. It checks form; the connection checks meaning.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/anyrdma/anyrdma/endpoint"
)

const (
	// Version is the one protocol version that this package speaks.
	Version = 1
	// MaxPrivateData is what a greeting leaves of InfiniBand's 56 bytes.
	MaxPrivateData = 48

	magic        = "ARDM"
	greetingSize = 8
)

var order = binary.BigEndian

// Code is what a greeting asks for, or how it answers.
type Code uint8

// The codes.
const (
	WantMessages Code = 0x01
	WantStream   Code = 0x02

	Accepted    Code = 0x80
	Rejected    Code = 0x81
	BadVersion  Code = 0x82
	WrongMode   Code = 0x83
	Unavailable Code = 0x84
)

// Greeting opens the private data of a connect, accept or reject. Its layout
// is the same in every version.
type Greeting struct {
	Oldest, Newest uint8
	Code           Code
	PrivateData    []byte
}

// Greet returns this version's greeting.
func Greet(code Code, privateData []byte) Greeting {
	return Greeting{Oldest: Version, Newest: Version, Code: code, PrivateData: privateData}
}

// Compatible reports whether the sender of g speaks Version.
func (g Greeting) Compatible() bool { return g.Oldest <= Version && Version <= g.Newest }

// Append encodes g.
func (g Greeting) Append(b []byte) []byte {
	b = append(b, magic...)
	b = append(b, g.Oldest, g.Newest, byte(g.Code), byte(len(g.PrivateData)))
	return append(b, g.PrivateData...)
}

// ErrForeign means that private data does not begin with a greeting.
var ErrForeign = errors.New("the peer does not speak the anyrdma protocol")

// ParseGreeting also returns what follows the greeting, which may be padding.
func ParseGreeting(b []byte) (Greeting, []byte, error) {
	if len(b) < greetingSize || string(b[:len(magic)]) != magic {
		return Greeting{}, nil, ErrForeign
	}
	length, rest := int(b[7]), b[greetingSize:]
	if length > min(len(rest), MaxPrivateData) {
		return Greeting{}, nil, fmt.Errorf("%w: its greeting claims %d bytes of private data", ErrForeign, length)
	}
	return Greeting{Oldest: b[4], Newest: b[5], Code: Code(b[6]), PrivateData: rest[:length:length]}, rest[length:], nil
}

// The bounds of Terms.
const (
	MinFrameSize = 256
	MaxFrameSize = 1 << 24
	MaxDepth     = 1024
	// ProbeSize is how many bytes a probe reads.
	ProbeSize = 8

	termsSize = 28
)

// Terms is what one side can receive.
type Terms struct {
	// FrameSize is the size of its receive buffers.
	FrameSize int
	// Depth is how many data frames it holds.
	Depth      int
	MaxMessage int
	// Probe names memory that the other side may Read at any time.
	Probe endpoint.RemoteHandle
}

// Append encodes t.
func (t Terms) Append(b []byte) []byte {
	b = order.AppendUint32(b, uint32(t.FrameSize))
	b = order.AppendUint32(b, uint32(t.Depth))
	b = order.AppendUint64(b, uint64(t.MaxMessage))
	b = order.AppendUint64(b, t.Probe.Addr)
	return order.AppendUint32(b, t.Probe.Key)
}

// ParseTerms ignores what follows the terms.
func ParseTerms(b []byte) (Terms, error) {
	if len(b) < termsSize {
		return Terms{}, fmt.Errorf("terms of %d bytes, not %d", len(b), termsSize)
	}
	size, depth := order.Uint32(b), order.Uint32(b[4:])
	if size < MinFrameSize || size > MaxFrameSize || depth < 1 || depth > MaxDepth {
		return Terms{}, fmt.Errorf("terms of %d frames of %d bytes are out of range", depth, size)
	}
	probe := endpoint.RemoteHandle{Addr: order.Uint64(b[16:]), Key: order.Uint32(b[24:]), Length: ProbeSize}
	return Terms{
		FrameSize: int(size), Depth: int(depth), Probe: probe,
		MaxMessage: int(min(order.Uint64(b[8:]), math.MaxInt)),
	}, checkHandle(probe)
}
