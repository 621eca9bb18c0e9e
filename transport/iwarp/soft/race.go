//go:build race

package soft

import "sync/atomic"

// raceOrder shows the race detector that a write to a stream precedes the read of it. Package
// syscall does the same, but does not see raw system calls.
var raceOrder atomic.Uint32

func beforeWrite() { raceOrder.Add(1) }

func afterRead() { raceOrder.Load() }
