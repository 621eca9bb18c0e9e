// Package memfault turns a fault on the program's memory into an error. A mapped file that is
// truncated, or whose storage fails, would otherwise kill the process at the next access.
package memfault

import (
	"errors"
	"runtime"
	"runtime/debug"
)

// ErrFault reports memory that could not be read or written.
var ErrFault = errors.New("local memory is not accessible, as when a mapped file is truncated or read-only")

// Error is a fault of memory that is reached by a call, and says more. It matches ErrFault and Err.
type Error struct{ Err error }

func (e Error) Error() string { return e.Err.Error() }

func (e Error) Unwrap() []error { return []error{ErrFault, e.Err} }

type raised struct{ error }

// Raise cuts a guarded function short as a fault does, and has Guard return err. It does nothing for nil.
func Raise(err error) {
	if err != nil {
		panic(raised{err})
	}
}

// Guard calls f, and returns ErrFault if a memory fault cut it short. Any other panic goes on.
// f must release its locks in deferred calls.
func Guard(f func()) (err error) {
	g := guard{before: debug.SetPanicOnFault(true)}
	defer g.end(&err)
	f()
	g.done = true
	return nil
}

// Copy is the built-in copy under Guard. After a fault it returns 0, and dst may be partly written.
func Copy(dst, src []byte) (n int, err error) {
	g := guard{before: debug.SetPanicOnFault(true)}
	defer g.end(&err)
	n, g.done = copy(dst, src), true
	return n, nil
}

// Gather is Copy for a source in several parts.
func Gather(dst []byte, parts [][]byte) (_ int, err error) {
	g := guard{before: debug.SetPanicOnFault(true)}
	defer g.end(&err)
	n := 0
	for _, part := range parts {
		n += copy(dst[n:], part)
	}
	g.done = true
	return n, nil
}

// fault is the runtime's panic for a bad address. A nil pointer's has no Addr.
type fault interface {
	runtime.Error
	Addr() uintptr
}

type guard struct {
	before bool // the goroutine's own setting
	done   bool // spares the usual case a call of recover
}

func (g *guard) end(err *error) {
	if debug.SetPanicOnFault(g.before); g.done {
		return
	}
	switch recovered := recover().(type) {
	case nil:
	case fault:
		*err = ErrFault
	case raised:
		*err = recovered.error
	default:
		panic(recovered)
	}
}
