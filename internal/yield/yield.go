// Package yield keeps busy-polling goroutines from starving what they wait for.
package yield

import (
	"runtime"
	"sync/atomic"
)

// patience is a short run of empty polls. A yield that finds nothing to run costs
// little, and the kernel threads of a software device may be waiting for this core.
const patience = 64

var pollers atomic.Int64

// Until calls done until it returns true. Each time its patience runs out it lets
// other threads run: without that, two pollers on one core exchange a message per
// time slice. It makes way for other goroutines only if pollers hold every processor,
// since doing so wakes a thread, and may move this goroutine onto its peer's core.
func Until(done func() bool) {
	if poll(done) {
		return
	}
	pollers.Add(1)
	defer pollers.Add(-1)
	for {
		if pollers.Load() >= int64(runtime.GOMAXPROCS(0)) {
			runtime.Gosched()
		}
		if thread(); poll(done) {
			return
		}
	}
}

func poll(done func() bool) bool {
	for range patience {
		if done() {
			return true
		}
	}
	return false
}
