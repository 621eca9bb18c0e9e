package endpointtest

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

func objects(c *check) {
	c.run("Sizes", sizes)
	c.run("ScatterGather", scatterGather)
	c.run("SharedCompletionQueue", sharedCompletionQueue)
	c.run("SeparateReceiveQueue", separateReceiveQueue)
	c.run("SharedReceiveQueue", sharedReceiveQueue)
	c.run("ParkedWaiter", parkedWaiter)
	c.run("ConcurrentPosts", concurrentPosts)
	c.run("GracefulDisconnect", gracefulDisconnect)
	c.run("StateChanges", stateChanges)
}

// sizes goes around the inline size and a packet's, at an odd offset. Each
// region is registered for its one purpose, so the backend must add any native
// right that the purpose needs.
func sizes(c *check) {
	const room = 80_000
	a, b := c.pair()
	source, sink := a.node.source(room, 1), a.node.blank(room, endpoint.AccessReadSink)
	inbox, target := b.node.blank(room, endpoint.AccessRecv), b.node.blank(room, endpoint.AccessRemoteWrite)
	remote := b.node.register(pattern(room, 1)[1:], endpoint.AccessRemoteRead)
	inline := a.Config().MaxInline
	for _, size := range []int{1, 2, 3, 4, inline, inline + 1, 1023, 1024, 1025, 4096, 4097, 65535, 65536, room - 2} {
		data := part(source, 1, 1+size)
		b.postRecv(endpoint.Recv{Local: inbox})
		a.do(readOp(part(sink, 0, size), remote.Region.Handle()), writeOp(data, target.Region.Handle()),
			flagged(sendOp(data), endpoint.FlagSolicited))
		equal(c, "the length received", b.received(1)[0].Length, size)
		want := slices.Concat(data.Bytes, []byte{0})
		for what, got := range map[string][]byte{"read": sink.Bytes, "written": target.Bytes, "received": inbox.Bytes} {
			c.sameBytes("the data "+what, got[:size+1], want)
			clear(got[:size])
		}
	}
}

// split cuts s into count uneven segments, last first, and returns them with their bytes in that order.
func split(s endpoint.Segment, count int) (first endpoint.Segment, more []endpoint.Segment, joined func() []byte) {
	var segments []endpoint.Segment
	for i := count; i > 0; i-- {
		cut := func(i int) int { return len(s.Bytes) * i * i / (count * count) }
		segments = append(segments, part(s, cut(i-1), cut(i)))
	}
	return segments[0], segments[1:], func() (all []byte) {
		for _, segment := range segments {
			all = append(all, segment.Bytes...)
		}
		return all
	}
}

// The short size goes inline, and with many segments it makes some of them empty.
func scatterGather(c *check) {
	most := min(c.caps.MaxSegments, 32)
	wide := side{cfg: endpoint.Config{MaxSegments: most}}
	a, b := c.connect(wide, wide)
	for _, size := range []int{20, 70_001} {
		first, more, gathered := split(a.node.source(size, size), most)
		recvFirst, recvMore, received := split(b.node.blank(size, endpoint.AccessRecv), max(most-1, 1))
		target := b.node.blank(size, endpoint.AccessRemoteWrite|endpoint.AccessRemoteRead)
		b.postRecv(endpoint.Recv{Local: recvFirst, More: recvMore})
		a.do(endpoint.Op{Kind: endpoint.OpWrite, Local: first, More: more, Remote: target.Region.Handle()},
			endpoint.Op{Kind: endpoint.OpSend, Local: first, More: more})
		equal(c, "the length received", b.received(1)[0].Length, size)
		c.sameBytes("the scattered message", received(), gathered())
		c.sameBytes("the gathered Write", target.Bytes, gathered())

		first, more, read := split(a.node.blank(size, endpoint.AccessReadSink), min(most, c.caps.MaxReadSegments))
		a.do(endpoint.Op{Kind: endpoint.OpRead, Local: first, More: more, Remote: target.Region.Handle()})
		c.sameBytes("the scattered Read", read(), target.Bytes)
	}
}

