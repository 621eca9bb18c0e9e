package endpoint

import "fmt"

// State returns the endpoint's state. A fault that a device reports only in a
// completion changes it when that completion is polled.
func (e *Endpoint) State() State { return State(e.state.Load()) }

// Done is closed when the state becomes StateEnded. Messages that arrived
// before the end can still be polled.
func (e *Endpoint) Done() <-chan struct{} { return e.done }

// Err returns nil until the connection ends, and from then on an *[Error] with
// the one cause.
func (e *Endpoint) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cause == nil {
		return nil
	}
	return e.cause
}

// advance enters state to, if the endpoint is in state from.
func (e *Endpoint) advance(from, to State) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.State() != from {
		return false
	}
	e.enter(to)
	return true
}

func (e *Endpoint) enter(state State) {
	e.state.Store(uint32(state))
	e.events.post(Event{Kind: EventStateChanged, State: state})
}

// end records the first cause. During Connect or Accept it leaves the change of
// state to that call, which alone knows whether the connection came up first.
func (e *Endpoint) end(cause Error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cause != nil {
		return
	}
	cause.Op, cause.Transport, cause.Addr = "", e.route.Transport, e.route.Remote
	e.cause = &cause
	if e.State() != StateConnecting {
		e.publishEnd()
	}
}

func (e *Endpoint) publishEnd() {
	e.enter(StateEnded)
	close(e.done)
}

func (e *Endpoint) stateError(action string) error {
	if err := e.Err(); err != nil {
		return err
	}
	return invalid(fmt.Sprintf("cannot %s while the endpoint is %v", action, e.State()))
}
