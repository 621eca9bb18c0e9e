// Package link is one endpoint with its frames: the memory in which they are sent and received, and
// the staging memory of its Reads and Writes. It knows the sizes of the protocol, but none of its rules.
package link

import (
	"cmp"
	"errors"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/flow"
	"github.com/anyrdma/anyrdma/rdma/internal/memory"
	"github.com/anyrdma/anyrdma/rdma/internal/transfer"
	"github.com/anyrdma/anyrdma/rdma/internal/worker"
)

// The number of frames in each direction. Unpinned memory is held only while it is in use.
const pinnedDepth, unpinnedDepth = 16, 32

// Config describes a Link.
type Config struct {
	// Own and Group, which may be nil, are the program's memory that the link serves.
	Own   *memory.Set
	Group *memory.Group
	// Member gets the completions. With Private, no other link shares their queue.
	Member  worker.Member
	Private bool
}

// Link implements [flow.Link], and must not be copied once it is open. The connection's lock
// guards it, except where a method says otherwise.
type Link struct {
	// These need no lock.
	Endpoint *endpoint.Endpoint
	Seat     *worker.Seat
	Memory   *memory.Access
	Depth    int
	Counter  endpoint.BackendCounter // or nil

	floor   *memory.Block // the smallest frames of both directions
	in      receives
	out     sends
	staging staging
	spent   *memory.Block // staging that is to be freed

	ops         []endpoint.Op
	recvs       []endpoint.Recv
	outstanding int
	oneSided    bool         // some of ops are
	lastArea    *memory.Area // of the next post
	lastRegion  *endpoint.Region

	backend  endpoint.BackendEndpoint
	diverter endpoint.BackendDiverter // or nil
	progress endpoint.BackendProgress // or nil
}

var _ flow.Link = (*Link)(nil)

// Open makes the endpoint for from. Its first Post has the receives. If it fails, nothing is left to free.
func (l *Link) Open(from endpoint.Pending, cfg Config) error {
	if err := l.open(from, cfg); err != nil {
		return errors.Join(err, l.Free())
	}
	return nil
}

func (l *Link) open(from endpoint.Pending, cfg Config) (err error) {
	if l.Memory, err = memory.Open(from, cfg.Own, cfg.Group); err != nil {
		return err
	}
	domain, segments := l.Memory.Domain, 1
	if l.Depth = pinnedDepth; !domain.Pins {
		l.Depth, segments = unpinnedDepth, min(1+flow.MaxParts, from.Route().Capabilities.MaxSegments)
	}
	// Registering is what fails for want of memory, so it comes while from can still be rejected with a reason.
	if err := l.staging.open(l.Memory); err != nil {
		return err
	}
	if domain.Pins {
		if err := l.openFloor(); err != nil {
			return err
		}
	}
	// Frames and one-sided work each have their own share of the send queue, so a post never finds it full.
	sendDepth := l.Depth + transfer.Depth
	if l.Seat, err = worker.Join(from, sendDepth+l.Depth, cfg.Private, cfg.Member); err != nil {
		return err
	}
	if l.Endpoint, err = from.NewEndpoint(endpoint.Config{
		Domain: domain.Impl, Queue: l.Seat.Queue(), SendDepth: sendDepth, RecvDepth: l.Depth, MaxSegments: segments,
	}); err != nil {
		return err
	}
	backend := l.Endpoint.Backend()
	l.backend = backend
	l.diverter, _ = backend.(endpoint.BackendDiverter)
	l.progress, _ = backend.(endpoint.BackendProgress)
	if l.Counter, _ = backend.(endpoint.BackendCounter); l.Counter != nil {
		l.Counter.Overlook(l.Probed().Key)
	}
	if !domain.Pins {
		l.in.offerTo(backend, l.Depth)
		l.out.offerTo(backend, l.Depth, segments)
	}
	if l.floor == nil && (!l.in.isSupplied() || !l.Gathers()) {
		if err := l.openFloor(); err != nil {
			return err
		}
	}
	l.in.open(l.Depth)
	l.Repost()
	return nil
}

