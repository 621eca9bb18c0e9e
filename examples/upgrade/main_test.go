package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadOverTLS(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, "soft-iwarp over TLS 1.3: read through TLS\n", out.String())
}
