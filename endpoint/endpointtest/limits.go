package endpointtest

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/anyrdma/anyrdma/endpoint"
)

func limits(c *check) {
	c.run("ExplicitSizes", explicitSizes)
	c.run("LargeCompletionQueue", largeCompletionQueue)
	c.run("UnequalDepths", unequalDepths)
	c.run("Empty", empty)
	c.run("LongestMessage", longestMessage)
	runEach(c, map[string]int64{"OneByteTooLong": c.caps.MaxMessage + 1, "FourGibibytes": 1 << 32}, tooLong)
	c.run("RemoteRange", remoteRange)
	c.run("GoMemory", goMemory)
}

// overLimit requires an error that names the value and the limit.
func (c *check) overLimit(err error, value, limit int) (field string) {
	c.Helper()
	over, ok := errors.AsType[*endpoint.LimitError](err)
	c.require(ok && over.Field != "" && over.Value == int64(value) && over.Limit <= int64(limit),
		"got error %v, want one saying that %d is over the limit of %d", err, value, limit)
	return over.Field
}

// An explicit size either works or is refused by name. A refusal leaves the Target usable.
func explicitSizes(c *check) {
	type size struct {
		field        string
		value, limit int
		set          func(*endpoint.Config, int)
	}
	inline := func(cfg *endpoint.Config, n int) { cfg.MaxInline = n }
	segments := func(cfg *endpoint.Config, n int) { cfg.MaxSegments = n }
	depth := func(cfg *endpoint.Config, n int) { cfg.SendDepth = n }
	runEach(c, map[string]size{
		"Inline256":     {"MaxInline", 256, c.caps.MaxInline, inline},
		"InlineLimit":   {"MaxInline", c.caps.MaxInline, c.caps.MaxInline, inline},
		"InlineOver":    {"MaxInline", c.caps.MaxInline + 1, c.caps.MaxInline, inline},
		"Segments16":    {"MaxSegments", 16, c.caps.MaxSegments, segments},
		"SegmentsLimit": {"MaxSegments", c.caps.MaxSegments, c.caps.MaxSegments, segments},
		"SegmentsOver":  {"MaxSegments", c.caps.MaxSegments + 1, c.caps.MaxSegments, segments},
		"DepthOver":     {"SendDepth", c.caps.MaxDepth + 1, c.caps.MaxDepth, depth},
	}, func(c *check, s size) {
		listener := c.listen()
		target := c.resolve(listener.Addr())
		n := c.newNode(target.Adapter())
		var cfg endpoint.Config
		s.set(&cfg, s.value)
		a, err := n.tryEnd("dialer", target, cfg)
		// Only the inline size may turn out lower than the capabilities say.
		if s.value > s.limit || err != nil && cfg.MaxInline > 0 {
			field := c.overLimit(err, s.value, s.limit)
			c.require(strings.Contains(field, s.field), "the error names %s, not %s", field, s.field)
			a = n.newEnd("dialer", target, endpoint.Config{})
		} else {
			c.ok(err, "make an endpoint within the limits")
			c.require(a.Config().MaxInline >= cfg.MaxInline, "asked for %d inline bytes, and silently got %d", cfg.MaxInline, a.Config().MaxInline)
		}
		b := c.dial(c.ctx, a, listener, endpoint.Params{}).accept(side{})
		message := n.source(max(a.Config().MaxInline, 1), 1)
		inbox := b.expect(1, len(message.Bytes))
		a.do(sendOp(message))
		b.received(1)
		c.sameBytes("the longest inline message", inbox.Bytes, message.Bytes)
	})
}

func largeCompletionQueue(c *check) {
	const size = 40_000
	n := c.newNode(c.resolve(c.listen().Addr()).Adapter())
	if size > c.caps.MaxCompletions {
		_, err := n.adapter.NewCompletionQueue(endpoint.QueueConfig{Size: size})
		c.overLimit(err, size, c.caps.MaxCompletions)
	}
	n.queue = n.newQueue(min(size, c.caps.MaxCompletions))
	c.alive(c.connect(side{node: n}, side{}))
}

func unequalDepths(c *check) {
	a, b := c.connect(side{cfg: endpoint.Config{SendDepth: 1, RecvDepth: 300}}, side{cfg: endpoint.Config{SendDepth: 300, RecvDepth: 1}})
	c.alive(a, b)
	c.alive(a, b)
	a.expect(300, 8)
	b.do(slices.Repeat([]endpoint.Op{sendOp(b.node.source(8, 1))}, 300)...)
	a.received(300)
}

