package rpcrdma

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

// Program is one version of an RPC program.
type Program struct {
	Number, Version uint32
	Handler         Handler
}

// Handler runs one call. Each call has a goroutine of its own, and ctx ends with
// the connection. The results may point into the Request. They are read after
// the Handler has returned, so it must not use their memory again.
//
// To refuse the call, return a [Code] or an *[Error], wrapped or not. Any other
// error, and a panic, become CodeSystemError.
type Handler func(ctx context.Context, req *Request) (results Body, err error)

// Request is a call as its Handler sees it. Its memory must not be kept once the Handler returns.
type Request struct {
	Program, Version, Procedure uint32
	// Credential is whatever the client claims.
	Credential Credential
	// Args is the whole encoding: bulk data was read straight into its place.
	Args []byte
	// MaxResults bounds the results, with their Items, that the client has made
	// room for. That much is set aside from ServerConfig.MaxBuffered, so let no
	// count in Args make the Handler allocate more.
	MaxResults int
	// Route describes the way to the client. It is shared, and must not be changed.
	Route *endpoint.Route
}

type server struct {
	cfg              ServerConfig
	programs         []Program
	buffered, pinned *budget

	mu       sync.Mutex
	sessions map[*session]struct{}
}

// Serve answers calls to the programs from the clients of a listener, which
// transport.Listen makes and the caller closes. When ctx ends or the listener
// fails, Serve ends every connection, waits for the handlers and returns the cause.
func Serve(ctx context.Context, listener *endpoint.Listener, config *ServerConfig, programs ...Program) error {
	cfg, err := config.settled()
	if err = errors.Join(err, checkPrograms(programs)); err != nil {
		return err
	}
	return newServer(cfg, programs).serve(ctx, listener)
}

func newServer(cfg ServerConfig, programs []Program) *server {
	return &server{
		cfg: cfg, programs: programs, sessions: make(map[*session]struct{}),
		buffered: newBudget(cfg.MaxBuffered), pinned: newBudget(cfg.MaxPinned),
	}
}

func (s *server) serve(ctx context.Context, listener *endpoint.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		request, err := listener.Next(ctx)
		if err != nil {
			return err
		}
		if session, err := s.admit(ctx, request); err != nil {
			request.Close()
			s.report(request.Route(), fmt.Errorf("connection rejected: %w", err))
		} else {
			running.Go(func() { s.host(ctx, session) })
		}
	}
}

func checkPrograms(programs []Program) error {
	for i, p := range programs {
		same := func(other Program) bool { return other.Number == p.Number && other.Version == p.Version }
		if p.Handler == nil || slices.ContainsFunc(programs[:i], same) {
			return invalid(fmt.Sprintf("version %d of program %d needs exactly one Handler", p.Version, p.Number))
		}
	}
	return nil
}

func (s *server) admit(ctx context.Context, request *endpoint.Request) (*session, error) {
	s.mu.Lock()
	full := len(s.sessions) >= s.cfg.MaxConnections
	s.mu.Unlock()
	if full && !s.evict() {
		return nil, fmt.Errorf("%w: all %d of ServerConfig.MaxConnections are in use", endpoint.CauseNoResources, s.cfg.MaxConnections)
	}
	session, err := newSession(ctx, s, request)
	if errors.Is(err, endpoint.ErrMemoryLimit) && s.evict() {
		session, err = newSession(ctx, s, request)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = struct{}{}
	return session, nil
}

var errEvicted = errors.New("the client was silent, and another needed its place")

// evict frees the session that has been silent longest. Nothing else would ever
// free that of a client whose host has died.
func (s *server) evict() bool {
	var victim *session
	longest := s.cfg.Timeout
	s.mu.Lock()
	for session := range s.sessions {
		if silence := session.silence(); silence > longest {
			victim, longest = session, silence
		}
	}
	s.mu.Unlock()
	if victim == nil {
		return false
	}
	victim.link.abandon(errEvicted)
	select {
	case <-victim.freed:
		return true
	case <-time.After(goodbyeTime):
		return false
	}
}

func (s *server) host(ctx context.Context, session *session) {
	err := session.run()
	s.mu.Lock()
	delete(s.sessions, session)
	s.mu.Unlock()
	close(session.freed)
	if ctx.Err() == nil && !errors.Is(err, endpoint.CauseDisconnected) {
		s.report(session.route, err)
	}
}

func (s *server) report(route endpoint.Route, err error) {
	if s.cfg.OnError != nil {
		s.cfg.OnError(route, err)
	}
}

// handle runs the Handler that req names.
func (s *server) handle(ctx context.Context, req *Request) (results Body, err error) {
	handler, err := s.find(req)
	if err != nil {
		return Body{}, err
	}
	defer func() {
		if p := recover(); p != nil {
			results, err = Body{}, fmt.Errorf("procedure %d of program %d panicked: %v\n%s", req.Procedure, req.Program, p, debug.Stack())
		}
	}()
	if results, err = handler(ctx, req); err != nil {
		return Body{}, err
	}
	return results, results.check()
}

func (s *server) find(req *Request) (Handler, error) {
	var versions []uint32
	for _, p := range s.programs {
		switch {
		case p.Number != req.Program:
		case p.Version == req.Version:
			return p.Handler, nil
		default:
			versions = append(versions, p.Version)
		}
	}
	if len(versions) == 0 {
		return nil, CodeProgramUnavailable
	}
	return nil, &Error{Code: CodeProgramMismatch, Low: slices.Min(versions), High: slices.Max(versions)}
}
