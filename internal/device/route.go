package device

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// Route returns the interface and the source address by which the kernel would
// reach remote. source may be zero. It sends no packet.
func Route(remote, source netip.Addr) (link string, local netip.Addr, err error) {
	if source.IsValid() {
		link, err = Holder(source)
		return link, source, err
	}
	// Connecting a UDP socket consults the routing table and nothing else.
	const anyPort = 9
	socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(remote, anyPort)))
	if err != nil {
		return "", local, fmt.Errorf("no route to %s: %w", remote, errors.Unwrap(err))
	}
	defer socket.Close()
	local = socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if link = remote.Zone(); link == "" {
		link = outgoingLink(remote)
	}
	if link == "" {
		link, err = Holder(local)
	}
	return link, local, err
}

// Holder returns the interface that has addr.
func Holder(addr netip.Addr) (string, error) {
	if addr.Zone() != "" {
		return addr.Zone(), nil
	}
	links, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	for _, link := range links {
		if addr.IsLoopback() && link.Flags&net.FlagLoopback != 0 || slices.Contains(Addresses(link), addr) {
			return link.Name, nil
		}
	}
	return "", fmt.Errorf("no interface has the address %s", addr)
}

// Addresses lists an interface's addresses, the link-local IPv6 ones with their zone.
func Addresses(link net.Interface) []netip.Addr {
	prefixes, _ := link.Addrs() // An interface that has just gone has none.
	var addrs []netip.Addr
	for _, text := range prefixes {
		prefix, err := netip.ParsePrefix(text.String())
		if err != nil {
			continue
		}
		addr := prefix.Addr()
		if addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(link.Name)
		}
		addrs = append(addrs, addr)
	}
	return addrs
}
