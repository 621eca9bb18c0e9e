//go:build !unix

package offheap

import "os"

// Alloc uses the Go heap, since no device is reachable on this system.
func Alloc(size int) ([]byte, error) { return make([]byte, size), nil }

// Map reads the first size bytes of file.
func Map(file *os.File, size int) ([]byte, error) {
	mem := make([]byte, size)
	_, err := file.ReadAt(mem, 0)
	return mem, err
}

// Free leaves mem to the garbage collector.
func Free([]byte) error { return nil }
