package rig

import (
	"net/netip"
	"testing"
)

// softRig puts a relay behind each listener. TCP repeats what is lost, so to it a drop is a delay.
func softRig(tb testing.TB) Rig {
	link := newLink()
	tb.Cleanup(link.close)
	return Rig{
		Name:    "soft",
		Backend: softBackend(tb, link),
		Addr:    netip.AddrFrom4([4]byte{127, 0, 0, 1}),
		Faults: Faults{
			Hold: link.hold,
			Drop: link.hold,
			Crash: func(local netip.AddrPort) {
				if !link.crash(local) {
					tb.Errorf("no connection at %v to crash", local)
				}
			},
		},
	}
}
