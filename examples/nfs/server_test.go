package main

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
)

func TestNamesCannotLeaveTheExport(t *testing.T) {
	f := newFixture(t, true, nil)
	f.plant("dir/file", "inside")
	assert.Equal(t, f.top, f.handle("dir", "..", "..", ".."))
	_, err := f.walk(f.ctx, f.top, "..", "secret")
	assert.Equal(t, nfsv3.NFS3ERR_NOENT, statusOf(err))
	_, err = f.export.walk("/dir/../../secret")
	assert.ErrorIs(t, err, os.ErrNotExist)

	dir, file := f.handle("dir"), f.handle("dir", "file")
	for _, name := range []string{"../secret", "../new", "dir/file", f.path("../secret"), "", "a\x00b", ".", ".."} {
		where := at(f.top, name)
		for procedure, args := range map[uint32][]io.WriterTo{
			procCreate:  {where, &nfsv3.Createhow3_UNCHECKED{ObjAttributes: *attrs(truncate(0))}},
			procMkdir:   {where, attrs(nil)},
			procSymlink: {where, &nfsv3.Symlinkdata3{SymlinkAttributes: noChange(), SymlinkData: "x"}},
			procLink:    {&file, where},
			procRemove:  {where},
			procRmdir:   {where},
			procRename:  {at(dir, "file"), where},
		} {
			assert.Equal(t, errBadName, f.do(procedure, args...), "procedure %d on %q", procedure, name)
		}
		assert.Equal(t, errBadName, f.do(procRename, where, at(dir, "stolen")))
		if name != "." && name != ".." {
			assert.Equal(t, errBadName, f.do(procLookup, where))
		}
	}
	assert.Equal(t, errLongName, f.do(procLookup, at(f.top, strings.Repeat("x", 256))))
	assertHolds(t, f.path("../secret"), []byte("secret"))
}

func TestSymlinksAreNeverFollowed(t *testing.T) {
	f := newFixture(t, true, nil)
	f.plant("inside", "inside")
	for name, target := range map[string]string{"up": "..", "relative": "../secret", "absolute": f.path("../secret"), "dangling": "../new", "local": "inside"} {
		require.NoError(t, f.do(procSymlink, at(f.top, name), &nfsv3.Symlinkdata3{SymlinkAttributes: *attrs(chmod(0o777)), SymlinkData: target}))
		link := f.handle(name)
		var read nfsv3.Readlink3resok
		require.NoError(t, f.simple(f.ctx, procReadlink, &link, &read))
		assert.Equal(t, target, read.Data)

		_, err := f.content(link)
		assert.Equal(t, errInvalid, err)
		_, err = f.write(f.ctx, link, []byte("x"), 0, nfsv3.FILE_SYNC)
		assert.Equal(t, errInvalid, err)
		assert.Equal(t, errInvalid, f.setattr(link, truncate(0)))
		assert.NoError(t, f.setattr(link, chmod(0)))
		assert.Equal(t, errNotDir, f.do(procLookup, at(link, "secret")))
		_, err = f.list(f.ctx, link)
		assert.Equal(t, errNotDir, err)
		_, err = f.export.walk(name)
		assert.Equal(t, errNotDir, err)
		_, err = f.create(f.ctx, f.top, name, 0o644)
		assert.Equal(t, nfsv3.NFS3ERR_EXIST, statusOf(err))
		require.NoError(t, f.do(procLink, &link, at(f.top, name+"-again")))
		_, err = f.content(f.handle(name + "-again"))
		assert.Equal(t, errInvalid, err)
	}

	// A directory that a client already has a handle in turns into a symlink.
	f.plant("dir/secret", "decoy")
	decoy := f.handle("dir", "secret")
	require.NoError(t, errors.Join(os.Rename(f.path("dir"), f.path("old")), os.Symlink("..", f.path("dir"))))
	_, err := f.content(decoy)
	assert.Equal(t, errStale, err)

	assertHolds(t, f.path("../secret"), []byte("secret"))
	assertHolds(t, f.path("inside"), []byte("inside"))
	assert.NoFileExists(t, f.path("../new"))
	for _, name := range []string{"../secret", "inside"} {
		info, err := os.Stat(f.path(name))
		require.NoError(t, err)
		assert.EqualValues(t, 0o600, info.Mode()&0o700)
	}
}

func TestReadOnly(t *testing.T) {
	f := newFixture(t, false, nil)
	f.plant("file", "content")
	file := f.handle("file")
	for _, procedure := range []uint32{procSetattr, procWrite, procCreate, procMkdir, procSymlink, procMknod, procRemove, procRmdir, procRename, procLink, procCommit} {
		assert.Equal(t, errReadOnly, f.do(procedure, at(f.top, "file")), "procedure %d", procedure)
	}
	var access nfsv3.Access3resok
	require.NoError(t, f.simple(f.ctx, procAccess, &nfsv3.Access3args{Object: file, Access: 0x3f}, &access))
	assert.EqualValues(t, nfsv3.ACCESS3_READ, access.Access)
	content, err := f.content(file)
	require.NoError(t, err)
	assert.Equal(t, "content", content)
}

