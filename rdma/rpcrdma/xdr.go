package rpcrdma

import (
	"encoding/binary"
	"errors"
)

const wordSize = 4

var errTruncated = errors.New("the message ends too soon")

// reader decodes XDR. Its first error sticks, and from then on it yields zeros.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) word() uint32 {
	if len(r.rest) < wordSize {
		r.fail(errTruncated)
		return 0
	}
	word := binary.BigEndian.Uint32(r.rest)
	r.rest = r.rest[wordSize:]
	return word
}

// more reads the flag that says whether a list goes on.
func (r *reader) more() bool {
	flag := r.word()
	if flag > 1 {
		r.fail(errors.New("a list's flag is neither 0 nor 1"))
	}
	return flag == 1
}

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = binary.BigEndian.AppendUint32(b, word)
	}
	return b
}

// padding is what follows n bytes of opaque data.
func padding(n int) int { return -n & (wordSize - 1) }

func appendPadded(b, data []byte) []byte {
	return append(append(b, data...), make([]byte, padding(len(data)))...)
}
