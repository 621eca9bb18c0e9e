package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/device"
)

// host is all that a choice depends on, so that tests can describe a machine.
type host struct {
	device.Host
	route    func(remote, source netip.Addr) (link string, local netip.Addr, err error)
	links    func() ([]net.Interface, error)
	addrs    func(net.Interface) []netip.Addr
	watch    func() (io.ReadCloser, error)
	hardware func(allowed []endpoint.Transport) endpoint.Backend
	// soft confines listeners to link, unless that is empty.
	soft func(link string) endpoint.Backend
}

var (
	errLoopback = errors.New("the address is loopback")
	errNoDevice = errors.New("this machine has no RDMA device")
)

// LookupRoute returns the route that [Dial] would try first, as far as this
// machine's own tables tell: it sends nothing to the peer and opens no queue,
// so the peer's GID, the path record and the capabilities stay zero, and the
// peer need not be up. It ignores opts.Backend.
func LookupRoute(ctx context.Context, addr string, opts *Options) (endpoint.Route, error) {
	opts = opts.orDefault()
	remotes, err := remoteAddrs(ctx, addr, opts.Source)
	if err != nil {
		return endpoint.Route{}, err
	}
	return thisHost.lookupRoute(remotes, opts)
}

func (h *host) lookupRoute(remotes []netip.AddrPort, opts *Options) (endpoint.Route, error) {
	attempts, err := h.choose(remotes, opts)
	if err != nil {
		return endpoint.Route{}, err
	}
	var failures attemptErrors
	for _, attempt := range attempts {
		route := attempt.route
		if route.Transport != endpoint.SoftIWARP {
			return route, nil
		}
		link, local, err := h.route(route.Remote.Addr(), opts.Source.Unmap())
		if err == nil {
			route.Interface, route.Local, route.MTU = link, netip.AddrPortFrom(local, 0), h.linkMTU(link)
			return route, nil
		}
		failures = append(failures, &endpoint.Error{Op: "resolve", Addr: route.Remote, Cause: endpoint.CauseUnreachable, Err: err})
	}
	return endpoint.Route{}, failures
}

func (h *host) linkMTU(name string) int {
	links, _ := h.links()
	if i := slices.IndexFunc(links, func(link net.Interface) bool { return link.Name == name }); i >= 0 {
		return links[i].MTU
	}
	return 0
}

// choose lists the attempts for a host's addresses, in order. There is at least one.
func (h *host) choose(remotes []netip.AddrPort, opts *Options) ([]attempt, error) {
	p, err := opts.policy()
	if err != nil {
		return nil, err
	}
	var hardware, soft []attempt
	var refusals attemptErrors
	for _, remote := range remotes {
		route, whyNot := h.hardwareRoute(remote.Addr(), opts.Source.Unmap(), p, true)
		if whyNot == nil {
			route.Remote = remote
			hardware = append(hardware, attempt{backend: h.hardware(p.allowed), route: route})
			whyNot = fmt.Errorf("%s failed and the caller allows a fallback", route.Transport)
		}
		if !p.allows(endpoint.SoftIWARP) {
			refusals = append(refusals, noTransport("resolve", remote, whyNot, p))
			continue
		}
		soft = append(soft, attempt{
			backend:    h.soft(""),
			route:      endpoint.Route{Transport: endpoint.SoftIWARP, Remote: remote, Reason: whyNot.Error()},
			surprising: !errors.Is(whyNot, errLoopback),
		})
	}
	if len(hardware) > 0 && !opts.Fallback {
		return hardware, nil
	}
	if len(hardware)+len(soft) == 0 {
		return nil, refusals
	}
	return append(hardware, soft...), nil
}

// hardwareRoute finds the port that serves the way to remote, or says why none does.
func (h *host) hardwareRoute(remote, source netip.Addr, p policy, mustBeActive bool) (endpoint.Route, error) {
	if remote.IsLoopback() {
		return endpoint.Route{}, errLoopback
	}
	if !p.allowsHardware() {
		return endpoint.Route{}, errors.New(p.restriction)
	}
	devices := h.Devices(device.FirstGIDs)
	if len(devices) == 0 {
		return endpoint.Route{}, errNoDevice
	}
	link, local, err := h.route(remote, source)
	if err != nil {
		return endpoint.Route{}, err
	}
	q := query{host: h, policy: p, link: link, local: local, mustBeActive: mustBeActive}
	// Whole GID tables are slow to read, and seldom needed. Only a v2 GID is sure to be the best.
	if route, err := q.search(devices); err == nil && (route.Transport != endpoint.RoCE || route.GIDType == endpoint.GIDRoCEv2) {
		return route, nil
	}
	return q.search(h.Devices(device.AllGIDs))
}

// query asks which port serves a local address on an interface.
type query struct {
	host         *host
	policy       policy
	link         string
	local        netip.Addr
	mustBeActive bool
}

func (q query) search(devices []device.Device) (endpoint.Route, error) {
	var refusals attemptErrors
	for _, d := range devices {
		for _, port := range d.Ports {
			link, carried := port.Interface(q.link)
			gid, hasGID := port.SourceGID(q.link, q.local)
			if !carried && (!hasGID || port.Transport != endpoint.RoCE) {
				continue
			}
			if err := q.check(&d, &port, hasGID); err != nil {
				refusals = append(refusals, fmt.Errorf("%s (%s) serves %s, but %w", d.Name, port.Transport, q.link, err))
				continue
			}
			return endpoint.Route{
				Transport: port.Transport, Reason: fmt.Sprintf("the route uses %s, which %s port %d serves", q.link, d.Name, port.Number),
				Local: netip.AddrPortFrom(q.local, 0), Device: d.Name, Port: port.Number, Interface: q.link,
				MTU: port.PathMTU(link), VLAN: link.VLAN, GID: gid.Addr, GIDIndex: gid.Index, GIDType: gid.Type,
			}, nil
		}
	}
	if len(refusals) == 0 {
		return endpoint.Route{}, fmt.Errorf("the route uses %s, which no RDMA device serves", q.link)
	}
	return endpoint.Route{}, refusals
}

func (q query) check(d *device.Device, port *device.Port, hasGID bool) error {
	if port.Transport == "" || q.mustBeActive {
		if problems := port.Problems(d.Name); len(problems) > 0 {
			return problems[0]
		}
	}
	if err := q.host.checkDevice(d, port, q.policy); err != nil {
		return err
	}
	if port.Transport == endpoint.RoCE && !hasGID {
		return fmt.Errorf("port %d has no GID for the source address %s", port.Number, q.local)
	}
	return nil
}

func (h *host) checkDevice(d *device.Device, port *device.Port, p policy) error {
	if !p.allows(port.Transport) {
		return errors.New(p.restriction)
	}
	if problems := h.DeviceProblems(d); len(problems) > 0 {
		return problems[0]
	}
	return nil
}

// noTransport is the error for when no device can be used and soft iWARP may not be.
func noTransport(op string, addr netip.AddrPort, why error, p policy) error {
	return &endpoint.Error{Op: op, Addr: addr, Cause: endpoint.CauseNoDevice,
		Err: fmt.Errorf("%w; soft-iwarp was not tried, since %s", why, p.restriction)}
}
