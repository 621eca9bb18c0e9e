package rdma

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

const (
	maxPieces = 16
	// A job has at most jobPieces of pieceSize with the device, which bounds
	// what a cancelled call must wait for.
	jobPieces = 4
	pieceSize = 512 << 10
)

// job is a transfer that one call waits for.
type job struct{ inFlight int }

// piece is one RDMA Read or Write of a job.
type piece struct {
	job    *job
	region *Region // the caller's, if it is used
	// staged stands in for the caller's memory. After a Read it is copied to dst.
	staged, dst []byte
	// ends is the type of the peer's record, if this is its last piece.
	ends wire.Type
}

// pieces is the ring of those in flight.
type pieces struct {
	ring               [maxPieces]piece
	started, completed uint64
	unposted           []endpoint.Op
	// failed means that a completion was skipped, so later ones match no entry.
	failed    bool
	spareJobs []*job
}

// startPiece queues a Read or Write of a prefix of local, and returns its
// length: zero if something must complete first.
func (c *Conn) startPiece(j *job, kind endpoint.OpKind, local []byte, remote endpoint.RemoteHandle, of wire.Type) int {
	ps := &c.pieces
	if c.cause != nil || j.inFlight == jobPieces || ps.started-ps.completed == maxPieces {
		return 0
	}
	p := piece{job: j}
	segment := c.place(&p, kind, local[:min(int64(len(local)), pieceSize, c.route.Capabilities.MaxMessage)])
	n := len(segment.Bytes)
	if n == 0 {
		return 0
	}
	if n == len(local) {
		p.ends = of
	}
	ps.ring[ps.started%maxPieces] = p
	ps.started++
	j.inFlight++
	ps.unposted = append(ps.unposted, endpoint.Op{ID: idPiece, Kind: kind, Local: segment, Remote: remote})
	return n
}

// place finds memory that the device can use for local, or for a prefix of it.
func (c *Conn) place(p *piece, kind endpoint.OpKind, local []byte) endpoint.Segment {
	var need Access
	if kind == endpoint.OpRead {
		need = AccessSink
	}
	if p.region, _ = c.findRegion(local, need); p.region != nil {
		p.region.users++
		return endpoint.Segment{Region: p.region.impl, Bytes: local}
	}
	if !c.dev.pins {
		return endpoint.Segment{Bytes: local}
	}
	area := c.pieceStaging()
	if area.isFull() {
		return endpoint.Segment{}
	}
	slot, _ := area.take()
	p.staged = slot[:min(len(slot), len(local))]
	if kind == endpoint.OpRead {
		p.dst = local
	} else {
		copy(p.staged, local)
	}
	c.stats.BytesCopied += uint64(len(p.staged))
	return endpoint.Segment{Region: area.region, Bytes: p.staged}
}

func (c *Conn) gatherPieces() {
	if ps := &c.pieces; len(ps.unposted) > 0 {
		c.batch.ops = append(c.batch.ops, ps.unposted...)
		clear(ps.unposted)
		ps.unposted = ps.unposted[:0]
	}
}

func (c *Conn) completePiece() {
	ps := &c.pieces
	if ps.failed {
		return
	}
	p := &ps.ring[ps.completed%maxPieces]
	ps.completed++
	p.job.inFlight--
	if p.region != nil {
		p.region.users--
	}
	if p.staged != nil {
		copy(p.dst, p.staged)
		c.bulk.pieces.returned++
	}
	switch p.ends {
	case wire.Chunk:
		c.in.owed.ChunksRead++
	case wire.Loan:
		c.in.returnLoan()
	default:
	}
	c.in.returnWithdrawn()
	*p = piece{}
}
