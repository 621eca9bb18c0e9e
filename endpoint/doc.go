// Package endpoint is RDMA for protocol authors: one set of DAT-style objects
// and neutral enums over InfiniBand, RoCE and iWARP. It adds nothing to the
// wire, so it talks to C programs and to the kernel. Applications that only
// want messages should use package rdma.
//
// # Objects
//
// Package transport turns an address into a [Target] or a [Listener], and a
// Listener yields a [Request] for each peer. Either names the [Adapter] that
// serves the route. The Adapter makes a [Domain], which holds each [Region] of
// registered memory, and a [CompletionQueue]. With those the Target or Request
// makes an [Endpoint], which connects or accepts, and then takes operations.
// Close the objects in the reverse order.
//
// # Promises
//
// On every backend:
//
//  1. An operation that was accepted completes exactly once, in posting order
//     per queue, also after a disconnect, a crash of the peer or the loss of
//     the device. Its buffer is free from then on.
//  2. A Send or Write completion says that the peer has the data only where
//     [Capabilities].DeliveryAck is set. A Write is visible once a later Send
//     is received. A Read is not ordered against later operations unless they
//     carry [FlagFence].
//  3. A connection ends once, with one [Cause]: as exact as the transport can
//     tell, and never invented.
//  4. Every state, error and status is a neutral enum with a String method.
//     The transport's own code stays reachable.
//  5. What cannot be made the same is listed in [Capabilities]. An operation
//     that is not supported is refused before it is posted, and leaves the
//     connection alive.
//  6. A peer can reach only memory that was exposed in its endpoint's Domain.
//     Where Capabilities.ReadSinkExposed is set, a Region with
//     [AccessReadSink] counts as exposed for writing.
//
// # Compatibility
//
// Structs gain fields and enums gain values, so write keyed literals and give
// switches a default. The names that begin with Backend, and the constructors
// that take them, are only for those who implement a transport.
package endpoint