func sharedCompletionQueue(c *check) {
	const connections, count = 4, 8
	a, b := c.pair()
	for range connections - 1 {
		c.connect(side{node: a.node}, side{node: b.node})
	}
	var inboxes []endpoint.Segment
	for i, sender := range a.node.ends {
		inboxes = append(inboxes, b.node.ends[i].expect(count, 8))
		messages := a.node.source(count*8, i)
		for j := range count {
			sender.post(sendOp(piece(messages, j, 8)))
		}
	}
	for i, receiver := range slices.Backward(b.node.ends) {
		receiver.received(count)
		c.sameBytes("one connection's messages", inboxes[i].Bytes, pattern(count*8, i))
	}
	// The queue keeps a closed endpoint's completions, and a new one must not inherit them.
	b.expect(count, 8)
	c.ok(b.Close(), "close")
	c.alive(c.connect(side{node: a.node}, side{node: b.node}))
	b.flushed()
}

func separateReceiveQueue(c *check) {
	d := c.knock(c.ctx, c.listen(), endpoint.Params{})
	n := c.newNode(d.request.Adapter())
	queue := n.newQueue(0)
	a, b := d.end, d.accept(side{node: n, cfg: endpoint.Config{RecvQueue: queue}})
	arrives := func(want endpoint.Status) {
		batch := dirtyBatch()
		count, err := queue.Wait(c.ctx, batch[:1])
		c.ok(err, "wait on the queue of the receives")
		n.file(batch[:count])
		b.all(b.take(&b.recvs, 1), want)
	}
	b.expect(2, 8)
	a.do(sendOp(a.node.source(8, 1)))
	arrives(endpoint.StatusOK)
	c.deliver(b, a)
	a.Abort()
	arrives(endpoint.StatusFlushed)
}

func sharedReceiveQueue(c *check) {
	const depth = 8
	d := c.knock(c.ctx, c.listen(), endpoint.Params{})
	n := c.newNode(d.request.Adapter())
	inbox := n.blank((depth+1)*8, endpoint.AccessRecv)
	shared, err := n.domain.NewSharedRecvQueue(endpoint.SharedRecvConfig{Queue: n.queue, Depth: depth})
	if !c.caps.SharedRecv {
		c.is(err, "make a shared receive queue", errors.ErrUnsupported)
		return
	}
	n.own(shared, err, "make a shared receive queue")
	recvs := make([]endpoint.Recv, depth+1)
	for i := range recvs {
		recvs[i] = endpoint.Recv{ID: uint64(i), Local: piece(inbox, i, 8)}
	}
	taken, err := shared.PostRecv(recvs)
	c.is(err, "post too many shared receives", endpoint.ErrQueueFull)
	equal(c, "the number of shared receives taken", taken, depth)

	sharing := side{node: n, cfg: endpoint.Config{SharedRecv: shared}}
	a1, b1 := d.end, d.accept(sharing)
	a2, b2 := c.connect(side{}, sharing)
	deliver := func(from, to *end) {
		before := len(n.shared)
		message := from.node.source(8, before)
		from.do(sendOp(message))
		for len(n.shared) == before {
			c.ok(c.ctx.Err(), "wait for a shared receive")
			n.wait(c.ctx)
		}
		got := n.shared[before]
		c.require(got.Status == endpoint.StatusOK && got.Endpoint == to.Endpoint && got.Length == 8 && got.ID < depth,
			"a shared receive completed as %+v", got)
		c.sameBytes("the message", recvs[got.ID].Local.Bytes, message.Bytes)
	}
	deliver(a1, b1)
	deliver(a2, b2)
	deliver(a1, b1)
	c.ok(a1.Disconnect(c.ctx), "disconnect")
	b1.ended(endpoint.CauseDisconnected)
	c.ok(b1.Close(), "close")
	deliver(a2, b2)

	c.ok(errors.Join(b2.Close(), shared.Close()), "close")
	n.poll()
	equal(c, "the number of shared receives completed", len(n.shared), depth)
	seen := map[uint64]bool{}
	for i, got := range n.shared {
		flushed := got.Status == endpoint.StatusFlushed && got.Endpoint == nil
		c.require(!seen[got.ID] && got.ID < depth && flushed == (i >= 4), "shared receive number %d completed as %+v", i, got)
		seen[got.ID] = true
	}
}

