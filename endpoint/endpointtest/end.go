package endpointtest

import (
	"context"
	"fmt"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
)

// firstID uses the high bits, which a backend that packs its own state into an ID would lose.
const firstID = 0xfedc_ba98_0000_0000

// end is an endpoint whose every completion is checked against what was
// posted, so each check in the suite also checks the first promise.
type end struct {
	*endpoint.Endpoint
	node         *node
	c            *check
	name         string
	sends, recvs ledger
	events       chan endpoint.Event
}

// ledger follows one work queue. An operation's ID is firstID plus its index.
type ledger struct {
	posted []posting
	done   []endpoint.Completion
	taken  int
}

type posting struct {
	kind   endpoint.OpKind
	length int
}

func (n *node) tryEnd(name string, from endpoint.Pending, cfg endpoint.Config) (*end, error) {
	e := &end{node: n, c: n.c, name: name, events: make(chan endpoint.Event, 64)}
	cfg.Domain, cfg.Queue = n.domain, n.queue
	cfg.OnEvent = func(event endpoint.Event) {
		select {
		case e.events <- event:
		default:
		}
	}
	var err error
	if e.Endpoint, err = from.NewEndpoint(cfg); err != nil {
		return nil, err
	}
	n.ends = append(n.ends, e)
	return e, nil
}

func (n *node) newEnd(name string, from endpoint.Pending, cfg endpoint.Config) *end {
	n.c.Helper()
	e, err := n.tryEnd(name, from, cfg)
	n.c.ok(err, "make the "+name+"'s endpoint")
	return e
}

func totalLength(first endpoint.Segment, more []endpoint.Segment) int {
	length := len(first.Bytes)
	for _, segment := range more {
		length += len(segment.Bytes)
	}
	return length
}

// tryPost posts copies of ops and then wipes them, since a backend may not keep them.
func (e *end) tryPost(ops ...endpoint.Op) (int, error) {
	copies := slices.Clone(ops)
	for i := range copies {
		copies[i].ID, copies[i].More = firstID+uint64(len(e.sends.posted)+i), slices.Clone(ops[i].More)
	}
	n, err := e.PostSend(copies)
	for i, op := range ops[:n] {
		e.sends.posted = append(e.sends.posted, posting{op.Kind, totalLength(op.Local, op.More)})
		clear(copies[i].More)
	}
	clear(copies)
	return n, err
}

// tryRecv is tryPost for receives.
func (e *end) tryRecv(recvs ...endpoint.Recv) (int, error) {
	copies := slices.Clone(recvs)
	for i := range copies {
		copies[i].ID, copies[i].More = firstID+uint64(len(e.recvs.posted)+i), slices.Clone(recvs[i].More)
	}
	n, err := e.PostRecv(copies)
	for i, recv := range recvs[:n] {
		e.recvs.posted = append(e.recvs.posted, posting{endpoint.OpRecv, totalLength(recv.Local, recv.More)})
		clear(copies[i].More)
	}
	clear(copies)
	return n, err
}

func (e *end) post(ops ...endpoint.Op) {
	e.c.Helper()
	n, err := e.tryPost(ops...)
	e.c.require(err == nil && n == len(ops), "the %s posted %d of %d operations: %v", e.name, n, len(ops), err)
}

func (e *end) postRecv(recvs ...endpoint.Recv) {
	e.c.Helper()
	n, err := e.tryRecv(recvs...)
	e.c.require(err == nil && n == len(recvs), "the %s posted %d of %d receives: %v", e.name, n, len(recvs), err)
}

// expect posts count receives of size bytes each, and returns their memory.
func (e *end) expect(count, size int) endpoint.Segment {
	e.c.Helper()
	inbox := e.node.blank(count*size, endpoint.AccessRecv)
	recvs := make([]endpoint.Recv, count)
	for i := range recvs {
		recvs[i].Local = piece(inbox, i, size)
	}
	e.postRecv(recvs...)
	return inbox
}

