package yield

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTwoPollersShareOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const exchanges = 50
	var turn atomic.Int64
	var players sync.WaitGroup
	for player := range int64(2) {
		players.Go(func() {
			for i := range int64(exchanges) {
				Until(func() bool { return turn.Load() == 2*i+player })
				turn.Add(1)
			}
		})
	}
	players.Wait()
	require.EqualValues(t, 2*exchanges, turn.Load())
	require.Zero(t, pollers.Load())
}
