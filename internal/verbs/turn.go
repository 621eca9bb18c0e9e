//go:build linux && cgo

package verbs

import "time"

const (
	// turnLength is safely below the 10 ms after which Go's runtime preempts a goroutine.
	// If it finds one in C, as it would a poller, it moves the processor to another
	// thread and then wakes its monitor every 20 µs for a while. A yield costs much less.
	turnLength    = 7 * time.Millisecond
	pollsPerClock = 32
)

// turn is how long a goroutine has been polling without a break.
type turn struct {
	emptyPolls uint
	began      time.Time
}

// isOver counts an empty poll, and reports whether it is time to yield.
func (t *turn) isOver() bool {
	if t.emptyPolls++; t.emptyPolls%pollsPerClock != 0 {
		return false
	}
	if t.began.IsZero() {
		t.began = time.Now()
	} else if time.Since(t.began) >= turnLength {
		*t = turn{}
		return true
	}
	return false
}
