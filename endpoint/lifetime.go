package endpoint

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// lifetime keeps an object open while others depend on it, and closes it once.
type lifetime struct {
	mu         sync.Mutex
	dependents int
	isClosed   atomic.Bool
}

func (l *lifetime) acquire(what string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed.Load() {
		return closed(what)
	}
	l.dependents++
	return nil
}

func (l *lifetime) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dependents--
}

// close runs free under the lock, so a second Close returns only once the first is done.
func (l *lifetime) close(what string, free func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dependents > 0 {
		return fmt.Errorf("%s is %w by %d objects; close them first", what, ErrInUse, l.dependents)
	}
	if l.isClosed.Swap(true) {
		return nil
	}
	return free()
}

// holds are the claims that an object has on others.
type holds []func()

func (h *holds) acquire(l *lifetime, what string) error {
	if err := l.acquire(what); err != nil {
		return err
	}
	*h = append(*h, l.release)
	return nil
}

func (h *holds) release() {
	for _, release := range *h {
		release()
	}
	*h = nil
}
