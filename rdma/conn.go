package rdma

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// Conn is a reliable connection that carries whole messages in order. All its
// methods are safe for concurrent use. It must be closed, also after an error.
type Conn struct {
	cfg           *Config
	route         endpoint.Route
	local, remote net.Addr
	privateData   []byte
	dev           *device

	// mu guards what follows. Unexported methods are called with it held; of
	// those, pump, wait and their callers may release it for a while.
	mu      sync.Mutex
	peer    wire.Terms
	greeted bool // peer is known
	limit   int  // of a message
	out     outbox
	in      inbox
	control control
	probe   probe
	pieces  pieces
	bulk    bulk
	regions []*Region
	batch   batch
	progress
	lifecycle
	stats Stats
}

// newConn makes a connection whose receives are posted. It must be started or freed.
func newConn(from endpoint.Pending, cfg *Config) (*Conn, error) {
	dev, err := openDevice(from, cfg.RecvDepth)
	if err != nil {
		return nil, err
	}
	c := &Conn{cfg: cfg, route: from.Route(), dev: dev}
	c.kicks, c.done = make(chan struct{}, 1), make(chan struct{})
	c.in.frames = make([]arrival, dev.depth)
	return c, nil
}

// terms is what this side tells the peer.
func (c *Conn) terms() wire.Terms {
	return wire.Terms{
		FrameSize: c.dev.frameSize, Depth: c.dev.depth, MaxMessage: c.cfg.MaxMessageSize, Probe: c.dev.scratch.Handle(),
	}
}

// start hands an established connection to its driver, which alone frees it from then on.
func (c *Conn) start(privateData []byte) {
	c.route, c.privateData = c.dev.endpoint.Route(), slices.Clone(privateData)
	c.local, c.remote = Addr{c.route.Local}, Addr{c.route.Remote}
	c.standby = time.NewTimer(takeoverDelay)
	go c.drive()
}

// greet takes in the peer's terms, which allows posting.
func (c *Conn) greet(peer wire.Terms) {
	c.peer, c.greeted = peer, true
	c.limit = min(c.cfg.MaxMessageSize, peer.MaxMessage)
	c.out.frameSize = min(c.dev.frameSize, peer.FrameSize)
	c.startKeepAlive()
}

// Route describes the way to the peer: the transport, why it was chosen, and the device.
func (c *Conn) Route() endpoint.Route { return c.route }

// LocalAddr returns this end's address: an [Addr], or that of the net.Conn given to Client or Server.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr is LocalAddr for the peer's end.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// PrivateData returns a copy of what the peer sent with its dial or accept.
func (c *Conn) PrivateData() []byte { return slices.Clone(c.privateData) }

// MaxMessageSize returns the size of the largest message that both sides allow.
func (c *Conn) MaxMessageSize() int { return c.limit }

// Addr is the [net.Addr] of a listener, or of one end of a connection.
type Addr struct{ addrPort netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return "rdma" }

// String returns host:port, which Dial accepts.
func (a Addr) String() string { return a.addrPort.String() }

// AddrPort returns the IP address and the port.
func (a Addr) AddrPort() netip.AddrPort { return a.addrPort }

// Stats counts what a connection has done.
type Stats struct {
	// These count the messages that Send accepted and that Recv returned.
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	// BytesRead and BytesWritten count this side's one-sided operations.
	BytesRead, BytesWritten uint64
	// BytesCopied is how much of all that passed through the connection's own
	// buffers on this side, rather than straight from or to the caller's.
	BytesCopied uint64
	// Frames are the transport's Sends. Small messages share them under load.
	FramesSent, FramesReceived uint64
	// CreditStalls counts the times that the buffers were full, so that sending
	// had to wait for the peer's Recv.
	CreditStalls uint64
	// PinnedBytes is the memory now registered with a device, Regions included.
	PinnedBytes int64
}

// Stats returns the counts so far. It also works after Close.
func (c *Conn) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.PinnedBytes = c.dev.pinned
	return stats
}
