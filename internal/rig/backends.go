package rig

import (
	"testing"

	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/transport/iwarp/soft"
)

func softBackend(_ testing.TB, link *link) endpoint.Backend {
	return soft.New(&soft.Config{Listen: link.listen})
}