// Each round lets the waiter park before the event that must wake it.
func parkedWaiter(c *check) {
	a, b := c.pair()
	b.expect(3, 8)
	message := sendOp(a.node.source(8, 1))
	for _, round := range []struct {
		wake        func()
		completions int
	}{
		{func() { a.post(message) }, 1},
		{b.node.queue.Wake, 0},
		{func() { a.post(message) }, 1},
		{b.Abort, 1},
	} {
		batch := dirtyBatch()
		woken := c.start("Wait", func() error {
			count, err := b.node.queue.Wait(c.ctx, batch)
			batch = batch[:count]
			return err
		})
		time.Sleep(quietTime / 4)
		round.wake()
		c.ok(woken(), "wait")
		equal(c, "the number of completions", len(batch), round.completions)
		b.node.file(batch)
	}
}

// Each goroutine's messages carry its number and a count, and must keep their order.
func concurrentPosts(c *check) {
	const posters, each = 4, 50
	a, b := c.connect(side{cfg: endpoint.Config{SendDepth: 8}}, side{cfg: endpoint.Config{RecvDepth: posters * each}})
	inbox, messages := b.expect(posters*each, 2), a.node.blank(posters*each*2, endpoint.AccessSource)
	var results []func() error
	for poster := range posters {
		results = append(results, c.start("PostSend", func() error {
			for i := range each {
				message := piece(messages, poster*each+i, 2)
				message.Bytes[0], message.Bytes[1] = byte(poster), byte(i)
				if err := c.postWhenFree(a, sendOp(message)); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	for batch, total := dirtyBatch(), 0; total < posters*each; {
		count, err := a.node.queue.Wait(c.ctx, batch)
		c.ok(err, "wait for the Sends")
		a.all(batch[:count], endpoint.StatusOK)
		total += count
	}
	for _, result := range results {
		c.ok(result(), "post")
	}
	b.received(posters * each)
	var next [256]byte
	for message := range slices.Chunk(inbox.Bytes, 2) {
		equal(c, "the count in a goroutine's next message", message[1], next[message[0]])
		next[message[0]]++
	}
}

func (c *check) postWhenFree(e *end, op endpoint.Op) error {
	for c.ctx.Err() == nil {
		if _, err := e.PostSend([]endpoint.Op{op}); !errors.Is(err, endpoint.ErrQueueFull) {
			return err
		}
		runtime.Gosched()
	}
	return c.ctx.Err()
}

// Nobody polls until both sides have seen the end.
func gracefulDisconnect(c *check) {
	const count, size = 32, 16 << 10
	a, b := c.pair()
	inbox, messages := b.expect(count+2, size), a.node.source(count*size, 1)
	remote, sink := b.node.register(pattern(size, 2), endpoint.AccessRemoteRead), a.node.blank(size, endpoint.AccessReadSink)
	a.post(readOp(sink, remote.Region.Handle()))
	for i := range count {
		a.post(sendOp(piece(messages, i, size)))
	}
	c.ok(a.Disconnect(c.ctx), "disconnect")
	select {
	case <-b.Done():
	case <-c.ctx.Done():
		c.Fatal("a side that does not poll was not told of the disconnect")
	}
	a.all(a.rest(&a.sends), endpoint.StatusOK)
	b.received(count)
	b.flushed()
	b.ended(endpoint.CauseDisconnected)
	c.sameBytes("the messages", inbox.Bytes[:count*size], messages.Bytes)
	c.sameBytes("the data read", sink.Bytes, remote.Bytes)
}

func stateChanges(c *check) {
	a, b := c.pair()
	c.ok(a.Disconnect(c.ctx), "disconnect")
	for e, want := range map[*end][]endpoint.State{
		a: {endpoint.StateConnecting, endpoint.StateConnected, endpoint.StateDisconnecting, endpoint.StateEnded},
		b: {endpoint.StateConnecting, endpoint.StateConnected, endpoint.StateEnded},
	} {
		got := e.states()
		c.require(slices.Equal(got, want), "the %s went through %v, want %v", e.name, got, want)
	}
}