func (e *end) file(done endpoint.Completion) {
	c, l := e.c, &e.sends
	c.Helper()
	if done.Kind == endpoint.OpRecv {
		l = &e.recvs
	}
	next := len(l.done)
	if next == len(l.posted) {
		c.Fatalf("the %s got a completion with nothing outstanding: %+v", e.name, done)
	}
	want := l.posted[next]
	if done.ID != firstID+uint64(next) || done.Kind != want.kind {
		c.Fatalf("the %s got the completion of %v %#x, want %v %#x", e.name, done.Kind, done.ID, want.kind, firstID+uint64(next))
	}
	switch {
	case done.Status != endpoint.StatusOK:
		c.require(e.Err() != nil, "the %s polled a failed completion before the end had a cause: %+v", e.name, done)
		c.require(done.Length == 0 && done.Flags == 0, "the %s's failed completion has a length or flags: %+v", e.name, done)
	case done.NativeStatus != 0:
		c.Fatalf("the %s's good completion has a native status: %+v", e.name, done)
	case done.Kind <= endpoint.OpRead && done.Length != want.length:
		c.Fatalf("the %s's %v completed with length %d, want %d", e.name, done.Kind, done.Length, want.length)
	}
	l.done = append(l.done, done)
}

// audit follows Close, by when everything must have completed.
func (e *end) audit() {
	if len(e.sends.done) < len(e.sends.posted) || len(e.recvs.done) < len(e.recvs.posted) {
		e.c.Errorf("after Close the %s has completed %s", e.name, e.progress())
	}
}

func (e *end) progress() string {
	return fmt.Sprintf("%d of %d operations and %d of %d receives (state %v, error %v)",
		len(e.sends.done), len(e.sends.posted), len(e.recvs.done), len(e.recvs.posted), e.State(), e.Err())
}

// take waits for the next count completions of one queue.
func (e *end) take(l *ledger, count int) []endpoint.Completion {
	e.c.Helper()
	for len(l.done) < l.taken+count {
		if e.c.ctx.Err() != nil {
			e.c.Fatalf("timed out: the %s has completed %s", e.name, e.progress())
		}
		e.node.wait(e.c.ctx)
	}
	l.taken += count
	return l.done[l.taken-count : l.taken]
}

// rest waits for everything that is outstanding in one queue.
func (e *end) rest(l *ledger) []endpoint.Completion {
	e.c.Helper()
	return e.take(l, len(l.posted)-l.taken)
}

func (e *end) all(batch []endpoint.Completion, want ...endpoint.Status) []endpoint.Completion {
	e.c.Helper()
	for _, done := range batch {
		if !slices.Contains(want, done.Status) {
			e.c.Fatalf("the %s's %v number %d has status %q, want one of %v (error: %v)",
				e.name, done.Kind, done.ID-firstID, done.Status, want, e.Err())
		}
	}
	return batch
}

// do posts ops, and waits for them and all earlier ones to succeed.
func (e *end) do(ops ...endpoint.Op) {
	e.c.Helper()
	e.post(ops...)
	e.all(e.rest(&e.sends), endpoint.StatusOK)
}

// received waits for count receives to succeed.
func (e *end) received(count int) []endpoint.Completion {
	e.c.Helper()
	return e.all(e.take(&e.recvs, count), endpoint.StatusOK)
}

// flushed waits for all outstanding receives to be flushed.
func (e *end) flushed() {
	e.c.Helper()
	e.all(e.rest(&e.recvs), endpoint.StatusFlushed)
}

// ended waits for the end, and requires one of the causes if any are given. It
// polls meanwhile, since a device may report a fault only in a completion.
func (e *end) ended(causes ...error) {
	e.c.Helper()
	ctx, cancel := context.WithCancel(e.c.ctx)
	defer cancel()
	go func() {
		select {
		case <-e.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	for ctx.Err() == nil {
		e.node.wait(ctx)
	}
	e.c.require(e.State() == endpoint.StateEnded, "the %s's connection did not end: it has completed %s", e.name, e.progress())
	if len(causes) > 0 {
		e.c.is(e.Err(), "the end of the "+e.name, causes...)
	}
}

// cause is ended, for a check that looks closer.
func (e *end) cause(causes ...error) *endpoint.Error {
	e.c.Helper()
	e.ended(causes...)
	return e.c.typed(e.Err(), "the end of the "+e.name)
}

// states returns the changes of state that OnEvent saw, up to the end.
func (e *end) states() (states []endpoint.State) {
	e.c.Helper()
	for !slices.Contains(states, endpoint.StateEnded) {
		select {
		case event := <-e.events:
			if event.Kind == endpoint.EventStateChanged {
				states = append(states, event.State)
			}
		case <-e.c.ctx.Done():
			e.c.Fatalf("the %s was told only of the states %v", e.name, states)
		}
	}
	return states
}

// refuses requires op to be turned down before it is posted.
func (e *end) refuses(op endpoint.Op, want error) {
	e.c.Helper()
	n, err := e.tryPost(op)
	e.c.is(err, "post a "+op.Kind.String(), want)
	equal(e.c, "the number of refused operations taken", n, 0)
}
