package soft

import (
	"io"
	"net"
	"os"
	"syscall"
)

// socket is a TCP connection that can be read and written without blocking, which is what lets a
// polling goroutine do the work itself. Any other stream takes the general path, where a
// goroutine for each direction blocks in it.
type socket struct {
	// file parks goroutines on Go's poller. Unlike a net.Conn, it allocates nothing when a
	// deadline wakes one.
	file *os.File
	raw  syscall.RawConn
	// fd is valid for whoever holds a lock of the connection and has seen that it has not ended.
	fd uintptr
}

// adopt takes over stream. It returns a socket if it can, and in any case what to read and close.
func adopt(stream net.Conn) (*socket, io.ReadWriteCloser) {
	tcp, ok := stream.(*net.TCPConn)
	if !ok || !hasSockets {
		return nil, stream
	}
	_ = tcp.SetNoDelay(true) // It only affects speed.
	file, err := tcp.File()
	if err != nil {
		return nil, stream
	}
	s := &socket{file: file}
	if s.raw, err = file.SyscallConn(); err != nil || s.raw.Control(func(fd uintptr) { s.fd = fd }) != nil {
		_ = file.Close()
		return nil, stream
	}
	_ = tcp.Close()
	return s, file
}

// closeWrite sends the end of the stream, and reports whether the stream is still open for reading.
func (c *conn) closeWrite() bool {
	if c.socket != nil {
		return c.socket.closeWrite() == nil
	}
	half, ok := c.stream.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}
