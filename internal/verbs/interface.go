//go:build linux && cgo

package verbs

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// netInterface is a network interface.
type netInterface struct {
	name        string
	index, vlan int
}

// interfaceOf returns the interface that holds addr, or zero. It takes two
// netlink dumps, where package net would take one for each interface.
func interfaceOf(addr netip.Addr) netInterface {
	holders := map[int]bool{}
	for index, attributes := range dump(unix.RTM_GETADDR, unix.SizeofIfAddrmsg) {
		own := attribute(attributes, unix.IFA_LOCAL)
		if own == nil {
			own = attribute(attributes, unix.IFA_ADDRESS)
		}
		if held, _ := netip.AddrFromSlice(own); held == addr.WithZone("") {
			holders[index] = true
		}
	}
	for index, attributes := range dump(unix.RTM_GETLINK, unix.SizeofIfInfomsg) {
		name, zone := unix.ByteSliceToString(attribute(attributes, unix.IFLA_IFNAME)), addr.Zone()
		if holders[index] && (zone == "" || zone == name || zone == strconv.Itoa(index)) {
			return netInterface{name, index, vlanOf(attribute(attributes, unix.IFLA_LINKINFO))}
		}
	}
	return netInterface{}
}

func vlanOf(linkInfo []byte) int {
	id := attribute(attribute(linkInfo, unix.IFLA_INFO_DATA), unix.IFLA_VLAN_ID)
	if unix.ByteSliceToString(attribute(linkInfo, unix.IFLA_INFO_KIND)) != "vlan" || len(id) < 2 {
		return 0
	}
	return int(binary.NativeEndian.Uint16(id))
}

// dump yields the interface index and the attributes of each address or link.
func dump(request, headerSize int) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		table, _ := syscall.NetlinkRIB(request, unix.AF_UNSPEC)
		messages, _ := syscall.ParseNetlinkMessage(table)
		for _, m := range messages {
			// Both kinds of header have the index after four bytes.
			if len(m.Data) >= headerSize && !yield(int(binary.NativeEndian.Uint32(m.Data[4:])), m.Data[headerSize:]) {
				return
			}
		}
	}
}

func attribute(attributes []byte, kind uint16) []byte {
	for len(attributes) >= unix.SizeofRtAttr {
		length := int(binary.NativeEndian.Uint16(attributes))
		if length < unix.SizeofRtAttr || length > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:])&^unix.NLA_F_NESTED == kind {
			return attributes[unix.SizeofRtAttr:length]
		}
		attributes = attributes[min((length+3)&^3, len(attributes)):]
	}
	return nil
}
