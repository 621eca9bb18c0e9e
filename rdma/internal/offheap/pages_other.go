//go:build !linux

package offheap

import "math"

// KeepSparse matters only on Linux.
func KeepSparse([]byte) {}

// LockLimit has no bound, since nothing is pinned on this system.
func LockLimit() uint64 { return math.MaxUint64 }
