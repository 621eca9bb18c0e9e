//go:build !linux

package main

import "math"

const unlimited = math.MaxUint64

// lockedMemoryLimit does not matter where no device can be used.
func lockedMemoryLimit() uint64 { return unlimited }
