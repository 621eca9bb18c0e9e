package transport_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
)

func ExampleResolve() {
	target, err := transport.Resolve(context.Background(), "127.0.0.1:7471", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer target.Close()
	fmt.Println(target.Route().Transport, "because", target.Route().Reason)
	// Output: soft-iwarp because the address is loopback
}

func ExampleResolve_hardwareOnly() {
	opts := &transport.Options{Transports: []endpoint.Transport{endpoint.IB, endpoint.RoCE}}
	_, err := transport.Resolve(context.Background(), "127.0.0.1:7471", opts)
	fmt.Println(errors.Is(err, endpoint.CauseNoDevice))
	fmt.Println(err)
	// Output:
	// true
	// resolve 127.0.0.1:7471: no device: the address is loopback; soft-iwarp was not tried, since the caller allows only ib, roce
}

func ExampleParseTransports() {
	fmt.Println(transport.ParseTransports("RoCE, InfiniBand"))
	// Output: [roce ib] <nil>
}

func ExampleDevices() {
	devices, err := transport.Devices(nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, device := range devices {
		for _, port := range device.Ports {
			fmt.Println(device.Name, port.Number, port.Transport, port.State, port.Usable)
		}
		for _, problem := range device.Problems {
			fmt.Println(problem.Detail, "-", problem.Fix)
		}
	}
}
