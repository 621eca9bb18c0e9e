package endpoint

import "sync"

// State is a stage in an Endpoint's life. States only advance, and may be skipped.
type State uint8

// The states.
const (
	StateIdle          State = iota // receives can be posted
	StateConnecting                 // in Connect or Accept
	StateConnected                  // all operations can be posted
	StateDisconnecting              // in Disconnect; only receives can be posted
	StateEnded                      // Err says why
)

func (s State) String() string {
	return enumName(s, "State", []string{"idle", "connecting", "connected", "disconnecting", "ended"})
}

// EventKind classifies an Event.
type EventKind uint8

// The kinds of event. Those that are fatal are followed by a change to StateEnded.
const (
	EventUnknown             EventKind = iota // see Event.Native
	EventStateChanged                         // see Event.State
	EventEstablished                          // the first packet arrived
	EventEndpointFailed                       // fatal: the queue pair failed
	EventRequestError                         // fatal: the peer sent an invalid request
	EventAccessError                          // fatal: the peer broke an access rule
	EventQueueFailed                          // fatal: a completion queue failed
	EventSharedRecvFailed                     // fatal: a shared receive queue failed
	EventDeviceFailed                         // fatal
	EventDeviceRemoved                        // fatal
	EventSendQueueDrained                     // the device holds no more sends
	EventSharedRecvLow                        // a shared receive queue fell below its limit
	EventSharedRecvDetached                   // the endpoint takes no more shared receives
	EventPathMigrated                         // traffic moved to the alternate path
	EventPathMigrationFailed                  // it could not
	EventPortUp                               // the port became active
	EventPortDown                             // it stopped being active
	EventAddressChanged                       // a LID, GID or bond member changed
	EventPartitionChanged                     // the partition key table changed
	EventSubnetChanged                        // a subnet manager took over or asked for re-registration
)

func (k EventKind) String() string {
	return enumName(k, "EventKind", []string{
		"unknown", "state changed", "established", "endpoint failed", "request error", "access error",
		"queue failed", "shared receive queue failed", "device failed", "device removed",
		"send queue drained", "shared receive queue low", "shared receive queue detached",
		"path migrated", "path migration failed", "port up", "port down",
		"address changed", "partition changed", "subnet changed",
	})
}

// Event is news about an endpoint, or about the port and device under it.
type Event struct {
	Kind EventKind
	// State is the endpoint's state when the event happened.
	State  State
	Native Native
}

// maxPendingEvents bounds what a stuck handler can cost. State changes are never dropped.
const maxPendingEvents = 1024

// notifier runs a handler in order, off the backend's goroutines and locks.
type notifier struct {
	handle  func(Event)
	mu      sync.Mutex
	pending []Event
	running bool
}

func (n *notifier) post(event Event) {
	if n.handle == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.pending) < maxPendingEvents || event.Kind == EventStateChanged {
		n.pending = append(n.pending, event)
	}
	if !n.running {
		n.running = true
		go n.drain()
	}
}

func (n *notifier) drain() {
	for {
		n.mu.Lock()
		events := n.pending
		n.pending, n.running = nil, len(events) > 0
		n.mu.Unlock()
		if len(events) == 0 {
			return
		}
		for _, event := range events {
			n.handle(event)
		}
	}
}
