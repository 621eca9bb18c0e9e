package transport

import (
	"context"
	"errors"
	"net/netip"

	"github.com/anyrdma/anyrdma/endpoint"
)

// Listen serves every allowed transport on one port number.
func Listen(ctx context.Context, addr string, opts *Options) (*endpoint.Listener, error) {
	opts = opts.orDefault()
	local, err := localAddr(ctx, addr)
	if err != nil {
		return nil, err
	}
	if opts.Backend == nil {
		return nil, errors.ErrUnsupported
	}
	impl, err := opts.Backend.Listen(ctx, local, opts.forBackend())
	if err != nil {
		return nil, err
	}
	return endpoint.NewListener(impl), nil
}

type host struct{}

var thisHost host

func (host) choose([]netip.AddrPort, *Options) ([]attempt, error) { return nil, errors.ErrUnsupported }
