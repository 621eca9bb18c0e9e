//go:build !race

package soft

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// The program races with its peer on purpose, as readers of versioned records do.
func TestReadsKeepAGoodCRCWhileTheirSourceChanges(t *testing.T) {
	client, server := connect(t, tcpPair, nil, nil)
	exposed := server.register(make([]byte, 256<<10), readWrite)
	var stop atomic.Bool
	var scribbler sync.WaitGroup
	defer scribbler.Wait()
	defer stop.Store(true)
	scribbler.Go(func() {
		for ; !stop.Load(); runtime.Gosched() {
			for i := 0; i < len(exposed.Bytes()); i += 64 {
				exposed.Bytes()[i]++
			}
		}
	})
	for range 20 {
		client.post(read(make([]byte, 256<<10), exposed.Handle()))
		client.succeed(1)
	}
}
