// Package yield keeps busy-polling goroutines from starving what they wait for.
package yield

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// patience is longer than any round trip for which polling is worth a core.
	patience      = 250 * time.Microsecond
	pollsPerClock = 64
)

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
	for start := time.Now(); !poll(done); {
		if time.Since(start) > patience {
			if pollers.Load() >= int64(runtime.GOMAXPROCS(0)) {
				runtime.Gosched()
			}
			thread()
			start = time.Now()
		}
	}
}

func poll(done func() bool) bool {
	for range pollsPerClock {
		if done() {
			return true
		}
	}
	return false
}
