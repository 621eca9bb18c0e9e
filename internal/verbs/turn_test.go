//go:build linux && cgo

package verbs

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPollerYieldsJustBeforeItWouldBePreempted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const preemption = 10 * time.Millisecond
		var poller turn
		for range 3 {
			start := time.Now()
			for !poller.isOver() && time.Since(start) < preemption {
				time.Sleep(10 * time.Microsecond)
			}
			require.Less(t, time.Since(start), preemption)
			require.Greater(t, time.Since(start), preemption/2)
		}
	})
}