func TestHandlesSurviveRenamesAndGoStale(t *testing.T) {
	f := newFixture(t, true, nil)
	for _, name := range []string{"a/b/file", "victim", "replaced"} {
		f.plant(name, name)
	}
	a, b, file, victim, replaced := f.handle("a"), f.handle("a", "b"), f.handle("a", "b", "file"), f.handle("victim"), f.handle("replaced")
	require.NoError(t, f.do(procMkdir, at(f.top, "empty"), attrs(nil)))
	assert.Equal(t, errIsDir, f.do(procRename, at(b, "file"), at(f.top, "empty")))
	assert.Equal(t, errInvalid, f.do(procRename, at(f.top, "a"), at(a, "b")))
	assert.Equal(t, nfsv3.NFS3ERR_NOTEMPTY, statusOf(f.do(procRename, at(f.top, "empty"), at(f.top, "a"))))
	require.NoError(t, f.do(procRename, at(f.top, "a"), at(f.top, "a")))
	require.NoError(t, f.do(procRename, at(f.top, "a"), at(f.top, "empty")))
	assert.Equal(t, file, f.handle("empty", "b", "file"))
	require.NoError(t, f.do(procRename, at(b, "file"), at(f.top, "victim")))
	content, err := f.content(file)
	require.NoError(t, err)
	assert.Equal(t, "a/b/file", content)

	// The new file may well get the number of the old one's inode.
	require.NoError(t, f.do(procRemove, at(f.top, "victim")))
	f.plant("victim", "new")
	f.plant("other", "other")
	require.NoError(t, os.Rename(f.path("other"), f.path("replaced")))
	for _, handle := range []nfsv3.NfsFh3{victim, file, replaced, {Data: make([]byte, 8)}} {
		assert.Equal(t, errStale, f.do(procGetattr, &handle))
	}
	assert.Equal(t, errBadHandle, f.do(procGetattr, &nfsv3.NfsFh3{Data: []byte{1}}))
	assert.Len(t, f.export.nodes, 3, "only the top, a and b are left")

	restarted := newFixture(t, false, nil)
	assert.NoError(t, restarted.do(procGetattr, &f.top))
	assert.Equal(t, errStale, restarted.do(procGetattr, &b))
}

func TestStableWritesAndCommit(t *testing.T) {
	var syncs atomic.Int32
	var broken atomic.Bool
	f := newFixture(t, true, func(*os.File) error {
		if syncs.Add(1); broken.Load() {
			return errors.New("the disk failed")
		}
		return nil
	})
	f.plant("file", "")
	file := f.handle("file")
	unstable, err := f.write(f.ctx, file, []byte("a"), 0, nfsv3.UNSTABLE)
	require.NoError(t, err)
	assert.Equal(t, nfsv3.UNSTABLE, unstable.Committed)
	assert.Zero(t, syncs.Load())
	for _, how := range []nfsv3.StableHow{nfsv3.DATA_SYNC, nfsv3.FILE_SYNC} {
		stable, err := f.write(f.ctx, file, []byte("b"), 1, how)
		require.NoError(t, err)
		assert.Equal(t, nfsv3.FILE_SYNC, stable.Committed)
		assert.EqualValues(t, 1, syncs.Swap(0))
	}
	verifier, err := f.commit(f.ctx, file)
	require.NoError(t, err)
	assert.Equal(t, unstable.Verf, verifier)
	assert.EqualValues(t, 1, syncs.Swap(0))

	broken.Store(true)
	_, err = f.commit(f.ctx, file)
	assert.Equal(t, nfsv3.NFS3ERR_IO, statusOf(err))
	broken.Store(false)
	verifier, err = f.commit(f.ctx, file)
	require.NoError(t, err)
	assert.NotEqual(t, unstable.Verf, verifier)

	// Data is lost between the client's first WRITE and its COMMIT.
	source := forgetful{bytes.NewReader(sample((parallelTransfers + 1) * maxTransfer)), f.export}
	assert.Equal(t, errLostWrites, f.upload(f.ctx, remoteFile{handle: file}, source, source.Size()))
}

type forgetful struct {
	*bytes.Reader
	export *export
}

func (f forgetful) ReadAt(p []byte, offset int64) (int, error) {
	f.export.verifier.Add(1)
	return f.Reader.ReadAt(p, offset)
}

