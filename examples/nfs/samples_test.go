package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sampleSizes = []int{0, 1, 4095, 5_000_001}

const manyEntries = 2000

func sample(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func entryName(i int) string { return fmt.Sprintf("entry-%04d", i) }

// writeSamples makes a file of each size, named after it, and the directory "many".
func writeSamples(t *testing.T, dir string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "many"), 0o755))
	for _, size := range sampleSizes {
		require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(size)), sample(size), 0o644))
	}
	for i := range manyEntries {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "many", entryName(i)), nil, 0o644))
	}
}

func assertHolds(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(want, got), "%s has %d bytes that differ from the %d expected", path, len(got), len(want))
}

func assertListsMany(t *testing.T, listing string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(listing), "\n")
	require.Len(t, lines, manyEntries)
	for i, line := range lines {
		require.True(t, strings.HasSuffix(line, " "+entryName(i)), line)
	}
}
