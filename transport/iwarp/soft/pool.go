package soft

import (
	"sync"
	"sync/atomic"
)

const poolShards = 8

// pool lends the large buffers, so that an idle connection holds none. A few stay in front of the
// sync.Pool, which would drop them at garbage collections and make a busy connection allocate.
type pool[T any] struct {
	shards [poolShards]struct {
		item atomic.Pointer[T]
		_    [56]byte // a cache line each
	}
	rest sync.Pool
}

var lastShard atomic.Uint32

func nextShard() uint32 { return lastShard.Add(1) % poolShards }

func (p *pool[T]) get(shard uint32) *T {
	if item := p.shards[shard].item.Swap(nil); item != nil {
		return item
	}
	if item, ok := p.rest.Get().(*T); ok {
		return item
	}
	return new(T)
}

func (p *pool[T]) put(shard uint32, item *T) {
	if !p.shards[shard].item.CompareAndSwap(nil, item) {
		p.rest.Put(item)
	}
}