func TestCreateAndSetattr(t *testing.T) {
	f := newFixture(t, true, nil)
	exclusive := func(verifier byte) error {
		return f.do(procCreate, at(f.top, "file"), &nfsv3.Createhow3_EXCLUSIVE{Verf: [8]byte{7: verifier}})
	}
	require.NoError(t, exclusive(1))
	require.NoError(t, exclusive(1), "a repeated call")
	assert.Equal(t, nfsv3.NFS3ERR_EXIST, statusOf(exclusive(2)))
	assert.Equal(t, nfsv3.NFS3ERR_EXIST, statusOf(f.do(procCreate, at(f.top, "file"), &nfsv3.Createhow3_GUARDED{ObjAttributes: noChange()})))

	file := f.handle("file")
	require.NoError(t, f.setattr(file, chmod(0o6555)))
	_, err := f.write(f.ctx, file, []byte("owner"), 0, nfsv3.UNSTABLE)
	require.NoError(t, err)
	require.NoError(t, f.setattr(file, truncate(3)))
	f.assertMode("file", 0o555)
	assertHolds(t, f.path("file"), []byte("own"))
	assert.Equal(t, errNotSync, f.do(procSetattr, &file, attrs(truncate(0)), &nfsv3.Sattrguard3_TRUE{}))
	assert.Equal(t, errTooBig, f.setattr(file, truncate(math.MaxUint64)))

	require.NoError(t, f.do(procMkdir, at(f.top, "dir"), attrs(chmod(0o1777))))
	f.assertMode("dir", os.ModeDir|os.ModeSticky|0o777)
	assert.Equal(t, errIsDir, f.do(procRemove, at(f.top, "dir")))
	assert.Equal(t, errNotDir, f.do(procRmdir, at(f.top, "file")))
}

func TestListingGoesOnWhileEntriesAreRemoved(t *testing.T) {
	f := newFixture(t, true, nil)
	seen := map[string]int{}
	for i := range 100 {
		f.plant(entryName(i), "")
	}
	args := nfsv3.Readdirplus3args{Dir: f.top, Maxcount: 1024}
	for done := false; !done; {
		entries, last, err := f.readdir(f.ctx, &args)
		require.NoError(t, err)
		for _, entry := range entries {
			if seen[entry.Name]++; entry.Name[0] != '.' {
				require.NoError(t, os.Remove(f.path(entry.Name)))
			}
		}
		done = last
	}
	assert.Equal(t, slices.Repeat([]int{1}, 102), slices.Collect(maps.Values(seen)))
	assert.Equal(t, errTooSmall, f.do(procReaddir, &nfsv3.Readdir3args{Dir: f.top, Count: 100}))
}

func TestBadArguments(t *testing.T) {
	f := newFixture(t, true, nil)
	f.plant("file", "content")
	file := f.handle("file")
	assert.ErrorIs(t, f.do(22), rpcrdma.CodeProcedureUnavailable)
	for procedure := range procedures {
		if procedure != procMknod {
			assert.ErrorIs(t, f.do(procedure), rpcrdma.CodeGarbageArgs, "procedure %d", procedure)
		}
	}
	const hugeLength = nfsv3.StableHow(-1)
	assert.ErrorIs(t, f.do(procRemove, &f.top, hugeLength), rpcrdma.CodeGarbageArgs)
	assert.ErrorIs(t, f.do(procRename, at(f.top, "file"), &f.top), rpcrdma.CodeGarbageArgs)
	assert.Equal(t, errInvalid, f.do(procWrite, &nfsv3.Write3args{File: file, Count: 9, Data: []byte("x")}))
	assert.Equal(t, errTooBig, f.do(procWrite, &nfsv3.Write3args{File: file, Offset: math.MaxInt64, Count: 1, Data: []byte("x")}))
	var read nfsv3.Read3resok
	require.NoError(t, f.simple(f.ctx, procRead, &nfsv3.Read3args{File: file, Offset: math.MaxUint64, Count: math.MaxUint32}, &read))
	assert.True(t, read.Eof && read.Count == 0)
	assertHolds(t, f.path("file"), []byte("content"))
}

// The server encodes failures by its own table, which the library's decoders check.
func TestFailuresHaveTheirShape(t *testing.T) {
	for procedure, failure := range map[uint32]io.ReaderFrom{
		procSetattr: &nfsv3.Setattr3resfail{}, procLookup: &nfsv3.Lookup3resfail{}, procAccess: &nfsv3.Access3resfail{},
		procReadlink: &nfsv3.Readlink3resfail{}, procRead: &nfsv3.Read3resfail{}, procWrite: &nfsv3.Write3resfail{},
		procCreate: &nfsv3.Create3resfail{}, procMkdir: &nfsv3.Mkdir3resfail{}, procSymlink: &nfsv3.Symlink3resfail{},
		procMknod: &nfsv3.Mknod3resfail{}, procRemove: &nfsv3.Remove3resfail{}, procRmdir: &nfsv3.Rmdir3resfail{},
		procRename: &nfsv3.Rename3resfail{}, procLink: &nfsv3.Link3resfail{}, procReaddir: &nfsv3.Readdir3resfail{},
		procReaddirplus: &nfsv3.Readdirplus3resfail{}, procFsstat: &nfsv3.Fsstat3resfail{}, procFsinfo: &nfsv3.Fsinfo3resfail{},
		procPathconf: &nfsv3.Pathconf3resfail{}, procCommit: &nfsv3.Commit3resfail{},
	} {
		// The arguments begin with an empty handle.
		results, err := (&export{writable: true}).handle(t.Context(), &rpcrdma.Request{Procedure: procedure, Args: make([]byte, 64)})
		require.NoError(t, err)
		d := newDecoder(results.XDR)
		assert.NotZero(t, d.uint32())
		d.get(failure)
		assert.NoError(t, d.err, "procedure %d", procedure)
		assert.Zero(t, d.rest.Len(), "procedure %d", procedure)
	}
}
