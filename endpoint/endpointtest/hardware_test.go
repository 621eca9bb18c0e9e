package endpointtest_test

import (
	"flag"
	"net/netip"
	"testing"

	"github.com/anyrdma/anyrdma/endpoint/endpointtest"
	"github.com/anyrdma/anyrdma/internal/verbs"
	"github.com/anyrdma/anyrdma/transport/ib"
	"github.com/anyrdma/anyrdma/transport/iwarp"
	"github.com/anyrdma/anyrdma/transport/roce"
)

var listen, source netip.Addr

func init() {
	flag.TextVar(&listen, "listen", listen, "the `address` of an RDMA interface of this machine, for TestHardware")
	flag.TextVar(&source, "source", source, "the `address` to connect from, such as a second port's")
}

func TestHardware(t *testing.T) {
	if !listen.IsValid() {
		t.Skip("needs -listen ADDRESS")
	}
	endpointtest.Run(t, endpointtest.Config{
		Backend: verbs.Merge(ib.New(), roce.New(), iwarp.New()),
		Listen:  listen, Source: source,
		Timeout: *checkTimeout, MaxBuffer: *maxBuffer,
	})
}
