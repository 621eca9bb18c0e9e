package rpcrdma

import (
	"context"
	"os"
	"sync"

	"github.com/anyrdma/anyrdma/endpoint"
)

// budget lends out an amount, first come first served. A claim larger than the
// whole goes ahead once it is alone.
type budget struct {
	// parent, if set, must lend the same amount.
	parent *budget
	turn   chan struct{} // held by the first in line
	freed  chan struct{}

	mu         sync.Mutex
	used, size int
}

func newBudget(size int) *budget {
	return &budget{size: size, turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// half is the part of b that one connection may hold, so that a stalled one starves no other.
func (b *budget) half() *budget {
	part := newBudget(b.size / 2)
	part.parent = b
	return part
}

func (b *budget) acquire(ctx context.Context, n int) error {
	if n == 0 {
		return nil
	}
	if err := b.await(ctx, n); err != nil || b.parent == nil {
		return err
	}
	err := b.parent.acquire(ctx, n)
	if err != nil {
		b.giveBack(n)
	}
	return err
}

func (b *budget) await(ctx context.Context, n int) error {
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for !b.take(n) {
		select {
		case <-b.freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *budget) take(n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used > 0 && n > b.size-b.used {
		return false
	}
	b.used += n
	return true
}

func (b *budget) release(n int) {
	for ; b != nil && n > 0; b = b.parent {
		b.giveBack(n)
	}
}

func (b *budget) giveBack(n int) {
	b.mu.Lock()
	b.used -= n
	b.mu.Unlock()
	select {
	case b.freed <- struct{}{}:
	default:
	}
}

// resize takes effect for waiters at the next release.
func (b *budget) resize(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.size = size
}

// pinCost is the most memory that registering n bytes locks: whole pages, at any alignment.
func pinCost(route *endpoint.Route, n int) int {
	if n == 0 || route.Capabilities.UnregisteredMemory {
		return 0
	}
	return n + 2*os.Getpagesize()
}
