package pool

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEverySizeFits(t *testing.T) {
	for _, size := range sizes {
		for _, asked := range []int{size - 1, size} {
			b := Get(asked)
			require.Len(t, b.Bytes, size)
			Put(b)
		}
	}
}

func TestOnlyBuffersInUseOutliveABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const class = 3
		s := newStore(3)
		var burst []*Buffer
		for range 10 {
			burst = append(burst, s.get(class))
		}
		for _, b := range burst {
			s.put(b)
		}
		for range 8 {
			time.Sleep(trimPeriod / 2)
			b := s.get(class)
			require.True(t, slices.Contains(burst, b))
			s.put(b)
		}
		kept := 0
		for slices.Contains(burst, s.get(class)) {
			kept++
		}
		require.Positive(t, kept)
		require.LessOrEqual(t, kept, len(s.shelves))

		s.put(burst[0])
		time.Sleep(3 * trimPeriod)
		require.NotSame(t, burst[0], s.get(class))
		require.False(t, s.trimming.Load(), "an empty store needs no timer")
	})
}

func TestABubbleDoesNotTakeTheTimerAway(t *testing.T) {
	s := newStore(1)
	synctest.Test(t, func(*testing.T) { s.put(s.get(0)) })
	require.False(t, s.trimming.Load(), "the timer has ended with its bubble")
	s.put(s.get(0))
	require.True(t, s.trimming.Load())
}
