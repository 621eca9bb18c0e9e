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
	n, err := r.admit(len(recvs))
	for rest := recvs[:n]; len(rest) > 0; {
		count := min(len(rest), len(r.batch.Requests))
		r.post(rest[:count])
		rest = rest[count:]
	}
	r.mu.Unlock()
	return n, err
}

func (r *recvQueue) post(recvs []endpoint.Recv) {
	position := r.tail.Load()
	for n := 0; n < len(recvs); {
		count := r.prepareRun(recvs[n:], r.batch.Requests[n:], position)
		if count == 0 {
			entries, _ := gather(r.batch.List(n), &recvs[n].Local, recvs[n].More, &r.conn.adapter.quirks)
			r.batch.Requests[n].Set(r.tag.id(position), entries)
			r.start(position, recvs[n].ID, endpoint.OpRecv, 0, signalled)
			count = 1
		}
		n, position = n+count, position+uint32(count)
	}
	r.tail.Store(position)
	if !r.refused {
		if err := r.conn.qp.PostRecv(r.batch.Requests[:len(recvs)]); err != nil {
			r.refuse(err)
		}
	}
}

// prepareRun takes the common case in a loop with no calls: the leading receives
// of one segment in one region.
func (r *recvQueue) prepareRun(recvs []endpoint.Recv, requests []cgo.RecvWR, position uint32) int {
	region := recvs[0].Local.Region
	if len(recvs[0].Local.Bytes) == 0 {
		return 0
	}
	key, tag := regionOf(&recvs[0].Local).LocalKey, r.tag
	records, progress := r.run(position, len(recvs))
	recvs, requests = recvs[:len(records)], requests[:len(records)]
	for i := range recvs {
		recv, request := &recvs[i], &requests[i]
		if recv.Local.Region != region || len(recv.More) > 0 || len(recv.Local.Bytes) == 0 {
			return i
		}
		request.First().Set(recv.Local.Bytes, key)
		request.Set(tag.id(position+uint32(i)), 1)
		records[i].ID, progress[i] = recv.ID, signalled
	}
	return len(recvs)
}

// describeReceive copies what a successful receive brought.
func describeReceive(c *endpoint.Completion, wc *cgo.WC, quirks *Quirks) {
	c.Length, c.Flags, c.Immediate, c.InvalidateKey = wc.Length(), 0, 0, 0
	if data, ok := wc.Immediate(); ok {
		c.Flags, c.Immediate = endpoint.FlagImmediate, data
		if wc.Written() {
			c.Flags |= endpoint.FlagWritten
		}
	} else if key, ok := wc.Invalidated(quirks.KernelFlags); ok {
		c.Flags, c.InvalidateKey = endpoint.FlagInvalidate, key
	}
}
