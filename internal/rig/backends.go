package rig

import (
	"testing"

	"github.com/anyrdma/anyrdma/endpoint"
)

func softBackend(tb testing.TB, _ *link) endpoint.Backend {
	tb.Skip("this backend is not in the module yet")
	return nil
}
