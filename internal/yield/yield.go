// Package yield keeps busy-polling goroutines from starving what they wait for.
package yield

import (
	"runtime"
	"sync/atomic"
)

// pollsPerYield is some tens of microseconds of empty polls.
const pollsPerYield = 64

var pollers atomic.Int64

// Until calls done until it returns true. Now and then it lets other threads
// run: without that, two pollers on one core exchange a message per time slice.
// It makes way for other goroutines only if pollers hold every processor, since
// doing so wakes a thread, and may move this goroutine onto its peer's core.
func Until(done func() bool) {
	pollers.Add(1)
	defer pollers.Add(-1)
	for polls := 1; !done(); polls++ {
		if polls%pollsPerYield == 0 {
			if pollers.Load() >= int64(runtime.GOMAXPROCS(0)) {
				runtime.Gosched()
			}
			thread()
		}
	}
}
