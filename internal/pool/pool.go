// Package pool lends buffers to the connections that need no registered memory. They share a few
// that stay in the processor's cache, and an idle connection holds none.
package pool

import "runtime"

// MaxSize is the capacity of the largest buffer.
const MaxSize = 264 << 10

// The sizes fit a payload of a power of two with its headers. The large ones are whole pages.
var sizes = [...]int{256, 1<<10 + 128, 4<<10 + 768, 20 << 10, 72 << 10, MaxSize}

var process = newStore(2 * runtime.NumCPU())

// Buffer is lent by Get until Put. It holds whatever its last user left.
type Buffer struct {
	Bytes []byte
	class int
	shelf *shelf // that it goes back to
}

// Get returns a buffer of at least size bytes, which is at most MaxSize.
func Get(size int) *Buffer {
	class := 0
	for sizes[class] < size {
		class++
	}
	return process.get(class)
}

// Put gives b back. It does nothing for nil.
func Put(b *Buffer) {
	if b != nil {
		process.put(b)
	}
}
