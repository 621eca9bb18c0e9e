// Package yield keeps a busy-polling goroutine from starving what it waits for.
package yield

import "runtime"

// Processor lets other goroutines run, and then other threads. Without the
// latter, two pollers on one core exchange a message per time slice.
func Processor() {
	runtime.Gosched()
	thread()
}
