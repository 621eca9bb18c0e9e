package soft

import "github.com/anyrdma/anyrdma/transport/iwarp/internal/wire"

const (
	// batchSize keeps a batch in the cache between its CRC and the kernel's copy.
	batchSize = 5 * wire.MaxFrame
	maxPieces = 256
	// maxCopied is the size up to which copying bytes is cheaper than pointing the kernel at them.
	maxCopied = 2048
)

// batch is the frames for one system call: pieces of its own store, between pieces of the
// caller's memory.
type batch struct {
	staged []byte // the part of store in use
	cut    int    // staged[:cut] is in pieces
	lent   int    // bytes of the caller's memory

	pieces      [maxPieces][]byte
	first, last int // pieces[first:last] are unwritten
	sent        int

	store [batchSize]byte
}

var batches pool[batch]

func (b *batch) reset() {
	clear(b.pieces[:b.last])
	b.staged, b.cut, b.lent, b.first, b.last, b.sent = b.store[:0], 0, 0, 0, 0, 0
}

// hasRoom reports whether any frame fits.
func (b *batch) hasRoom() bool {
	return len(b.staged)+b.lent+wire.MaxFrame <= batchSize && b.last+2*maxSegments < maxPieces
}

// seal makes a piece of what was staged since the last one.
func (b *batch) seal() {
	if b.cut < len(b.staged) {
		b.pieces[b.last], b.cut = b.staged[b.cut:], len(b.staged)
		b.last++
	}
}

func (b *batch) unwritten() [][]byte { return b.pieces[b.first:b.last] }

// advance drops n written bytes, and reports whether that was all.
func (b *batch) advance(n int) bool {
	b.sent += n
	for ; b.first < b.last; b.first++ {
		piece := b.pieces[b.first]
		if n < len(piece) {
			b.pieces[b.first] = piece[n:]
			return false
		}
		n -= len(piece)
	}
	return true
}

// addCopied adds a frame with a copy of the next n bytes of from.
func (b *batch) addCopied(f *wire.Framing, h *wire.Header, from *span, n int) {
	start := len(b.staged)
	frame := wire.Begin(b.staged, h, n)
	for n > 0 {
		part := from.take(n)
		frame, n = append(frame, part...), n-len(part)
	}
	b.staged = f.End(frame, start)
}

// addLent adds an unmarked frame that points to the next n bytes of from, where they are not few.
func (b *batch) addLent(f *wire.Framing, h *wire.Header, from *span, n int) {
	start, segment := len(b.staged), h.Size()+n
	b.staged = wire.Begin(b.staged, h, n)
	sum := f.Sum(0, b.staged[start:])
	for n > 0 {
		part := from.take(n)
		sum, n = f.Sum(sum, part), n-len(part)
		if len(part) <= maxCopied {
			b.staged = append(b.staged, part...)
			continue
		}
		b.seal()
		b.pieces[b.last] = part
		b.last++
		b.lent += len(part)
	}
	b.staged = f.AppendTrailer(b.staged, segment, sum)
}
