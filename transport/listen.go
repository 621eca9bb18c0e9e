package transport

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/device"
)

// Listen serves every allowed transport on one port number; port 0 picks one
// that is free in all of them. An empty host means every address. ctx covers
// only this call. opts.Source and opts.Fallback are ignored.
//
// On an interface with an iWARP device, that device also serves the clients
// that use soft iWARP. A listener on every address outlives the removal of a
// device, and serves it again when it returns; one on a single address ends with
// its device. One that began with no usable device serves soft iWARP alone.
func Listen(ctx context.Context, addr string, opts *Options) (*endpoint.Listener, error) {
	opts = opts.orDefault()
	local, err := localAddr(ctx, addr)
	if err != nil {
		return nil, err
	}
	impl, err := thisHost.listen(ctx, local, opts)
	if err != nil {
		return nil, err
	}
	return endpoint.NewListener(explainedListener{impl}), nil
}

func (h *host) listen(ctx context.Context, local netip.AddrPort, opts *Options) (endpoint.BackendListener, error) {
	settings := endpoint.BackendOptions{TrafficClass: opts.TrafficClass}
	if opts.Backend != nil {
		return opts.Backend.Listen(ctx, local, settings)
	}
	p, err := opts.policy()
	if err != nil {
		return nil, err
	}
	plan, whyNot := h.planHardware(local.Addr(), p)
	if whyNot != nil {
		if !p.allows(endpoint.SoftIWARP) {
			return nil, noTransport("listen", local, whyNot, p)
		}
		return h.soft("").Listen(ctx, local, settings)
	}
	// The port that the first backend picks may be taken in another's port space.
	const maxPortTries = 32
	for try := 1; ; try++ {
		l := &mergedListener{host: h, policy: p, plan: plan, settings: settings, addr: local}
		err := l.start(ctx)
		if err == nil {
			return l, nil
		}
		if local.Port() != 0 || try == maxPortTries || !errors.Is(err, endpoint.CauseAddressInUse) {
			return nil, err
		}
	}
}

// binding is one backend's listener. The hardware backends share one, since
// rdma_cm has a single port space.
type binding struct {
	hardware bool
	addr     netip.Addr
	// link confines a soft listener. An interface that is made anew has another index.
	link      string
	linkIndex int
	// optional marks a binding that may come and go with its interface or device.
	optional bool
}

// listenPlan is the bindings that together serve an address.
type listenPlan struct {
	fixed []binding
	// changing, if set, gives those that depend on the interfaces of the moment.
	changing func() []binding
}

// planHardware plans a listener that includes a device, or says why there can be none.
func (h *host) planHardware(addr netip.Addr, p policy) (listenPlan, error) {
	hardware, soft := binding{hardware: true, addr: addr}, binding{addr: addr}
	withSoft := p.allows(endpoint.SoftIWARP)
	if !addr.IsUnspecified() {
		route, err := h.hardwareRoute(addr, addr, p, false)
		if withSoft && route.Transport != endpoint.IWARP {
			return listenPlan{fixed: []binding{hardware, soft}}, err
		}
		return listenPlan{fixed: []binding{hardware}}, err
	}
	s, err := h.survey(p)
	switch {
	case err != nil:
		return listenPlan{}, err
	case !withSoft:
		return listenPlan{fixed: []binding{hardware}}, nil
	case !s.hasIWARP:
		return listenPlan{fixed: []binding{hardware, soft}}, nil
	case s.usesIWARP:
		return listenPlan{fixed: []binding{hardware}, changing: h.softBesideIWARP(addr)}, nil
	default:
		// A wildcard rdma_cm listener would take the TCP port for a device that then serves nobody.
		return listenPlan{fixed: []binding{soft}, changing: h.hardwareByAddress(addr, s.links)}, nil
	}
}

// survey is what a wildcard listener needs to know of the ports.
type survey struct {
	hasIWARP, usesIWARP bool
	// links are the interfaces of the ports that it will serve.
	links []string
}

// survey counts a port that is down, since it may come up.
func (h *host) survey(p policy) (survey, error) {
	if !p.allowsHardware() {
		return survey{}, errors.New(p.restriction)
	}
	var s survey
	var refusals attemptErrors
	usable := false
	for _, d := range h.Devices(device.FirstGIDs) {
		for _, port := range d.Ports {
			if port.Transport == "" {
				continue
			}
			s.hasIWARP = s.hasIWARP || port.Transport == endpoint.IWARP
			if err := h.checkDevice(&d, &port, p); err != nil {
				refusals = append(refusals, fmt.Errorf("%s (%s) is there, but %w", d.Name, port.Transport, err))
				continue
			}
			usable = true
			s.usesIWARP = s.usesIWARP || port.Transport == endpoint.IWARP
			for _, link := range port.Interfaces {
				s.links = append(s.links, link.Name)
			}
		}
	}
	switch {
	case usable:
		return s, nil
	case len(refusals) > 0:
		return s, refusals
	default:
		return s, errNoDevice
	}
}

// softBesideIWARP binds soft iWARP to each interface that has no iWARP device.
// siw takes the real TCP port on its own, and if it returns to find that port
// taken it stays hidden from rdma_cm; so an interface that ever had one is left alone.
func (h *host) softBesideIWARP(addr netip.Addr) func() []binding {
	reserved := make(map[string]bool)
	return func() []binding {
		for _, d := range h.Devices(device.FirstGIDs) {
			for _, port := range d.Ports {
				if port.Transport == endpoint.IWARP && len(port.Interfaces) > 0 {
					reserved[port.Interfaces[0].Name] = true
				}
			}
		}
		links, _ := h.links() // On failure the listener tries again at the next change.
		var bindings []binding
		for _, link := range links {
			if !reserved[link.Name] {
				// The loopback interface stays, so a failure there is no accident of timing.
				bindings = append(bindings, binding{addr: addr, link: link.Name, linkIndex: link.Index, optional: link.Name != "lo"})
			}
		}
		return bindings
	}
}

// hardwareByAddress binds rdma_cm to each address that wildcard covers on the named interfaces.
func (h *host) hardwareByAddress(wildcard netip.Addr, names []string) func() []binding {
	return func() []binding {
		links, _ := h.links() // On failure the listener tries again at the next change.
		var bindings []binding
		for _, link := range links {
			if !slices.Contains(names, link.Name) {
				continue
			}
			for _, addr := range h.addrs(link) {
				if addr.Is4() || wildcard.Is6() {
					bindings = append(bindings, binding{hardware: true, addr: addr, optional: true})
				}
			}
		}
		return bindings
	}
}

// explainedListener gives the routes of requests their Reason.
type explainedListener struct{ endpoint.BackendListener }

func (l explainedListener) Next(ctx context.Context) (endpoint.BackendRequest, error) {
	request, err := l.BackendListener.Next(ctx)
	if err != nil {
		return nil, err
	}
	return explainedRequest{request}, nil
}

type explainedRequest struct{ endpoint.BackendRequest }

func (r explainedRequest) Route() endpoint.Route {
	route := r.BackendRequest.Route()
	route.Reason = "the peer's request arrived over " + route.Transport.String()
	return route
}
