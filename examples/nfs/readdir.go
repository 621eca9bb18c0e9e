package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
)

// entry has a cookie that depends on its name alone, and a directory is listed
// in the order of the cookies. So a client can go on from any cookie, however
// the directory has changed, and misses no entry that stayed.
type entry struct {
	cookie uint64
	name   string
}

// listing saves reading a directory again for each of its pages.
type listing struct {
	dir      *node
	modified time.Time
	entries  []entry
}

func (e *export) entriesAfter(dir file, cookie uint64) ([]entry, error) {
	if !dir.info.IsDir() {
		return nil, errNotDir
	}
	l := e.listed.Load()
	if cookie == 0 || l == nil || l.dir != dir.node || !l.modified.Equal(dir.info.ModTime()) {
		entries, err := e.readEntries(dir)
		if err != nil {
			return nil, err
		}
		l = &listing{dir: dir.node, modified: dir.info.ModTime(), entries: entries}
		e.listed.Store(l)
	}
	return l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].cookie > cookie }):], nil
}

func (e *export) readEntries(dir file) ([]entry, error) {
	opened, err := e.root.OpenFile(dir.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	names, err := opened.Readdirnames(0)
	entries := []entry{{1, "."}, {2, ".."}}
	for _, name := range names {
		sum := sha256.Sum256([]byte(name))
		// Clients keep a cookie as a file offset, which must be positive.
		entries = append(entries, entry{3 + binary.BigEndian.Uint64(sum[:])>>2, name})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.cookie, b.cookie) })
	return entries, err
}

// readdir is also READDIRPLUS. Long results go back in the client's Reply chunk.
func (c *call) readdir(plus bool) error {
	handle, cookie, _, count := c.args.handle(), c.args.uint64(), c.args.uint64(), c.args.uint32()
	if plus {
		count = c.args.uint32() // The first count is a hint.
	}
	dir, err := c.find(handle)
	if err != nil {
		return err
	}
	entries, err := c.entriesAfter(dir, cookie)
	if err != nil {
		return err
	}
	c.results.put(dir.postOp())
	c.results.uint64(0) // no cookie ever expires

	const endSize = 8
	limit, start := min(int(min(count, maxTransfer)), c.room)-endSize, len(c.results.XDR)
	for ; len(entries) > 0; entries = entries[1:] {
		before := len(c.results.XDR)
		if err := c.putEntry(dir, entries[0], plus); err != nil {
			return err
		}
		if len(c.results.XDR) > limit {
			if before == start {
				return errTooSmall
			}
			c.results.XDR = c.results.XDR[:before]
			break
		}
	}
	c.results.bool(false)
	c.results.bool(len(entries) == 0)
	return nil
}

func (c *call) putEntry(dir file, e entry, plus bool) error {
	f, err := c.child(dir, e.name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	attrs := f.attributes()
	c.results.bool(true)
	c.results.uint64(attrs.Fileid)
	c.results.string(e.name)
	c.results.uint64(e.cookie)
	if plus {
		c.results.put(&nfsv3.PostOpAttr_TRUE{Attributes: attrs}, &nfsv3.PostOpFh3_TRUE{Handle: c.handleOf(f.node)})
	}
	return nil
}
