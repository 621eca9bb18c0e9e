//go:build linux && cgo

package verbs

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

// recvQueue is a connection's own receive queue.
type recvQueue struct {
	workQueue
	batch cgo.Batch[cgo.RecvWR]
}

func (c *conn) PostRecv(recvs []endpoint.Recv) (int, error) {
	r := c.recv
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err := r.admit(len(recvs))
	for rest := recvs[:n]; len(rest) > 0; {
		count := min(len(rest), len(r.batch.Requests))
		r.post(rest[:count])
		rest = rest[count:]
	}
	return n, err
}

func (r *recvQueue) post(recvs []endpoint.Recv) {
	c, position := r.conn, r.tail.Load()
	for i := range recvs {
		recv := &recvs[i]
		entries, _ := gather(r.batch.List(i), &recv.Local, recv.More, &c.adapter.quirks)
		r.batch.Requests[i].Set(r.tag|uint64(position), entries)
		r.at(position).start(recv.ID, c.endpoint, endpoint.OpRecv, 0, signalled)
		position++
	}
	r.tail.Store(position)
	if !r.refused {
		r.posted(c.qp.PostRecv(r.batch.Requests[:len(recvs)]))
	}
}

// describeReceive copies what a successful receive brought.
func describeReceive(c *endpoint.Completion, wc *cgo.WC, quirks *Quirks) {
	c.Length = wc.Length()
	if data, ok := wc.Immediate(); ok {
		c.Flags, c.Immediate = endpoint.FlagImmediate, data
		if wc.Written() {
			c.Flags |= endpoint.FlagWritten
		}
	} else if key, ok := wc.Invalidated(quirks.KernelFlags); ok {
		c.Flags, c.InvalidateKey = endpoint.FlagInvalidate, key
	}
}
