package transport

import (
	"net"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/internal/device"
	"github.com/anyrdma/anyrdma/internal/verbs"
	"github.com/anyrdma/anyrdma/transport/ib"
	"github.com/anyrdma/anyrdma/transport/iwarp"
	"github.com/anyrdma/anyrdma/transport/iwarp/soft"
	"github.com/anyrdma/anyrdma/transport/roce"
)

var thisHost = &host{
	Host: device.Local, route: device.Route, links: net.Interfaces, addrs: device.Addresses, watch: device.WatchLinks,
	hardware: mergeHardware,
	soft:     func(link string) endpoint.Backend { return soft.New(&soft.Config{Interface: link}) },
}

var hardwareBackends = map[endpoint.Transport]endpoint.Backend{
	endpoint.IB: ib.New(), endpoint.RoCE: roce.New(), endpoint.IWARP: iwarp.New(),
}

func mergeHardware(allowed []endpoint.Transport) endpoint.Backend {
	var backends []endpoint.Backend
	for _, transport := range allowed {
		if backend, ok := hardwareBackends[transport]; ok {
			backends = append(backends, backend)
		}
	}
	return verbs.Merge(backends...)
}
