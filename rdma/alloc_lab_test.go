//go:build lab && !race

package rdma_test

import (
	"testing"

	"github.com/anyrdma/anyrdma/internal/lab"
)

func TestLabSteadyStateAllocatesNothing(t *testing.T) {
	lab.Require(t)
	TestSteadyStateAllocatesNothing(t)
}
