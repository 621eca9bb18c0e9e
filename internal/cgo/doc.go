// Package cgo loads libibverbs and librdmacm at run time and wraps the calls
// that this module makes. It holds no policy: package verbs decides what to
// call, and when.
//
// The types here are plain handles of C objects. They are as safe for
// concurrent use as the C calls, and must not be used after they are destroyed.
// With cgo off, or off Linux, only the loader and the constants exist.
package cgo

import (
	"errors"
	"sync/atomic"
)

// Reasons why the libraries cannot be loaded.
var (
	ErrUnavailable = errors.New("RDMA devices need a Linux program built with cgo (CGO_ENABLED=1)")
	ErrNoVerbs     = errors.New("cannot load libibverbs (Debian: libibverbs1 and ibverbs-providers; Red Hat: libibverbs)")
	ErrNoCM        = errors.New("cannot load librdmacm (Debian: librdmacm1; Red Hat: librdmacm)")
)

// Device is a device for which libibverbs has a provider.
type Device struct {
	Name string
	GUID uint64
}

var system atomic.Pointer[Library]

// Default returns the system's libraries. A failure is not remembered, so they
// can be installed while the program runs. It is safe for concurrent use.
func Default() (*Library, error) {
	if system.Load() == nil {
		lib, err := Open("libibverbs.so.1", "librdmacm.so.1")
		if err != nil {
			return nil, err
		}
		system.CompareAndSwap(nil, lib)
	}
	return system.Load(), nil
}
