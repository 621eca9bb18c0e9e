// Package mpa carries DDP segments on a stream of bytes (RFC 5044), between package rdmap and TCP.
//
// A [Batch] and a [Reader] do no I/O, so that their owner can use a socket without blocking.
// A [Stream] puts the two directions on any blocking connection.
package mpa

import (
	"slices"

	"github.com/anyrdma/anyrdma/internal/pool"
	"github.com/anyrdma/anyrdma/transport/internal/rdmap"
	"github.com/anyrdma/anyrdma/transport/internal/wire"
)

const (
	// MaxCopied is the size up to which copying bytes is cheaper than pointing the kernel at them.
	MaxCopied = 2048
	// fullSize keeps a batch in the cache between its CRC and the kernel's copy.
	fullSize  = 4 * wire.MaxFrame
	maxPieces = 256
	// frameOverhead is the most that a frame has besides its payload and markers.
	frameOverhead = wire.LengthSize + wire.UntaggedSize + 7
)

// Batch is the frames for one system call: pieces of buffers from the pool, between pieces of the
// caller's memory. It is an [rdmap.Output].
type Batch struct {
	Framing wire.Framing

	buffers []*pool.Buffer
	staged  []byte // the bytes in the last buffer that are in no piece yet
	pieces  [][]byte
	first   int // the pieces before it are written
	size    int

	// sound is where the frame that is being added began.
	sound struct {
		pieces int
		staged []byte
	}
}

// Empty reports whether there is nothing to write.
func (b *Batch) Empty() bool { return b.size == 0 }

// HasRoom implements [rdmap.Output].
func (b *Batch) HasRoom() bool {
	return b.size <= fullSize && len(b.pieces)+2*rdmap.MaxSpanParts < maxPieces
}

// Add implements [rdmap.Output].
func (b *Batch) Add(h *wire.Header, from *rdmap.Span, n int, stable bool) {
	b.sound.pieces, b.sound.staged = len(b.pieces), b.staged
	if stable && n > MaxCopied && !b.Framing.Markers {
		b.addLent(h, from, n)
	} else {
		b.reserve(b.Framing.MostSize(n))
		b.staged = appendFrame(b.staged, &b.Framing, h, from, n)
	}
	b.size += frameOverhead + n
}

// AddCopy is Add for a payload that cannot fault.
func (b *Batch) AddCopy(h *wire.Header, payload []byte) {
	b.reserve(b.Framing.MostSize(len(payload)))
	b.staged = b.Framing.End(append(wire.Begin(b.staged, h, len(payload)), payload...), len(b.staged))
	b.size += frameOverhead + len(payload)
}

// appendFrame appends a frame with a copy of the next n bytes of from.
func appendFrame(b []byte, f *wire.Framing, h *wire.Header, from *rdmap.Span, n int) []byte {
	start := len(b)
	b = slices.Grow(wire.Begin(b, h, n), n)
	from.CopyTo(b[len(b):][:n])
	return f.End(b[:len(b)+n], start)
}

// addLent adds an unmarked frame that points to the next n bytes of from, where they are not few.
func (b *Batch) addLent(h *wire.Header, from *rdmap.Span, n int) {
	b.reserve(frameOverhead)
	start, segment := len(b.staged), h.Size()+n
	b.staged = wire.Begin(b.staged, h, n)
	sum := b.Framing.Sum(0, b.staged[start:])
	for n > 0 {
		part := from.Take(n)
		sum, n = b.Framing.Sum(sum, part), n-len(part)
		if len(part) <= MaxCopied {
			b.reserve(len(part) + frameOverhead)
			b.staged = append(b.staged, part...)
		} else {
			b.seal()
			b.pieces = append(b.pieces, part)
		}
	}
	b.staged = b.Framing.AppendTrailer(b.staged, segment, sum)
}

// Retract removes the frame whose Add was cut short by a fault on the caller's memory.
func (b *Batch) Retract() {
	clear(b.pieces[b.sound.pieces:])
	b.pieces, b.staged = b.pieces[:b.sound.pieces], b.sound.staged
}

// reserve makes room for n more staged bytes. Each buffer is larger than the last, so that a lone
// message stays in a few lines of the cache and a long run is few pieces.
func (b *Batch) reserve(n int) {
	if cap(b.staged)-len(b.staged) >= n {
		return
	}
	if last := len(b.buffers) - 1; last >= 0 {
		n = max(n, min(len(b.buffers[last].Bytes)+1, pool.MaxSize))
	}
	b.seal()
	buffer := pool.Get(n)
	b.buffers, b.staged = append(b.buffers, buffer), buffer.Bytes[:0]
}

// seal makes a piece of what was staged since the last one.
func (b *Batch) seal() {
	if n := len(b.staged); n > 0 {
		b.pieces, b.staged = append(b.pieces, b.staged), b.staged[n:]
	}
}

// Unwritten returns what to write next. No piece is empty.
func (b *Batch) Unwritten() [][]byte {
	b.seal()
	return b.pieces[b.first:]
}

// Advance drops n bytes that have been written, and reports whether that was all.
func (b *Batch) Advance(n int) bool {
	for ; b.first < len(b.pieces); b.first++ {
		piece := b.pieces[b.first]
		if n < len(piece) {
			b.pieces[b.first] = piece[n:]
			return false
		}
		n -= len(piece)
	}
	b.Reset()
	return true
}

// Detach replaces what is unwritten with a copy, so that none of it is the caller's memory.
func (b *Batch) Detach() {
	rest := slices.Concat(b.Unwritten()...)
	if b.Reset(); len(rest) > 0 {
		b.pieces, b.size = append(b.pieces, rest), len(rest)
	}
}

// Reset empties b, and gives its buffers back.
func (b *Batch) Reset() {
	for _, buffer := range b.buffers {
		pool.Put(buffer)
	}
	clear(b.buffers)
	clear(b.pieces)
	b.buffers, b.pieces, b.staged, b.sound.staged, b.first, b.size = b.buffers[:0], b.pieces[:0], nil, nil, 0, 0
}
