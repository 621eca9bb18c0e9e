//go:build !linux

package device

import (
	"errors"
	"io"
	"net/netip"
)

func outgoingLink(netip.Addr) string { return "" }

func vlanID(string) int { return 0 }

// WatchLinks works only on Linux.
func WatchLinks() (io.ReadCloser, error) { return nil, errors.ErrUnsupported }
