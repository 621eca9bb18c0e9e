package main

import (
	"strings"
	"testing"
)

func TestHealthCheckOverRDMA(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, "127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	if got, want := out.String(), "SERVING over rdma\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
