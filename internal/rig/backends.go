package rig

import (
	"testing"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/modelnic"
)

func softBackend(tb testing.TB, _ *link) endpoint.Backend { return missing(tb) }

func modelBackend(tb testing.TB, _ *modelnic.NIC) endpoint.Backend { return missing(tb) }

func labBackend(tb testing.TB, _ string) endpoint.Backend { return missing(tb) }

func missing(tb testing.TB) endpoint.Backend {
	tb.Skip("this backend is not in the module yet")
	return nil
}
