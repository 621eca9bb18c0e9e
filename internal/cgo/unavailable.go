//go:build !linux || !cgo

package cgo

// Library is a loaded pair of libraries, which this build cannot have.
type Library struct{}

// Open fails with ErrUnavailable.
func Open(_, _ string) (*Library, error) { return nil, ErrUnavailable }

// Devices fails with ErrUnavailable.
func (*Library) Devices() ([]Device, error) { return nil, ErrUnavailable }
