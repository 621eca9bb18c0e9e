package rig

import (
	"testing"

	"github.com/anyrdma/anyrdma/internal/modelnic"
)

func modelName(p modelnic.Personality) string { return "model-" + p.String() }

// Model sets up the real engine on a new model NIC.
func Model(tb testing.TB, p modelnic.Personality) Rig {
	tb.Helper()
	nic := modelnic.New(tb, p)
	return Rig{
		Name:    modelName(p),
		Backend: modelBackend(tb, nic),
		Addr:    nic.Addr,
		NIC:     nic,
		Faults: Faults{
			Hold:                nic.Hold,
			HoldSendCompletions: nic.HoldSendCompletions,
			Drop:                nic.Drop,
			Crash:               nic.Crash,
			RemoveDevice:        nic.Remove,
			Resources:           nic.Resources,
			ReceiverNotReady:    func() int64 { return nic.Activity().ReceiverNotReady },
		},
	}
}
