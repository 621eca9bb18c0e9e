package flow

import (
	"cmp"
	"errors"
	"slices"

	"github.com/anyrdma/anyrdma/internal/memfault"
	"github.com/anyrdma/anyrdma/internal/pool"
	"github.com/anyrdma/anyrdma/internal/ring"
)

const (
	// maxGaps is far more than the frames that all paths can have in flight.
	maxGaps = 8192
	// spillBlock is the size of the blocks in which a long lane waits.
	spillBlock = 64 << 10
)

// arrival is some of a lane's bytes, in the receive buffer that they came in or in a block of the pool.
type arrival struct {
	offset uint64
	bytes  []byte
	path   *Path // whose buffer it is, or nil
	buffer int
	block  *pool.Buffer
}

func (a *arrival) end() uint64 { return a.offset + uint64(len(a.bytes)) }

// startAt drops the bytes before offset.
func (a *arrival) startAt(offset uint64) {
	if offset > a.offset {
		a.offset, a.bytes = offset, a.bytes[min(offset-a.offset, uint64(len(a.bytes))):]
	}
}

func (a *arrival) free() {
	if a.path != nil {
		a.path.release(a.buffer)
	} else {
		pool.Put(a.block)
	}
	a.bytes, a.path, a.block = nil, nil, nil
}

// spill moves a out of its receive buffer: behind before, which may be nil, as far as that has room.
// It reports whether any of a is left. A block that fits there whole is moved too, so that few bytes
// cannot hold many blocks.
func (a *arrival) spill(before *arrival) bool {
	size, follows := len(a.bytes), before != nil && before.end() == a.offset
	if a.path == nil && (!follows || size > cap(before.bytes)-len(before.bytes)) {
		return true
	}
	if follows {
		n := min(size, cap(before.bytes)-len(before.bytes))
		before.bytes = append(before.bytes, a.bytes[:n]...)
		a.startAt(before.end())
		size = max(len(a.bytes), min(2*len(before.block.Bytes), spillBlock))
	}
	rest := arrival{offset: a.offset}
	if len(a.bytes) > 0 {
		rest.block = pool.Get(size)
		rest.bytes = rest.block.Bytes[:copy(rest.block.Bytes, a.bytes)]
	}
	a.free()
	*a = rest
	return rest.block != nil
}

// recvLane puts the bytes of a lane in order, drops repeats, and holds the rest until they are consumed.
type recvLane struct {
	runs    ring.Ring[arrival]
	spilled uint64    // the position before which no run is in a receive buffer
	early   []arrival // beyond a gap, in order and without overlap

	consumed, arrived uint64
	midRun            bool // the last read began and ended within one run
}

func (l *recvLane) available() int { return int(l.arrived - l.consumed) }

// add takes a, whose buffer it frees in time.
func (l *recvLane) add(a *arrival) error {
	if a.offset > l.arrived {
		return l.addEarly(a)
	}
	l.push(a)
	n := 0
	for ; n < len(l.early) && l.early[n].offset <= l.arrived; n++ {
		l.push(&l.early[n])
	}
	if n > 0 {
		l.early = slices.Delete(l.early, 0, n)
	}
	return nil
}

func (l *recvLane) push(a *arrival) {
	if a.startAt(l.arrived); len(a.bytes) == 0 {
		a.free()
		return
	}
	*l.runs.Add(), l.arrived = *a, a.end()
}

func (l *recvLane) addEarly(a *arrival) error {
	from, _ := slices.BinarySearchFunc(l.early, a.offset+1, func(e arrival, offset uint64) int { return cmp.Compare(e.offset, offset) })
	if from > 0 {
		a.startAt(l.early[from-1].end())
	}
	to := from
	for ; to < len(l.early) && l.early[to].end() <= a.end() && len(a.bytes) > 0; to++ {
		l.early[to].free()
	}
	if to < len(l.early) && l.early[to].offset < a.end() {
		a.bytes = a.bytes[:l.early[to].offset-a.offset]
	}
	if len(a.bytes) == 0 {
		a.free()
		return nil
	}
	if l.early = slices.Replace(l.early, from, to, *a); len(l.early) > maxGaps {
		return errors.New("frames with more gaps between them than its paths could leave")
	}
	return nil
}

// peek returns the next len(scratch) bytes, which have arrived. It uses scratch if they lie in several runs.
func (l *recvLane) peek(scratch []byte) []byte {
	if first := l.runs.Front().bytes; len(first) >= len(scratch) {
		return first[:len(scratch)]
	}
	for at, n := l.runs.Head(), 0; n < len(scratch); at++ {
		n += copy(scratch[n:], l.runs.At(at).bytes)
	}
	return scratch
}

// readAfter consumes skip bytes, and then the next into dst. All have arrived. It fails if dst cannot be written.
func (l *recvLane) readAfter(skip int, dst []byte) error {
	n := skip + len(dst)
	if l.midRun = false; n == 0 || n > len(l.runs.Front().bytes) {
		return l.readAcross(skip, dst)
	}
	first := l.runs.Front()
	_, err := memfault.Copy(dst, first.bytes[skip:])
	if l.consumed += uint64(n); n < len(first.bytes) {
		first.bytes, first.offset, l.midRun = first.bytes[n:], l.consumed, true
	} else {
		l.runs.Pop().free()
	}
	return err
}

func (l *recvLane) readAcross(skip int, dst []byte) error {
	for l.skip(skip); len(dst) > 0; {
		n, err := memfault.Copy(dst, l.runs.Front().bytes)
		if err != nil {
			return err
		}
		l.skip(n)
		dst = dst[n:]
	}
	return nil
}

// skip consumes n bytes that have arrived.
func (l *recvLane) skip(n int) {
	l.consumed += uint64(n)
	for !l.runs.Empty() && l.runs.Front().end() <= l.consumed {
		l.runs.Pop().free()
	}
	if !l.runs.Empty() {
		l.runs.Front().startAt(l.consumed)
	}
}

// spill frees every receive buffer that the lane holds.
func (l *recvLane) spill() {
	kept := max(l.spilled, l.runs.Head())
	for at := kept; at != l.runs.Tail(); at++ {
		var before *arrival
		if kept != l.runs.Head() {
			before = l.runs.At(kept - 1)
		}
		a := *l.runs.At(at)
		if *l.runs.At(at) = (arrival{}); a.spill(before) {
			*l.runs.At(kept) = a
			kept++
		}
	}
	l.runs.Truncate(kept)
	l.spilled = kept

	early := l.early[:0]
	for _, a := range l.early {
		var before *arrival
		if len(early) > 0 {
			before = &early[len(early)-1]
		}
		if a.spill(before) {
			early = append(early, a)
		}
	}
	clear(l.early[len(early):])
	l.early = early
}

// drop discards all that the lane holds.
func (l *recvLane) drop() {
	l.skip(l.available())
	for i := range l.early {
		l.early[i].free()
	}
	l.early = nil
}
