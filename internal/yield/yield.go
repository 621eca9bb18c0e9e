// Package yield keeps busy-polling goroutines from starving what they wait for,
// and from being preempted.
package yield

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// patience is a short run of empty polls. A yield that finds nothing to run costs
	// little, and the kernel threads of a software device may be waiting for this core.
	patience = 64
	// turn is safely below the 10 ms after which the runtime preempts a goroutine. If
	// that finds it in C, the runtime moves its processor to another thread, and then
	// wakes its monitor every 20 µs for a while. Yielding in time costs much less.
	turn = 7 * time.Millisecond
)

var (
	pollers atomic.Int64
	epoch   = time.Now()
)

// Poller belongs to one goroutine at a time. Its zero value is ready for use.
type Poller struct{ turnEnds time.Duration }

// Until calls done until it returns true. Each time its patience runs out it lets
// other threads run: without that, two pollers on one core exchange a message per
// time slice. It makes way for other goroutines once a turn, and more often only if
// pollers hold every processor, since doing so wakes a thread, and may move this
// goroutine onto its peer's core.
func (p *Poller) Until(done func() bool) {
	if p.poll(done) {
		return
	}
	pollers.Add(1)
	defer pollers.Add(-1)
	for {
		if pollers.Load() >= int64(runtime.GOMAXPROCS(0)) {
			runtime.Gosched()
		}
		if thread(); p.poll(done) {
			return
		}
	}
}

func (p *Poller) poll(done func() bool) bool {
	if now := time.Since(epoch); now >= p.turnEnds {
		p.turnEnds = now + turn
		runtime.Gosched()
	}
	for range patience {
		if done() {
			return true
		}
	}
	return false
}
