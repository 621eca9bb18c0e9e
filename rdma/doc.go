// Package rdma is RDMA for applications: reliable messages of any size,
// one-sided access to a peer's memory, and a [net.Conn]. It behaves the same
// on InfiniBand, RoCE and iWARP, and uses iWARP in pure Go where no device
// serves the route. Both ends must use this package; to talk to other RDMA
// software, use package endpoint.
//
// # Connections
//
// [Listen] and [Dial] give a [Conn], which carries whole messages in order.
// [ListenStream] and [DialStream] give a byte stream for code that knows only
// package net. [Client] and [Server] turn an open net.Conn, such as a TLS
// connection, into a Conn.
//
// # Memory
//
// Every method takes ordinary slices, and is done with them when it returns,
// also when it fails or is cancelled. A slice that lies in a [Buffer] which
// [Conn.Register] has registered moves without being copied, and can be opened
// to the peer's [Conn.Read] and [Conn.Write].
//
// # Errors
//
// A connection that cannot be made, or that breaks, gives an *[endpoint.Error]:
// test it with errors.Is(err, endpoint.CauseRefused) and the like. Only the
// peer's clean close gives [io.EOF]. Use after Close matches [net.ErrClosed],
// and a bad argument [endpoint.ErrInvalid].
package rdma
