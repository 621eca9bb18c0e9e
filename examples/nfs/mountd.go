package main

import (
	"context"
	"io"
	"net"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/buildbarn/go-xdr/pkg/protocols/mount"
	"github.com/buildbarn/go-xdr/pkg/protocols/rpcv2"
	"github.com/buildbarn/go-xdr/pkg/rpcserver"
	"golang.org/x/net/netutil"
)

// A MOUNT client makes a few small calls and leaves, so little is spent on one.
const (
	maxMountClients = 64
	maxMountBytes   = 64 << 10
	mountTimeout    = 30 * time.Second
)

func (e *export) serveMounts(ctx context.Context, listener net.Listener) error {
	services := map[uint32]rpcserver.Service{mount.MOUNT_PROGRAM_PROGRAM_NUMBER: mountService(e)}
	server := rpcserver.NewServer(services, rpcserver.AllowAuthenticator)
	listener = netutil.LimitListener(listener, maxMountClients)
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		clients.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, mountTimeout)
			defer cancel()
			context.AfterFunc(ctx, func() { conn.Close() })
			_ = server.HandleConnection(io.LimitReader(conn, maxMountBytes), conn) // A bad client loses its connection.
		})
	}
}

// mountService offers version 3 alone.
func mountService(e *export) rpcserver.Service {
	service := mount.NewMountProgramService(mounter{export: e})
	return func(ctx context.Context, version, procedure uint32, args io.ReadCloser, results func(int) io.Writer) (rpcv2.AcceptedReplyData, error) {
		if version != 3 {
			var mismatch rpcv2.AcceptedReplyData_PROG_MISMATCH
			mismatch.MismatchInfo.Low, mismatch.MismatchInfo.High = 3, 3
			return &mismatch, nil
		}
		return service(ctx, version, procedure, args, results)
	}
}

// mounter keeps no list of mounts, which is only advisory.
type mounter struct {
	mount.MountProgram // nil: version 1 is never called
	export             *export
}

func (m mounter) MountV3Mountproc3Mnt(_ context.Context, dirpath string) (mount.Mountres3, error) {
	dir, err := m.export.walk(dirpath)
	if err != nil {
		// The two protocols give their errors the same numbers.
		status := mount.Mountstat3(statusOf(err))
		if _, known := mount.Mountstat3_name[status]; !known {
			status = mount.MNT3ERR_IO
		}
		return &mount.Mountres3_default{FhsStatus: status}, nil
	}
	return &mount.Mountres3_MNT3_OK{Mountinfo: mount.Mountres3Ok{
		Fhandle:     m.export.handleOf(dir.node).Data,
		AuthFlavors: []int32{int32(rpcv2.AUTH_SYS), int32(rpcv2.AUTH_NONE)},
	}}, nil
}

func (mounter) MountV3Mountproc3Export(context.Context) (*mount.Exportnode, error) {
	return &mount.Exportnode{ExDir: "/"}, nil
}

func (mounter) MountV3Mountproc3Null(context.Context) error                     { return nil }
func (mounter) MountV3Mountproc3Dump(context.Context) (*mount.Mountbody, error) { return nil, nil }
func (mounter) MountV3Mountproc3Umnt(context.Context, string) error             { return nil }
func (mounter) MountV3Mountproc3Umntall(context.Context) error                  { return nil }

// walk finds a directory by its path, without following symlinks.
func (e *export) walk(dirpath string) (file, error) {
	e.namespace.RLock()
	defer e.namespace.RUnlock()
	dir, err := e.check(e.top)
	for _, name := range splitPath(dirpath) {
		if err == nil {
			dir, err = e.child(dir, name)
		}
	}
	if err == nil && !dir.info.IsDir() {
		err = errNotDir
	}
	return dir, err
}

func splitPath(p string) []string {
	return strings.FieldsFunc(path.Clean("/"+p), func(r rune) bool { return r == '/' })
}
