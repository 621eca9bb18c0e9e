package endpointtest

import (
	"context"
	"io"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
)

const nodeQueueSize = 1024

// node is a domain and a completion queue, with everything made in them.
type node struct {
	c       *check
	adapter endpoint.Adapter
	domain  *endpoint.Domain
	queue   *endpoint.CompletionQueue
	ends    []*end
	// owned closes in reverse order, after the ends.
	owned []io.Closer
	// shared holds the completions of a shared receive queue.
	shared []endpoint.Completion
	closed bool
}

func (c *check) newNode(adapter endpoint.Adapter) *node {
	c.Helper()
	return c.newSizedNode(adapter, min(nodeQueueSize, c.caps.MaxCompletions))
}

func (c *check) newSizedNode(adapter endpoint.Adapter, queueSize int) *node {
	c.Helper()
	n := &node{c: c, adapter: adapter}
	c.Cleanup(n.close)
	n.domain = n.newDomain()
	n.queue = n.newQueue(queueSize)
	return n
}

func (n *node) close() {
	if n.closed {
		return
	}
	n.closed = true
	for _, e := range n.ends {
		if err := e.Close(); err != nil {
			n.c.Errorf("close the endpoint: %v", err)
		}
	}
	if len(n.ends) > 0 && !n.c.Failed() {
		n.poll()
		for _, e := range n.ends {
			e.audit()
		}
	}
	for _, object := range slices.Backward(n.owned) {
		if err := object.Close(); err != nil {
			n.c.Errorf("close a %T: %v", object, err)
		}
	}
}

func (n *node) own(object io.Closer, err error, what string) {
	n.c.Helper()
	n.c.ok(err, what)
	n.owned = append(n.owned, object)
}

func (n *node) newDomain() *endpoint.Domain {
	n.c.Helper()
	domain, err := n.adapter.NewDomain()
	n.own(domain, err, "make a domain")
	return domain
}

func (n *node) newQueue(size int) *endpoint.CompletionQueue {
	n.c.Helper()
	queue, err := n.adapter.NewCompletionQueue(endpoint.QueueConfig{Size: size})
	n.own(queue, err, "make a completion queue")
	return queue
}

// register returns all of buf as a segment.
func (n *node) register(buf []byte, access endpoint.Access) endpoint.Segment {
	n.c.Helper()
	region, err := n.domain.Register(buf, access)
	n.own(region, err, "register for "+access.String())
	return region.Segment(0, len(buf))
}

// blank registers zeros.
func (n *node) blank(size int, access endpoint.Access) endpoint.Segment {
	n.c.Helper()
	return n.register(make([]byte, size), access)
}

// source registers a pattern to send or write.
func (n *node) source(size, seed int) endpoint.Segment {
	n.c.Helper()
	return n.register(pattern(size, seed), endpoint.AccessSource)
}

// poll files every completion that is ready.
func (n *node) poll() {
	n.c.Helper()
	for {
		batch := dirtyBatch()
		count, err := n.queue.Poll(batch)
		n.c.ok(err, "poll")
		if count == 0 {
			return
		}
		n.file(batch[:count])
	}
}

// wait files at least one completion, unless ctx ends.
func (n *node) wait(ctx context.Context) {
	n.c.Helper()
	batch := dirtyBatch()
	count, err := n.queue.Wait(ctx, batch)
	if ctx.Err() == nil {
		n.c.ok(err, "wait")
	}
	n.file(batch[:count])
}

// dirtyBatch shows up a backend that leaves a field of a completion unset.
func dirtyBatch() []endpoint.Completion {
	return slices.Repeat([]endpoint.Completion{{
		ID: 1<<64 - 1, Length: -1, Kind: 0xff, Status: 0xff, Flags: 0xffff, NativeStatus: 0xff,
	}}, 7)
}

func (n *node) file(batch []endpoint.Completion) {
	n.c.Helper()
	for _, done := range batch {
		if done.Kind == endpoint.OpRecv && (done.Endpoint == nil || done.Endpoint.Config().SharedRecv != nil) {
			n.shared = append(n.shared, done)
			continue
		}
		i := slices.IndexFunc(n.ends, func(e *end) bool { return e.Endpoint == done.Endpoint })
		n.c.require(i >= 0, "a completion names no endpoint of its queue: %+v", done)
		n.ends[i].file(done)
	}
}

func part(s endpoint.Segment, from, to int) endpoint.Segment {
	return endpoint.Segment{Region: s.Region, Bytes: s.Bytes[from:to]}
}

// piece returns the i-th run of size bytes.
func piece(s endpoint.Segment, i, size int) endpoint.Segment { return part(s, i*size, (i+1)*size) }

func sendOp(local endpoint.Segment) endpoint.Op {
	return endpoint.Op{Kind: endpoint.OpSend, Local: local}
}

func writeOp(local endpoint.Segment, remote endpoint.RemoteHandle) endpoint.Op {
	return endpoint.Op{Kind: endpoint.OpWrite, Local: local, Remote: remote}
}

func readOp(local endpoint.Segment, remote endpoint.RemoteHandle) endpoint.Op {
	return endpoint.Op{Kind: endpoint.OpRead, Local: local, Remote: remote}
}

func flagged(op endpoint.Op, flags endpoint.Flags) endpoint.Op {
	op.Flags |= flags
	return op
}
