package endpointtest_test

import (
	"net/netip"
	"testing"

	"github.com/anyrdma/anyrdma/endpoint/endpointtest"
	"github.com/anyrdma/anyrdma/transport/iwarp/soft"
)

// A backend's author calls Run from a test. With no fault hooks, the checks that need one are skipped.
func ExampleRun() {
	var t *testing.T // The parameter of your test function.
	endpointtest.Run(t, endpointtest.Config{
		Backend: soft.New(nil), // Yours goes here.
		Listen:  netip.MustParseAddr("127.0.0.1"),
	})
}
