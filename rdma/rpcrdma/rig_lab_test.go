//go:build lab

package rpcrdma

import (
	"testing"

	"github.com/anyrdma/anyrdma/internal/lab"
)

func TestLabRigs(t *testing.T) {
	lab.Require(t)
	runOnRigs(t)
}
