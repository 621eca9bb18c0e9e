package main

import (
	"context"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
	"github.com/anyrdma/anyrdma/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a server on loopback, with a client. Beside its directory lies the file "secret".
type fixture struct {
	client
	t      *testing.T
	ctx    context.Context
	dir    string
	export *export
	top    nfsv3.NfsFh3
	flags  []string
}

func newFixture(t *testing.T, writable bool, fsync func(*os.File) error) *fixture {
	if runtime.GOOS == "windows" {
		t.Skip("the tests need Unix modes and symlinks")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	f := &fixture{t: t, ctx: ctx, dir: filepath.Join(t.TempDir(), "export")}
	f.plant("../secret", "secret")
	require.NoError(t, os.Mkdir(f.dir, 0o755))
	var err error
	f.export, err = newExport(f.dir, writable)
	require.NoError(t, err)
	if fsync != nil {
		f.export.fsync = fsync
	}
	listener, err := transport.Listen(ctx, "127.0.0.1:0", nil)
	require.NoError(t, err)
	mounts, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- f.export.serve(ctx, listener, mounts, log.New(io.Discard, "", 0)) }()
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, <-served)
		listener.Close()
		f.export.root.Close()
	})
	f.flags = []string{"-port", strconv.Itoa(int(listener.Addr().Port())), "-mount-port", strconv.Itoa(mounts.Addr().(*net.TCPAddr).Port)}
	f.top, _, err = mountNearest(ctx, mounts.Addr().String(), nil)
	require.NoError(t, err)
	f.rpc, err = rpcrdma.Dial(ctx, listener.Addr().String(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { f.rpc.Close() })
	return f
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) plant(name, content string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	require.NoError(f.t, os.WriteFile(f.path(name), []byte(content), 0o644))
}

func (f *fixture) nfs(subcommand string, args ...string) (string, error) {
	var out strings.Builder
	err := run(f.ctx, append(append([]string{subcommand}, f.flags...), args...), &out, &out)
	return out.String(), err
}

func (f *fixture) handle(names ...string) nfsv3.NfsFh3 {
	f.t.Helper()
	file, err := f.walk(f.ctx, f.top, names...)
	require.NoError(f.t, err)
	return file.handle
}

func (f *fixture) content(handle nfsv3.NfsFh3) (string, error) {
	buf := make([]byte, 100)
	n, err := f.read(f.ctx, handle, buf, 0)
	return string(buf[:n]), err
}

// do returns a procedure's status.
func (f *fixture) do(procedure uint32, args ...io.WriterTo) error {
	var encoded encoder
	encoded.put(args...)
	_, _, err := f.exchange(f.ctx, rpcrdma.Call{Procedure: procedure, MaxResults: 8192}, &encoded)
	return err
}

func at(dir nfsv3.NfsFh3, name string) *nfsv3.Diropargs3 {
	return &nfsv3.Diropargs3{Dir: dir, Name: name}
}

func attrs(change func(*nfsv3.Sattr3)) *nfsv3.Sattr3 {
	a := noChange()
	if change != nil {
		change(&a)
	}
	return &a
}

func (f *fixture) setattr(handle nfsv3.NfsFh3, change func(*nfsv3.Sattr3)) error {
	return f.do(procSetattr, &handle, attrs(change), &nfsv3.Sattrguard3_FALSE{})
}

func chmod(mode uint32) func(*nfsv3.Sattr3) {
	return func(a *nfsv3.Sattr3) { a.Mode = &nfsv3.SetMode3_TRUE{Mode: mode} }
}

func truncate(size uint64) func(*nfsv3.Sattr3) {
	return func(a *nfsv3.Sattr3) { a.Size = &nfsv3.SetSize3_TRUE{Size: size} }
}

func (f *fixture) assertMode(name string, want os.FileMode) {
	f.t.Helper()
	info, err := os.Lstat(f.path(name))
	require.NoError(f.t, err)
	assert.Equal(f.t, want, info.Mode())
}
