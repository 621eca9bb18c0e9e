package lab

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// FreshPorts gives the test a range of local ports that nothing has used, and keeps its sockets out
// of TIME_WAIT. rdma_cm picks siw's local port without asking TCP, so a test that makes many
// connections would otherwise have some fail with EADDRINUSE, and make later tests' fail too.
func FreshPorts(tb testing.TB) {
	tb.Helper()
	Require(tb)
	for name, value := range map[string]string{"ip_local_port_range": "61000 65000", "tcp_max_tw_buckets": "0"} {
		path := "/proc/sys/net/ipv4/" + name
		before, err := os.ReadFile(path)
		require.NoError(tb, err)
		require.NoError(tb, os.WriteFile(path, []byte(value), 0))
		tb.Cleanup(func() { require.NoError(tb, os.WriteFile(path, before, 0)) })
	}
}
