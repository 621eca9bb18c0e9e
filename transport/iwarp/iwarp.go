// Package iwarp is the backend for iWARP adapters and for Linux's siw driver.
// Package soft speaks the same protocol with no device.
//
// Most programs let package transport choose a backend.
package iwarp

import (
	"syscall"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/cgo"
	"github.com/anyrdma/anyrdma/internal/verbs"
)

const (
	// maxPrivateData is librdmacm's 255 bytes, less the 4 in which MPA revision 2
	// states the Read credits. With more, siw's length field wraps.
	maxPrivateData = 251
	// siwVendor is the vendor id that siw reports, whatever its devices are named.
	siwVendor = 0x626d74
)

// New returns the backend, which is safe for concurrent use and needs no
// closing. It loads libibverbs and librdmacm when it is first used; without
// them, or without a port of its own, its errors match [endpoint.CauseNoDevice].
func New() endpoint.Backend {
	return verbs.New(&verbs.Profile{
		Transport: endpoint.IWARP,
		Owns:      func(device cgo.DeviceInfo, _ cgo.PortInfo) bool { return device.Transport == cgo.TransportIWARP },
		Capabilities: endpoint.Capabilities{
			ExactPrivateData: true, ReadSinkExposed: true,
			MaxConnectData: maxPrivateData, MaxAcceptData: maxPrivateData, MaxRejectData: maxPrivateData,
		},
		Quirks:  quirks,
		Address: func(*endpoint.Route, *verbs.Link) {}, // IP addresses say it all.
		// The kernel's convention for a listener's no is ECONNREFUSED; siw gives ECONNRESET.
		Rejects: verbs.Table[endpoint.Cause]{Space: "errno"}.
			Add(int(syscall.ECONNREFUSED), "ECONNREFUSED", endpoint.CauseRejected).
			Add(int(syscall.ECONNRESET), "ECONNRESET", endpoint.CauseRejected),
		Failures: verbs.Table[endpoint.Cause]{Space: "errno"}.
			Add(int(syscall.ETIMEDOUT), "ETIMEDOUT", endpoint.CauseTimedOut).
			Add(int(syscall.EHOSTUNREACH), "EHOSTUNREACH", endpoint.CauseUnreachable).
			Add(int(syscall.ENETUNREACH), "ENETUNREACH", endpoint.CauseUnreachable).
			Add(int(syscall.ECONNABORTED), "ECONNABORTED", endpoint.CauseConnectionLost).
			Add(int(syscall.EPIPE), "EPIPE", endpoint.CauseConnectionLost).
			Add(int(syscall.ENOMEM), "ENOMEM", endpoint.CauseNoResources).
			Add(int(syscall.EPROTO), "EPROTO", endpoint.CauseProtocolError).
			Add(int(syscall.EINVAL), "EINVAL", endpoint.CauseProtocolError),
	})
}

func quirks(device cgo.DeviceInfo) verbs.Quirks {
	q := verbs.Quirks{SlowHandshake: true, PeerViewOnConnect: true, SilentOffers: true}
	q.NoEmptyLists, q.NoLastReceiveEvent = true, true
	if device.Vendor == siwVendor {
		q.PowerOfTwoReads, q.RaisesInboundReads, q.NoFencedReads, q.MaxInline = true, true, true, 80
		q.SharesTCPPorts = true
		// siw's provider takes the mapping offset 0x90000 for "none", and fails
		// whichever queue is given it. One of 1 MiB at offset 0 covers it.
		q.GuardQueue = 32768
	}
	return q
}
