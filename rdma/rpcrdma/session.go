package rpcrdma

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

// spareReceives are posted beyond the credits. Linux's client takes back the
// credit of a call whose process was killed, without waiting for the reply.
const spareReceives = 4

// acceptTime bounds the last step of a handshake.
const acceptTime = 30 * time.Second

// session is the server's side of one connection. A call keeps the slot that it
// arrived in until its reply is posted, so the slots bound the calls in
// progress: a client that ignores its credits finds no receive.
type session struct {
	server           *server
	link             *link
	route            endpoint.Route
	inline           thresholds
	buffered, pinned *budget
	freed            chan struct{}

	owners []sync.Mutex // one for each slot
	calls  sync.WaitGroup

	start    time.Time
	active   atomic.Int32
	lastCall atomic.Int64 // when it ended, since start
}

func newSession(ctx context.Context, s *server, request *endpoint.Request) (*session, error) {
	l, err := newLink(ctx, request, s.cfg.Credits+spareReceives, s.cfg.InlineSize)
	if err != nil {
		return nil, err
	}
	return &session{
		server: s, link: l, route: request.Route(), inline: negotiate(s.cfg.InlineSize, request.Offer().PrivateData),
		buffered: s.buffered.half(), pinned: s.pinned.half(),
		freed: make(chan struct{}), owners: make([]sync.Mutex, len(l.slots)), start: time.Now(),
	}, nil
}

// run serves the connection, frees it and returns why it ended.
func (s *session) run() error {
	defer s.link.Close()
	cfg := &s.server.cfg
	ctx, cancel := context.WithTimeout(s.link.ctx, acceptTime)
	defer cancel()
	err := s.link.endpoint.Accept(ctx, endpoint.Params{
		PrivateData:  privateData(cfg.InlineSize),
		InboundReads: endpoint.None, // The server exposes no memory.
	})
	if err != nil {
		return err
	}
	if s.route = s.link.endpoint.Route(); cfg.OnConnect != nil {
		cfg.OnConnect(s.route)
	}
	defer s.calls.Wait()
	return s.link.run(s.receive)
}

func (s *session) receive(slot *slot, message []byte) {
	s.active.Add(1)
	s.calls.Go(func() {
		s.owners[slot.id].Lock()
		defer s.owners[slot.id].Unlock()
		s.answer(slot, message)
		s.lastCall.Store(int64(time.Since(s.start)))
		s.active.Add(-1)
	})
}

// silence is how long the session has had no call.
func (s *session) silence() time.Duration {
	if s.active.Load() > 0 {
		return 0
	}
	return time.Since(s.start) - time.Duration(s.lastCall.Load())
}

func (s *session) answer(slot *slot, message []byte) {
	if s.settle(slot) != nil || s.link.ctx.Err() != nil {
		return
	}
	reply := s.replyTo(slot, message)
	// The receive goes back first, since the reply returns the client's credit.
	slot.recycle()
	if reply != nil {
		slot.send(reply)
	}
}

// replyTo builds the reply in slot.out. It returns nil for a message that gets none.
func (s *session) replyTo(slot *slot, message []byte) []byte {
	call, payload, err := parseHeader(message)
	switch {
	case len(message) < minHeaderSize:
		return nil
	case errors.Is(err, errVersion):
		err = fmt.Errorf("%w: %w", &Error{Code: CodeBadVersion, Low: version, High: version}, err)
	case call.proc == procError, call.proc == procDone:
		return nil
	case err != nil:
		err = fmt.Errorf("%w: %w", CodeBadChunk, err)
	}
	call.credits = uint32(s.server.cfg.Credits)
	r := responder{session: s, slot: slot, call: call}
	if err == nil {
		var reply []byte
		if reply, err = r.respond(payload); err == nil {
			return reply
		}
	}
	if s.link.ctx.Err() != nil {
		return nil
	}
	return r.refuse(err)
}

// settle waits for the slot's operations, and ends the connection if the client holds them up.
func (s *session) settle(slot *slot) error {
	if slot.outstanding > len(slot.completed) {
		timeout := s.server.cfg.Timeout
		timer := time.AfterFunc(timeout, func() {
			s.link.abandon(fmt.Errorf("%w: the client held up a transfer for %v", endpoint.CauseTimedOut, timeout))
		})
		defer timer.Stop()
	}
	return slot.settle(context.Background())
}
