//go:build linux && cgo

package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"sort"
	"sync"
	"syscall"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

// defaultInline holds a small header and message. More would enlarge every
// entry of an adapter's send queue.
const defaultInline = 128

// conn is a connection: an identifier with its queue pair.
type conn struct {
	*target
	reporter endpoint.BackendReporter
	endpoint *endpoint.Endpoint
	domain   *domain
	qp       cgo.QP
	number   uint32

	send       sendQueue
	recvQueue  *queue
	recv       *recvQueue            // nil if there is shared
	shared     *sharedRecv           // nil if there is recv
	heldShared []endpoint.Completion // guarded by recvQueue.mu

	mu       sync.Mutex
	cause    *endpoint.Error
	weight   evidence
	call     chan struct{} // made by Establish; closed once its C call has returned
	answer   *cgo.Event    // the event that established the connection
	answered bool          // the handshake is over, one way or the other
	removal  sync.Once

	established chan struct{}
	explained   chan struct{} // closed once there is more than a symptom
	detached    chan struct{} // signalled when the queue pair has let go of shared
	ended       chan struct{} // closed once the end is reported and all work flushed
	closing     chan struct{}
	freed       chan struct{}
	stuck       bool // set before ended: freeing waits for the peer
}

func (t *target) NewEndpoint(cfg endpoint.Config, reporter endpoint.BackendReporter) (endpoint.BackendEndpoint, error) {
	c := &conn{
		target: t, reporter: reporter, endpoint: reporter.Endpoint(),
		domain: as[*domain](cfg.Domain.Backend()), recvQueue: as[*queue](cfg.RecvQueue.Backend()),
		established: make(chan struct{}), explained: make(chan struct{}), detached: make(chan struct{}, 1),
		ended: make(chan struct{}), closing: make(chan struct{}), freed: make(chan struct{}),
	}
	sendQueue := as[*queue](cfg.Queue.Backend())
	qp := cgo.QPConfig{
		PD: c.domain.pd, SendCQ: sendQueue.cq, RecvCQ: c.recvQueue.cq,
		SendDepth: cfg.SendDepth, RecvDepth: cfg.RecvDepth, Segments: cfg.MaxSegments,
	}
	if cfg.SharedRecv != nil {
		c.shared = as[*sharedRecv](cfg.SharedRecv.Backend())
		qp.SRQ = c.shared.srq
	}
	if err := c.createQP(qp, cfg.MaxInline); err != nil {
		return nil, err
	}
	c.number = c.qp.Number()
	c.domain.borrow()
	c.send.batch = cgo.NewSendBatch(min(cfg.SendDepth, maxBatch), cfg.MaxSegments)
	c.send.open(c, sendQueue, cfg.SendDepth)
	if c.shared != nil {
		c.shared.join(c)
	} else {
		c.recv = &recvQueue{batch: cgo.NewRecvBatch(min(cfg.RecvDepth, maxBatch), cfg.MaxSegments)}
		c.recv.open(c, c.recvQueue, cfg.RecvDepth)
	}
	t.adapter.attach(c)
	t.id.setHandler(c.onManagerEvent)
	return c, nil
}

// createQP finds the inline limit by trial where it must, since no verb reports it.
func (c *conn) createQP(cfg cgo.QPConfig, inline int) error {
	op := fmt.Sprintf("create a queue pair of %d sends and %d receives with %d segments", cfg.SendDepth, cfg.RecvDepth, cfg.Segments)
	if c.adapter.removed.Load() {
		return creationError(op, deviceRemoved())
	}
	create := func(inline int) (err error) {
		cfg.Inline, c.send.maxInline = inline, inline
		c.qp, err = c.id.CreateQP(cfg)
		return err
	}
	wanted := cmp.Or(inline, min(defaultInline, c.route.Capabilities.MaxInline))
	err := create(wanted)
	if errors.Is(err, syscall.EINVAL) {
		limit := sort.Search(wanted, func(size int) bool {
			trial := create(size)
			if trial == nil {
				c.id.DestroyQP()
			} else if !errors.Is(trial, syscall.EINVAL) {
				err = trial
			}
			return trial != nil
		}) - 1
		switch {
		case limit < 0, !errors.Is(err, syscall.EINVAL):
		case inline != 0:
			return limitError("Config.MaxInline", inline, limit)
		default:
			err = create(limit)
		}
	}
	if err != nil {
		return creationError(op, err)
	}
	return nil
}

func (c *conn) MaxInline() int { return c.send.maxInline }
