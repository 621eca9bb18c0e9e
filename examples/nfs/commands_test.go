package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPutGetAndList(t *testing.T) {
	f, local := newFixture(t, true, nil), t.TempDir()
	writeSamples(t, f.path("files"))
	must := func(subcommand string, args ...string) string {
		out, err := f.nfs(subcommand, args...)
		require.NoError(t, err)
		return out
	}
	for _, size := range sampleSizes {
		name := strconv.Itoa(size)
		must("get", "127.0.0.1:/files/"+name, local)
		assertHolds(t, filepath.Join(local, name), sample(size))
		must("put", filepath.Join(local, name), "127.0.0.1:/")
		assertHolds(t, f.path(name), sample(size))
	}
	must("put", filepath.Join(local, "1"), "127.0.0.1:/4095")
	assertHolds(t, f.path("4095"), sample(1))
	must("put", filepath.Join(local, "1"), "127.0.0.1:/café 日本")
	assert.Regexp(t, `^-rw\S+ +1 \S+ \S+ café 日本\n$`, must("ls", "127.0.0.1:/café 日本"))
	f.plant("\x1b[2J", "")
	assert.Regexp(t, `(?s)"\\x1b\[2J"\n.* café 日本\ndrwx.* files\n$`, must("ls", "127.0.0.1:/"))
	assertListsMany(t, must("ls", "127.0.0.1:/files/many"))
}

func TestCommandErrors(t *testing.T) {
	f := newFixture(t, false, nil)
	f.plant("dir/kept", "kept")
	kept := f.path("dir/kept")
	for want, args := range map[string][]string{
		"127.0.0.1:/absent: file does not exist": {"get", "127.0.0.1:/absent", kept},
		"127.0.0.1:/dir: not a regular file":     {"get", "127.0.0.1:/dir", kept},
		"read-only file system":                  {"put", kept, "127.0.0.1:/new"},
		"not a directory":                        {"ls", "127.0.0.1:/dir/kept/below"},
		"HOST:/PATH":                             {"ls", "127.0.0.1"},
		"but takes 2":                            {"put", kept},
		"not defined: -x":                        {"ls", "-x"},
		"unknown command":                        {"cat"},
	} {
		_, err := f.nfs(args[0], args[1:]...)
		assert.ErrorContains(t, err, want)
	}
	assertHolds(t, kept, []byte("kept"))
	assert.ErrorIs(t, run(f.ctx, []string{"serve", f.path("absent")}, io.Discard, io.Discard), os.ErrNotExist)
}

func TestServeSaysHowToUseIt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reader, writer := io.Pipe()
	served := make(chan error, 1)
	dir := t.TempDir()
	go func() {
		defer writer.Close()
		served <- run(ctx, []string{"serve", "-listen", "127.0.0.1:0", "-mount-port", "0", dir}, writer, io.Discard)
	}()
	var said string
	for lines := bufio.NewScanner(reader); !strings.Contains(said, "mount -t") && lines.Scan(); {
		said += lines.Text() + "\n"
	}
	require.Regexp(t, `(?s)read-only.*does not authenticate.*mount -t nfs -o vers=3,proto=rdma,port=\d+,`, said)
	suggested := strings.Fields(regexp.MustCompile(`nfs (ls .*)`).FindStringSubmatch(said)[1])
	assert.NoError(t, run(ctx, suggested, io.Discard, io.Discard))
	cancel()
	assert.NoError(t, <-served)
}

func TestWithPort(t *testing.T) {
	for addr, want := range map[string]string{
		"host": "host:20049", "host:1": "host:1", ":1": ":1", "::1": "[::1]:20049", "[::1]": "[::1]:20049", "[::1]:1": "[::1]:1",
	} {
		assert.Equal(t, want, withPort(addr))
	}
}

// One code path serves every network only if the code cannot tell them apart.
func TestNoTransportIsMentioned(t *testing.T) {
	mention := regexp.MustCompile(`(?i:iwarp|infiniband|\broce|\bib\b|\brxe|\bsiw|\bmlx|verbs)|RoCE|anyrdma/(transport|internal)/`)
	for _, dir := range []string{".", "../../rdma/rpcrdma"} {
		files, err := filepath.Glob(filepath.Join(dir, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, files)
		for _, file := range files {
			source, err := os.ReadFile(file)
			require.NoError(t, err)
			if !strings.HasSuffix(file, "_test.go") {
				assert.Empty(t, mention.FindAllString(string(source), -1), file)
			}
		}
	}
}
