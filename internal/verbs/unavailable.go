//go:build !linux || !cgo

package verbs

import (
	"context"
	"net/netip"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
)

func (b *backend) Resolve(_ context.Context, remote netip.AddrPort, _ endpoint.BackendOptions) (endpoint.BackendTarget, error) {
	return nil, b.unavailable("resolve", remote)
}

func (b *backend) Listen(_ context.Context, local netip.AddrPort, _ endpoint.BackendOptions) (endpoint.BackendListener, error) {
	return nil, b.unavailable("listen", local)
}

func (b *backend) unavailable(op string, addr netip.AddrPort) error {
	return &endpoint.Error{
		Op: op, Transport: b.transport(), Addr: addr,
		Cause: endpoint.CauseNoDevice, Origin: endpoint.OriginLocal, Err: cgo.ErrUnavailable,
	}
}
