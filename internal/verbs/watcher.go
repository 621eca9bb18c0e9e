//go:build linux && cgo

package verbs

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// pollable puts a library's descriptor on Go's poller. It takes a duplicate,
// since both os.File and the library close what they hold.
func pollable(fd int) (*os.File, syscall.RawConn, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, nil, os.NewSyscallError("fcntl", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("fcntl", err)
	}
	file := os.NewFile(uintptr(duplicate), "rdma events")
	raw, err := file.SyscallConn()
	return file, raw, err
}

// watcher handles the events of one descriptor as they come, holding no thread between them.
type watcher struct {
	file *os.File
	mu   sync.Mutex // held while events are handled
	take func() bool
}

// watch calls take, which reports whether it found an event, whenever fd is readable.
func watch(fd int, take func() bool) (*watcher, error) {
	file, raw, err := pollable(fd)
	if err != nil {
		return nil, err
	}
	w := &watcher{file: file, take: take}
	go raw.Read(func(uintptr) bool { //nolint:errcheck // It ends when the file closes.
		w.catchUp()
		return false
	})
	return w, nil
}

// catchUp returns once every event so far has been handled.
func (w *watcher) catchUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.take() {
		continue
	}
}

// between runs f while no event is being fetched or handled.
func (w *watcher) between(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// stop returns once no handler runs, so a handler must not call it.
func (w *watcher) stop() { _ = w.file.Close() }
