package main

import (
	"context"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"

	"github.com/anyrdma/anyrdma/rdma/rpcrdma"
)

// call is one procedure at work. It decodes all its arguments before it acts:
// find and its kin fail once args has.
type call struct {
	*export
	args    *decoder
	results encoder
	// room is the most bytes of results that the client can take.
	room int
}

// effect is what a procedure does to the export.
type effect int

const (
	reads effect = iota
	writes
	unlinks // takes a name away, so that the path of a file may change
)

type procedure struct {
	// run encodes what follows the status of a success.
	run    func(*call) error
	effect effect
	// optional counts the attributes that follow the status of a failure. They are all left out.
	optional int
}

var procedures = map[uint32]procedure{
	procGetattr:     {(*call).getattr, reads, 0},
	procSetattr:     {(*call).setattr, writes, 2},
	procLookup:      {(*call).lookup, reads, 1},
	procAccess:      {(*call).access, reads, 1},
	procReadlink:    {(*call).readlink, reads, 1},
	procRead:        {(*call).read, reads, 1},
	procWrite:       {(*call).write, writes, 2},
	procCreate:      {(*call).create, writes, 2},
	procMkdir:       {(*call).mkdir, writes, 2},
	procSymlink:     {(*call).symlink, writes, 2},
	procMknod:       {func(*call) error { return errNoSupport }, writes, 2},
	procRemove:      {func(c *call) error { return c.remove(false) }, unlinks, 2},
	procRmdir:       {func(c *call) error { return c.remove(true) }, unlinks, 2},
	procRename:      {(*call).rename, unlinks, 4},
	procLink:        {(*call).link, writes, 3},
	procReaddir:     {func(c *call) error { return c.readdir(false) }, reads, 1},
	procReaddirplus: {func(c *call) error { return c.readdir(true) }, reads, 1},
	procFsstat:      {(*call).fsstat, reads, 1},
	procFsinfo:      {(*call).fsinfo, reads, 1},
	procPathconf:    {(*call).pathconf, reads, 1},
	procCommit:      {(*call).commit, writes, 2},
}

// handle is the rpcrdma.Handler of NFS.
func (e *export) handle(_ context.Context, req *rpcrdma.Request) (rpcrdma.Body, error) {
	if req.Procedure == procNull {
		return rpcrdma.Body{}, nil
	}
	proc, ok := procedures[req.Procedure]
	if !ok {
		return rpcrdma.Body{}, rpcrdma.CodeProcedureUnavailable
	}
	c := &call{export: e, args: newDecoder(req.Args), room: req.MaxResults}
	c.results.put(nfsv3.NFS3_OK)
	err := c.perform(proc)
	if c.args.err != nil {
		return rpcrdma.Body{}, rpcrdma.CodeGarbageArgs
	}
	if err != nil {
		c.results = encoder{}
		c.results.put(statusOf(err))
		for range proc.optional {
			c.results.bool(false)
		}
	}
	return c.results.Body, c.results.err
}

func (c *call) perform(proc procedure) error {
	if proc.effect != reads && !c.writable {
		return errReadOnly
	}
	if proc.effect == unlinks {
		c.namespace.Lock()
		defer c.namespace.Unlock()
	} else {
		c.namespace.RLock()
		defer c.namespace.RUnlock()
	}
	return proc.run(c)
}

// find returns the file that a handle names.
func (c *call) find(handle nfsv3.NfsFh3) (file, error) {
	if c.args.err != nil {
		return file{}, c.args.err
	}
	node, err := c.nodeOf(handle)
	if err != nil {
		return file{}, err
	}
	return c.check(node)
}

// findEntry returns the directory and the path of an entry that is to be made or removed.
func (c *call) findEntry(where nfsv3.Diropargs3) (dir file, path string, err error) {
	if dir, err = c.find(where.Dir); err != nil {
		return file{}, "", err
	}
	path, err = dir.join(where.Name)
	return dir, path, err
}
