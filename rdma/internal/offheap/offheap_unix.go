//go:build unix

package offheap

import (
	"os"

	"golang.org/x/sys/unix"
)

// Alloc returns size bytes of zeros, which cost nothing until they are touched.
func Alloc(size int) ([]byte, error) {
	mem, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	return mem, os.NewSyscallError("mmap", err)
}

// Map returns the first size bytes of file, which must not be written to.
func Map(file *os.File, size int) (mem []byte, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	if err := raw.Control(func(fd uintptr) {
		mem, err = unix.Mmap(int(fd), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	}); err != nil {
		return nil, err
	}
	return mem, os.NewSyscallError("mmap", err)
}

// Free takes back a whole slice that Alloc or Map returned.
func Free(mem []byte) error { return os.NewSyscallError("munmap", unix.Munmap(mem)) }
