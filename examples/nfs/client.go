package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
)

// client makes NFS calls. It is safe for concurrent use.
type client struct{ rpc *rpcrdma.Client }

// remoteFile is a file on the server.
type remoteFile struct {
	handle nfsv3.NfsFh3
	nfsv3.Fattr3
}

// maxShortResults bounds the results of every procedure but READDIRPLUS, less their bulk data.
const maxShortResults = 512

// exchange returns the results that follow a status of success.
func (c client) exchange(ctx context.Context, call rpcrdma.Call, args *encoder) (results *decoder, placed []int, err error) {
	if args.err != nil {
		return nil, nil, args.err
	}
	auth := credential()
	call.Program, call.Version, call.Args = nfsv3.NFS_PROGRAM_PROGRAM_NUMBER, 3, args.Body
	call.Credential = rpcrdma.Credential{Flavor: uint32(auth.Flavor), Body: auth.Body}
	reply, err := c.rpc.Call(ctx, &call)
	if err != nil {
		return nil, nil, err
	}
	results = newDecoder(reply.Results)
	if status := statusError(results.uint32()); status != 0 {
		return nil, nil, status
	}
	return results, reply.Placed, results.err
}

// simple makes a call whose arguments and results are types of the library.
func (c client) simple(ctx context.Context, procedure uint32, args io.WriterTo, results io.ReaderFrom) error {
	var encoded encoder
	encoded.put(args)
	return c.call(ctx, procedure, &encoded, results)
}

func (c client) call(ctx context.Context, procedure uint32, args *encoder, into io.ReaderFrom) error {
	results, _, err := c.exchange(ctx, rpcrdma.Call{Procedure: procedure, MaxResults: maxShortResults}, args)
	if err != nil {
		return err
	}
	results.get(into)
	return results.err
}

func (c client) stat(ctx context.Context, handle nfsv3.NfsFh3) (remoteFile, error) {
	f := remoteFile{handle: handle}
	err := c.simple(ctx, procGetattr, &handle, &f.Fattr3)
	return f, err
}

// walk looks names up one below the other. It follows no symlink.
func (c client) walk(ctx context.Context, handle nfsv3.NfsFh3, names ...string) (remoteFile, error) {
	for _, name := range names {
		var args encoder
		args.where(handle, name)
		if err := c.call(ctx, procLookup, &args, &handle); err != nil {
			return remoteFile{}, err
		}
	}
	return c.stat(ctx, handle)
}

// create makes an empty file, or empties the one that has the name.
func (c client) create(ctx context.Context, dir nfsv3.NfsFh3, name string, mode uint32) (remoteFile, error) {
	attrs := noChange()
	attrs.Mode, attrs.Size = &nfsv3.SetMode3_TRUE{Mode: mode}, &nfsv3.SetSize3_TRUE{}
	var args encoder
	args.where(dir, name)
	args.put(&nfsv3.Createhow3_UNCHECKED{ObjAttributes: attrs})
	if err := c.call(ctx, procCreate, &args, &nfsv3.Create3resok{}); err != nil {
		return remoteFile{}, err
	}
	return c.walk(ctx, dir, name)
}

// transferSizes returns how much to move in one READ and in one WRITE.
func (c client) transferSizes(ctx context.Context, handle nfsv3.NfsFh3) (read, write int, err error) {
	var info nfsv3.Fsinfo3resok
	err = c.simple(ctx, procFsinfo, &handle, &info)
	return int(min(max(info.Rtmax, 512), maxTransfer)), int(min(max(info.Wtmax, 512), maxTransfer)), err
}

// read offers buf as a sink, which the server fills by RDMA Write.
func (c client) read(ctx context.Context, handle nfsv3.NfsFh3, buf []byte, offset int64) (int, error) {
	var args encoder
	args.put(&nfsv3.Read3args{File: handle, Offset: uint64(offset), Count: uint32(len(buf))})
	call := rpcrdma.Call{Procedure: procRead, Sinks: [][]byte{buf}, MaxResults: maxShortResults}
	results, placed, err := c.exchange(ctx, call, &args)
	if err != nil {
		return 0, err
	}
	decode(results, nfsv3.ReadPostOpAttr)
	count := results.uint32()
	if int64(count) > int64(placed[0]) {
		return 0, fmt.Errorf("the server claims to have read %d bytes, but sent %d", count, placed[0])
	}
	return int(count), results.err
}

// write passes data as an item, which the server fetches by RDMA Read.
func (c client) write(ctx context.Context, handle nfsv3.NfsFh3, data []byte, offset int64, how nfsv3.StableHow) (nfsv3.Write3resok, error) {
	var args encoder
	args.put(&handle)
	args.uint64(uint64(offset))
	args.uint32(uint32(len(data)))
	args.put(how)
	args.AppendItem(data)
	var results nfsv3.Write3resok
	err := c.call(ctx, procWrite, &args, &results)
	if err == nil && int64(results.Count) > int64(len(data)) {
		err = fmt.Errorf("the server claims to have written %d bytes of %d", results.Count, len(data))
	}
	return results, err
}

func (c client) commit(ctx context.Context, handle nfsv3.NfsFh3) (nfsv3.Writeverf3, error) {
	var results nfsv3.Commit3resok
	err := c.simple(ctx, procCommit, &nfsv3.Commit3args{File: handle}, &results)
	return results.Verf, err
}

// readdir returns the next page, and advances args. The page is too long for a
// Send, so MaxResults makes room for it in a Reply chunk.
func (c client) readdir(ctx context.Context, args *nfsv3.Readdirplus3args) (entries []nfsv3.Entryplus3, last bool, err error) {
	var encoded encoder
	encoded.put(args)
	results, _, err := c.exchange(ctx, rpcrdma.Call{Procedure: procReaddirplus, MaxResults: maxShortResults + int(args.Maxcount)}, &encoded)
	if err != nil {
		return nil, false, err
	}
	decode(results, nfsv3.ReadPostOpAttr)
	binary.BigEndian.PutUint64(args.Cookieverf[:], results.uint64())
	for results.bool() {
		entry := nfsv3.Entryplus3{
			Fileid: results.uint64(), Name: results.string(), Cookie: results.uint64(),
			NameAttributes: decode(results, nfsv3.ReadPostOpAttr), NameHandle: decode(results, nfsv3.ReadPostOpFh3),
		}
		entries, args.Cookie = append(entries, entry), entry.Cookie
	}
	if last = results.bool(); !last && len(entries) == 0 {
		err = errors.New("the server sent an empty page of the directory")
	}
	return entries, last, cmp.Or(results.err, err)
}

// list returns a directory's files by name.
func (c client) list(ctx context.Context, dir nfsv3.NfsFh3) (map[string]nfsv3.Fattr3, error) {
	files := make(map[string]nfsv3.Fattr3)
	args := nfsv3.Readdirplus3args{Dir: dir, Dircount: 64 << 10, Maxcount: 64 << 10}
	for {
		entries, last, err := c.readdir(ctx, &args)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Name == "." || entry.Name == ".." {
				continue
			}
			// A server may leave the attributes out.
			if attrs, ok := entry.NameAttributes.(*nfsv3.PostOpAttr_TRUE); ok {
				files[entry.Name] = attrs.Attributes
			} else if f, err := c.walk(ctx, dir, entry.Name); err == nil {
				files[entry.Name] = f.Fattr3
			} else if statusOf(err) != nfsv3.NFS3ERR_NOENT {
				return nil, err
			}
		}
		if last {
			return files, nil
		}
	}
}
