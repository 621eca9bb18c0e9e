// Package divert is how package rdma spares large messages a copy on a backend
// that places data in software. No NIC can change a receive once it is posted,
// so this is no part of package endpoint.
package divert

// Receiver is an optional side of an endpoint.BackendEndpoint. It has at most
// one diversion, which lasts until Keep or Undo.
type Receiver interface {
	// Divert makes to stand in for the bytes from offset on of a receive of one
	// segment: the one that follows n completed receives. What has arrived is
	// carried over. It reports false, and changes nothing, if that receive is not
	// the next to complete or cannot be diverted now.
	Divert(n uint64, offset int, to []byte) bool
	// Keep ends the diversion of a receive that has completed, and leaves its bytes where they are.
	Keep()
	// Undo ends the diversion at any time: the receive's own memory gets what has
	// arrived and what is to come, and to is not touched again.
	Undo()
}
