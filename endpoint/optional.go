package endpoint

// The optional interfaces. A backend implements those that it can, and whoever uses one finds it
// by a type assertion on what the Backend method of an [Endpoint], a [CompletionQueue] or a
// [Domain] returns.

// BackendDiverter is a [BackendEndpoint] that places data in software, and so can change where a
// posted receive lands. Package rdma uses that to spare large messages a copy. It has at most one
// diversion, which lasts until Keep or Undo.
type BackendDiverter interface {
	// Divert makes to stand in for the bytes from offset on of a receive of one
	// segment: the one that follows n completed receives. What has arrived is
	// carried over. It reports false, and changes nothing, if that receive is not
	// the next to complete or cannot be diverted now. If the receive's memory is
	// supplied later, only the part of to that lies within it is used.
	Divert(n uint64, offset int, to []byte) bool
	// Keep ends the diversion of a receive that has completed, and leaves its bytes where they are.
	Keep()
	// Undo ends the diversion at any time: the receive's own memory gets what has
	// arrived and what is to come, and to is not touched again.
	Undo()
}

// BackendSupplied is a [BackendEndpoint] that places data in software, and so can wait with a
// receive's memory until its message begins to arrive. Package rdma uses that to let all its
// connections share a few buffers.
type BackendSupplied interface {
	// SupplyRecvs has supply called for each receive that was posted with no memory, with its ID
	// and the size of its message, or -1 if that is not known yet. The result is the receive's
	// memory. supply runs on any goroutine, one call at a time, and must not call the endpoint.
	// SupplyRecvs is called before Establish.
	SupplyRecvs(supply func(id uint64, size int) []byte)
}

// BackendDetacher is a [BackendEndpoint] that reads a Send's memory in software, and so can let
// go of it early. Package rdma uses that to send from a caller's slice and still return in time.
type BackendDetacher interface {
	// Detach copies what is left of the Sends that are posted, and does not read their memory
	// again. They go out and complete as they would have.
	Detach()
}

// BackendExpress is a [BackendEndpoint] that copies a Send in software, and so can be done with a
// small one within the call. Package rdma uses that to spare a lone message its completion, if
// the endpoint is also a [BackendDetacher].
type BackendExpress interface {
	// SendNow sends message, which is in Go's memory, as a Send that has no completion. It reports
	// false, and does nothing, unless every earlier operation has completed and the backend can take the
	// whole message without waiting.
	SendNow(message []byte) bool
}

// BackendProgress is a [BackendEndpoint] that sees the bytes of an operation move before the
// operation completes. Package rdma uses that to tell a slow link from a dead one.
type BackendProgress interface {
	// Progressed reports whether, since the last call, any byte has arrived from the peer, or the
	// peer has taken bytes that were already waiting for it then. It has one caller at a time,
	// does not block, and may cost a system call.
	Progressed() bool
}

// BackendCounter is a [BackendEndpoint] that serves the peer's Reads and Writes in software, and so
// can count them. A NIC tells its host nothing of those.
type BackendCounter interface {
	// Overlook leaves out the Reads with that key, such as probes. It is called before Establish.
	Overlook(key uint32)
	// ServedBytes returns how many bytes the peer has read and written. It is safe for concurrent
	// use, also after Close.
	ServedBytes() (read, written uint64)
}

// BackendServer is a [BackendQueue] whose polls also carry out the peer's Reads and Writes. Those
// complete nothing here, yet [CompletionQueue.Wait] keeps spinning while they last.
type BackendServer interface {
	// Served returns a number that changes whenever there has been such work.
	Served() uint64
}

// BackendRemovable is a [BackendDomain] whose device can go away. The kernel finishes removing a
// device only once all on it is closed, so a domain that outlives its endpoints needs to be told.
type BackendRemovable interface {
	// OnRemoval has f called in a goroutine of its own once the device has gone. The result
	// cancels that, as the one of [context.AfterFunc] does.
	OnRemoval(f func()) (stop func() bool)
}
