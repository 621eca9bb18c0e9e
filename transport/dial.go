package transport

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
)

// minAttemptTime keeps a deadline that is shared by many addresses from starving each.
const minAttemptTime = 2 * time.Second

// Resolve finds the way to addr without contacting its listener. Of a host's
// addresses it takes the first that resolves, preferring those that a device
// serves. The caller must close the Target. [Dial] also copes with an address
// that resolves and then does not connect.
func Resolve(ctx context.Context, addr string, opts *Options) (*endpoint.Target, error) {
	var resolved *endpoint.Target
	err := Dial(ctx, addr, opts, func(_ context.Context, target *endpoint.Target) error {
		resolved = target
		return nil
	})
	return resolved, err
}

// Dial calls connect with a Target for each address of the host in turn, until
// one call succeeds; connect then owns that Target. Dial closes the Target of a
// call that fails. The context given to connect covers that call alone.
//
// If a device serves some of the addresses, only those are tried, and then all
// over soft iWARP if opts.Fallback is set. A rejection by the peer, or an error
// that matches [endpoint.ErrInvalid], ends the search. The error names each
// attempt and matches the error of each.
func Dial(ctx context.Context, addr string, opts *Options, connect func(context.Context, *endpoint.Target) error) error {
	opts = opts.orDefault()
	attempts, err := planAttempts(ctx, addr, opts)
	if err != nil {
		return err
	}
	var failures attemptErrors
	for i, attempt := range attempts {
		attemptCtx, cancel := shareDeadline(ctx, len(attempts)-i)
		err := attempt.run(attemptCtx, opts, connect)
		cancel()
		if err == nil {
			return nil
		}
		if errors.Is(err, endpoint.CauseRejected) || errors.Is(err, endpoint.ErrInvalid) {
			return err
		}
		if failures = append(failures, err); ctx.Err() != nil {
			break
		}
	}
	if len(failures) == 1 {
		return failures[0]
	}
	return fmt.Errorf("dial %s: %w", addr, failures)
}

// attempt is one way to reach one address.
type attempt struct {
	backend endpoint.Backend
	// route is what is known before the backend is asked.
	route endpoint.Route
	// surprising marks a choice whose reason belongs in the error, should it fail.
	surprising bool
}

func planAttempts(ctx context.Context, addr string, opts *Options) ([]attempt, error) {
	remotes, err := remoteAddrs(ctx, addr, opts.Source)
	if err != nil {
		return nil, err
	}
	if opts.Backend == nil {
		return thisHost.choose(remotes, opts)
	}
	attempts := make([]attempt, len(remotes))
	for i, remote := range remotes {
		attempts[i] = attempt{backend: opts.Backend, route: endpoint.Route{Remote: remote, Reason: "the caller chose the backend"}}
	}
	return attempts, nil
}

func (a attempt) run(ctx context.Context, opts *Options, connect func(context.Context, *endpoint.Target) error) error {
	if ctx.Err() != nil {
		return contextError(ctx, "resolve")
	}
	impl, err := a.backend.Resolve(ctx, a.route.Remote, opts.forBackend())
	if err == nil {
		target := endpoint.NewTarget(explainedTarget{impl, a.route.Reason})
		if err = connect(ctx, target); err != nil {
			target.Close()
		}
	}
	if err != nil && a.surprising {
		return fmt.Errorf("%w (%s was chosen because %s)", err, a.route.Transport, a.route.Reason)
	}
	return err
}

// shareDeadline leaves time for the attempts that follow this one.
func shareDeadline(ctx context.Context, attemptsLeft int) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok || attemptsLeft == 1 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, max(time.Until(deadline)/time.Duration(attemptsLeft), minAttemptTime))
}

// explainedTarget adds the reason for the choice to a backend's route.
type explainedTarget struct {
	endpoint.BackendTarget
	reason string
}

func (t explainedTarget) Route() endpoint.Route {
	route := t.BackendTarget.Route()
	route.Reason = t.reason
	return route
}

// attemptErrors is errors.Join on one line.
type attemptErrors []error

func (e attemptErrors) Error() string {
	texts := make([]string, len(e))
	for i, err := range e {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

func (e attemptErrors) Unwrap() []error { return e }

func contextError(ctx context.Context, op string) error {
	cause := endpoint.CauseCanceled
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		cause = endpoint.CauseTimedOut
	}
	return &endpoint.Error{Op: op, Cause: cause, Origin: endpoint.OriginLocal, Err: ctx.Err()}
}
