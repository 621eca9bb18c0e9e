package rdma

import (
	"context"
	"net"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
	"github.com/anyrdma/anyrdma/transport/iwarp/soft"
)

// upgrader is a backend that can start on an open byte stream.
type upgrader interface {
	Client(conn net.Conn) *endpoint.Target
	Server(ctx context.Context, conn net.Conn) (*endpoint.Request, error)
}

// Client turns conn into a Conn over soft iWARP, while the peer calls [Server].
// conn can be any reliable stream, such as a TLS connection or a [net.Pipe], and
// may have carried other data, all of which must have been read. Client takes
// conn over, and closes it if it fails.
//
// Of the fields of cfg that choose a route, only Backend counts: it may be a
// soft iWARP backend with settings of its own.
func Client(ctx context.Context, conn net.Conn, cfg *Config) (*Conn, error) {
	return upgrade(conn, cfg, func(backend upgrader, cfg *Config) (*Conn, error) {
		target := backend.Client(conn)
		defer target.Close()
		return connect(ctx, target, cfg, wire.WantMessages)
	})
}

// Server is the other side of [Client]. It consults Config.Admit as a Listener does.
func Server(ctx context.Context, conn net.Conn, cfg *Config) (*Conn, error) {
	return upgrade(conn, cfg, func(backend upgrader, cfg *Config) (*Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, cfg.HandshakeTimeout)
		defer cancel()
		req, err := backend.Server(ctx, conn)
		if err != nil {
			return nil, err
		}
		return accept(ctx, req, cfg, wire.WantMessages)
	})
}

func upgrade(conn net.Conn, cfg *Config, start func(upgrader, *Config) (*Conn, error)) (c *Conn, err error) {
	if conn == nil {
		return nil, invalid("no connection to upgrade")
	}
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	if cfg, err = cfg.settled(); err != nil {
		return nil, err
	}
	if cfg.Backend == nil {
		cfg.Backend = soft.New(nil)
	}
	backend, ok := cfg.Backend.(upgrader)
	if !ok {
		return nil, invalid("Config.Backend cannot start on a net.Conn")
	}
	if c, err = start(backend, cfg); err != nil {
		return nil, err
	}
	c.local, c.remote = conn.LocalAddr(), conn.RemoteAddr()
	return c, nil
}