func empty(c *check) {
	a, b := c.pair()
	_, err := a.node.domain.Register(nil, endpoint.AccessRecv)
	c.is(err, "register no bytes", endpoint.ErrInvalid)

	remote, local := floodTarget(b), a.node.blank(8, endpoint.AccessReadSink)
	for _, nothing := range []endpoint.Segment{{}, part(local, 8, 8)} {
		b.postRecv(endpoint.Recv{})
		b.expect(1, 8)
		a.do(sendOp(nothing), writeOp(nothing, remote), readOp(nothing, remote), sendOp(nothing))
		for _, got := range b.received(2) {
			equal(c, "the length of an empty message", got.Length, 0)
		}
	}
	c.alive(a, b)
}

// repeated names length bytes by naming the same memory again and again.
func repeated(s endpoint.Segment, length int64) (first endpoint.Segment, more []endpoint.Segment) {
	for ; length > 0; length -= int64(len(s.Bytes)) {
		more = append(more, part(s, 0, int(min(length, int64(len(s.Bytes))))))
	}
	return more[0], more[1:]
}

func longestMessage(c *check) {
	size := int(min(c.caps.MaxMessage, int64(c.cfg.MaxBuffer)))
	if int64(size) < c.caps.MaxMessage {
		c.Logf("Config.MaxBuffer allows %d bytes of the %d that a message may have", size, c.caps.MaxMessage)
	}
	a, b := c.pair()
	inbox, message := b.expect(1, size), a.node.blank(size, endpoint.AccessSource)
	// The period is prime, so a piece in the wrong place shows.
	for chunk, period := 0, pattern(65521, 1); chunk < size; chunk += len(period) {
		copy(message.Bytes[chunk:], period)
	}
	a.do(sendOp(message))
	equal(c, "the length received", b.received(1)[0].Length, size)
	c.sameBytes("the message", inbox.Bytes, message.Bytes)
}

func tooLong(c *check, length int64) {
	c.need(length > c.caps.MaxMessage, "a limit below that length")
	segments := min(c.caps.MaxSegments, 64)
	size := (length-1)/int64(segments) + 1
	// Memory that is neither pinned nor touched costs nothing.
	c.need(size <= int64(c.cfg.MaxBuffer) || c.caps.UnregisteredMemory && size <= 1<<30, "a larger Config.MaxBuffer")
	a, b := c.connect(side{cfg: endpoint.Config{MaxSegments: segments}}, side{})
	first, more := repeated(a.node.blank(int(size), endpoint.AccessSource), length)
	for _, kind := range []endpoint.OpKind{endpoint.OpSend, endpoint.OpWrite} {
		op := endpoint.Op{Kind: kind, Local: first, More: more, Remote: endpoint.RemoteHandle{Length: uint64(length)}}
		n, err := a.tryPost(op)
		over, ok := errors.AsType[*endpoint.LimitError](err)
		c.require(n == 0 && ok && over.Value == length, "posting %d bytes gave %d, %v; want a refusal that names the length", length, n, err)
	}
	c.alive(a, b)
}

func remoteRange(c *check) {
	a, b := c.pair()
	local, good := a.node.blank(64, endpoint.AccessReadSink), floodTarget(b)
	short, wrapping := good, good
	short.Length, wrapping.Addr = 63, math.MaxUint64-8
	for _, remote := range []endpoint.RemoteHandle{short, wrapping} {
		a.refuses(writeOp(local, remote), endpoint.ErrInvalid)
		a.refuses(readOp(local, remote), endpoint.ErrInvalid)
	}
	n, err := a.tryPost(writeOp(local, good), writeOp(local, short), writeOp(local, good))
	c.is(err, "post a batch with a bad operation", endpoint.ErrInvalid)
	equal(c, "the number of operations taken before the bad one", n, 1)
	c.alive(a, b)
}

// goMemory sends from local arrays and from slices that the check forgets at
// once, and then gives the collector the chance to reuse them.
func goMemory(c *check) {
	const count, size = 16, 4096
	a, b := c.pair()
	inbox := b.expect(count, size)
	release := func() {}
	if c.cfg.Faults.HoldLink != nil {
		release = c.inject(c.cfg.Faults.HoldLink)
	}
	for i := range count {
		var array [size]byte
		message := endpoint.Segment{Bytes: pattern(size, i)}
		if i%2 == 0 {
			copy(array[:], message.Bytes)
			message.Bytes = array[:]
		}
		if !c.caps.UnregisteredMemory {
			message = a.node.register(message.Bytes, endpoint.AccessSource)
		}
		a.post(sendOp(message))
	}
	runtime.GC()
	var litter [][]byte
	for i := range 4 * count {
		litter = append(litter, pattern(size, -i))
	}
	release()
	a.all(a.rest(&a.sends), endpoint.StatusOK)
	b.received(count)
	runtime.KeepAlive(litter)
	for i := range count {
		c.sameBytes("a message", piece(inbox, i, size).Bytes, pattern(size, i))
	}
}
