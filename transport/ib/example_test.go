package ib_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport"
	"github.com/anyrdma/anyrdma/transport/ib"
)

// A backend that is named is used alone. No device has a loopback address.
func ExampleNew() {
	_, err := transport.Listen(context.Background(), "127.0.0.1:0", &transport.Options{Backend: ib.New()})
	fmt.Println(errors.Is(err, endpoint.CauseNoDevice))
	// Output: true
}
