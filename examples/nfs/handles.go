package main

import (
	"encoding/binary"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
)

// node is a name that a client has been given a handle for. A handle is the
// node's number, not its path, so it survives a RENAME of the file or of a
// directory above it. It goes stale once the name stops leading to the same file.
type node struct {
	id       uint64
	identity fs.FileInfo

	parent   *node
	name     string
	children map[string]*node
}

// handleTable holds the nodes. It is safe for concurrent use.
type handleTable struct {
	top *node

	mu     sync.Mutex
	nodes  map[uint64]*node
	lastID uint64
}

// newHandleTable gives the top the same handle in every run, so that a mount
// outlives a restart. The other handles of an earlier run are stale.
func newHandleTable(top fs.FileInfo) *handleTable {
	t := &handleTable{top: &node{id: 1, identity: top}, lastID: 1 + rand.Uint64N(1<<62)}
	t.nodes = map[uint64]*node{t.top.id: t.top}
	return t
}

func (*handleTable) handleOf(n *node) nfsv3.NfsFh3 {
	return nfsv3.NfsFh3{Data: binary.BigEndian.AppendUint64(nil, n.id)}
}

func (t *handleTable) nodeOf(handle nfsv3.NfsFh3) (*node, error) {
	if len(handle.Data) != 8 {
		return nil, errBadHandle
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.nodes[binary.BigEndian.Uint64(handle.Data)]; n != nil {
		return n, nil
	}
	return nil, errStale
}

func (t *handleTable) pathOf(n *node) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	path := "."
	for ; n.parent != nil; n = n.parent {
		path = filepath.Join(n.name, path)
	}
	return path
}

// parentOf stops at the top, as ".." does at the root of a file system.
func (t *handleTable) parentOf(n *node) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.parent == nil {
		return n
	}
	return n.parent
}

func (n *node) is(info fs.FileInfo) bool {
	return os.SameFile(n.identity, info) && n.identity.Mode().Type() == info.Mode().Type()
}

// remember returns the node of the file that was just found under name.
func (t *handleTable) remember(dir *node, name string, info fs.FileInfo) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := dir.children[name]; n != nil && n.is(info) {
		return n
	}
	t.lastID++
	n := &node{id: t.lastID, identity: info}
	t.nodes[n.id] = n
	t.attach(n, dir, name)
	return n
}

func (t *handleTable) move(fromDir *node, from string, toDir *node, to string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := fromDir.children[from]; n != nil {
		delete(fromDir.children, from)
		t.attach(n, toDir, to)
	}
}

// forget makes the handles of n, and of all below it, stale.
func (t *handleTable) forget(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.parent != nil && n.parent.children[n.name] == n {
		t.drop(n)
	}
}

func (t *handleTable) attach(n, dir *node, name string) {
	if old := dir.children[name]; old != nil {
		t.drop(old)
	}
	if dir.children == nil {
		dir.children = make(map[string]*node)
	}
	n.parent, n.name, dir.children[name] = dir, name, n
}

func (t *handleTable) drop(n *node) {
	delete(t.nodes, n.id)
	delete(n.parent.children, n.name)
	for _, child := range n.children {
		t.drop(child)
	}
}