func (l *Link) openFloor() (err error) {
	half := l.Depth * floorFrameSize
	if l.floor, err = l.Memory.Domain.NewBlock(2*half, endpoint.AccessRecv); err == nil {
		l.in.slots.open(l.floor.Segment(0, half), l.Depth)
		l.out.slots.open(l.floor.Segment(half, 2*half), l.Depth)
	}
	return err
}

// HasPost reports whether Post has anything to do.
func (l *Link) HasPost() bool { return len(l.ops) > 0 || len(l.recvs) > 0 }

// Post posts what has been gathered. It returns how many operations were refused, for Retire, and
// whether its one frame has completed already, for Retire and Sent. It needs no lock, provided that
// nothing is gathered meanwhile. The receives go first, since the frames grant credit for them.
//
// Frames and receives are made here, and in the right state, so they are spared the endpoint's checks.
func (l *Link) Post() (refused int, completed bool, err error) {
	var n int
	if len(l.recvs) > 0 {
		n, err = l.backend.PostRecv(l.recvs)
		refused, l.recvs = len(l.recvs)-n, l.recvs[:0]
	}
	switch n = 0; {
	case err != nil || len(l.ops) == 0:
	case l.oneSided:
		n, err = l.Endpoint.PostSend(l.ops)
	case len(l.ops) == 1 && l.out.sendNow(&l.ops[0]):
		n, completed = 1, true
	default:
		n, err = l.backend.PostSend(l.ops)
	}
	refused += len(l.ops) - n
	if l.clear(); err != nil {
		err = cmp.Or(l.Endpoint.Err(), err)
	}
	return refused, completed, err
}

func (l *Link) clear() {
	clear(l.ops)
	if l.ops = l.ops[:0]; l.oneSided || len(l.out.parts) > 0 {
		clear(l.out.parts)
		l.out.parts, l.oneSided, l.lastArea, l.lastRegion = l.out.parts[:0], false, nil, nil
	}
}

// Withdraw drops the operations that have been gathered, when the connection is about to end.
func (l *Link) Withdraw() {
	l.outstanding -= len(l.ops)
	l.clear()
}

// Retire takes the number of operations that have completed, or that Post has found refused.
func (l *Link) Retire(operations int) { l.outstanding -= operations }

// IsDrained reports whether no operation is left to complete.
func (l *Link) IsDrained() bool { return l.outstanding <= 0 }

func (l *Link) addOp(kind endpoint.OpKind) *endpoint.Op {
	// An Op is large, and copying one that was just written stalls the processor, so it is filled in place.
	if n := len(l.ops); n < cap(l.ops) {
		l.ops = l.ops[:n+1]
	} else {
		l.ops = append(l.ops, endpoint.Op{})
	}
	l.outstanding, l.oneSided = l.outstanding+1, l.oneSided || kind != endpoint.OpSend
	op := &l.ops[len(l.ops)-1]
	op.ID, op.Kind = l.Seat.ID(0), kind
	return op
}

// Progressed implements [flow.Link].
func (l *Link) Progressed() bool { return l.progress != nil && l.progress.Progressed() }

// Free needs no lock, and follows the last completion of an endpoint that has been used.
func (l *Link) Free() error {
	var errs []error
	if l.Endpoint != nil {
		errs = append(errs, l.Endpoint.Close())
	}
	if l.Seat != nil {
		errs = append(errs, l.Seat.Leave())
	}
	for _, block := range l.blocks() {
		errs = append(errs, block.Free())
	}
	if l.staging.probed != nil {
		errs = append(errs, l.staging.probed.Close())
	}
	if l.in.free(); l.Memory != nil {
		errs = append(errs, l.Memory.Close())
	}
	return errors.Join(errs...)
}

func (l *Link) blocks() []*memory.Block {
	blocks := []*memory.Block{l.floor, l.staging.scratch, l.staging.block, l.spent}
	for _, s := range [...]*slots{&l.in.slots, &l.out.slots} {
		for _, b := range s.borrowed {
			blocks = append(blocks, b.block)
		}
	}
	return blocks
}

// Pinned returns how many bytes the link has registered with a device for itself.
func (l *Link) Pinned() (bytes int64) {
	for _, block := range l.blocks() {
		bytes += block.Pinned()
	}
	return bytes
}
