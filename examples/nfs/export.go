package main

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const maxName = 255

// export is the directory that is served. Every access goes through root, which
// no path and no symlink can leave.
type export struct {
	*handleTable
	root     *os.Root
	writable bool

	// namespace keeps the path of a file right while a procedure uses it.
	namespace sync.RWMutex
	// modes orders changes of mode; see openAsOwner.
	modes sync.Mutex
	// verifier changes whenever data that was written unstably may have been
	// lost, which makes clients write it again.
	verifier atomic.Uint64
	listed   atomic.Pointer[listing]
	fsync    func(*os.File) error
}

func newExport(dir string, writable bool) (*export, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	top, err := root.Lstat(".")
	if err != nil {
		root.Close()
		return nil, err
	}
	e := &export{handleTable: newHandleTable(top), root: root, writable: writable, fsync: (*os.File).Sync}
	e.verifier.Store(rand.Uint64())
	return e, nil
}

// file is a node as it is now. It can be a symlink: following those is up to the client.
type file struct {
	node *node
	path string
	info fs.FileInfo
}

// check makes sure that the node's path still leads to its file.
func (e *export) check(n *node) (file, error) {
	path := e.pathOf(n)
	info, err := e.root.Lstat(path)
	if err == nil && n.is(info) {
		return file{node: n, path: path, info: info}, nil
	}
	// A failure of the system, rather than of the path, says nothing about the file.
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !errors.Is(err, fs.ErrNotExist) && errno != syscall.ENOTDIR {
		return file{}, err
	}
	e.forget(n)
	return file{}, errStale
}

// join returns the path of an entry of dir. It refuses a name that is more than one step down.
func (dir file) join(name string) (string, error) {
	switch {
	case !dir.info.IsDir():
		return "", errNotDir
	case len(name) > maxName:
		return "", errLongName
	case name == ".", !filepath.IsLocal(name), strings.ContainsAny(name, "\x00/"+string(filepath.Separator)):
		return "", errBadName
	default:
		return filepath.Join(dir.path, name), nil
	}
}

func (e *export) child(dir file, name string) (file, error) {
	switch {
	case dir.info.IsDir() && name == ".":
		return dir, nil
	case dir.info.IsDir() && name == "..":
		return e.check(e.parentOf(dir.node))
	}
	path, err := dir.join(name)
	if err != nil {
		return file{}, err
	}
	info, err := e.root.Lstat(path)
	if err != nil {
		return file{}, err
	}
	return file{node: e.remember(dir.node, name, info), path: path, info: info}, nil
}

// open opens a regular file. Devices and pipes are the client's own to open.
func (e *export) open(f file, flag int) (*os.File, error) {
	switch {
	case f.info.IsDir():
		return nil, errIsDir
	case !f.info.Mode().IsRegular():
		return nil, errInvalid
	}
	opened, err := e.root.OpenFile(f.path, flag|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrPermission) && flag == os.O_WRONLY {
		opened, err = e.openAsOwner(f)
	}
	if err != nil {
		return nil, err
	}
	if info, err := opened.Stat(); err != nil || !f.node.is(info) {
		opened.Close()
		return nil, errStale
	}
	return opened, nil
}

// openAsOwner lets the owner write whatever the mode, as RFC 1813 advises: a
// program may create a read-only file and then fill it.
func (e *export) openAsOwner(f file) (*os.File, error) {
	e.modes.Lock()
	defer e.modes.Unlock()
	info, err := e.root.Lstat(f.path)
	if err != nil || e.root.Chmod(f.path, info.Mode()|0o200) != nil {
		return nil, fs.ErrPermission
	}
	opened, err := e.root.OpenFile(f.path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	if restoreErr := e.root.Chmod(f.path, info.Mode()); err == nil && restoreErr != nil {
		opened.Close()
		return nil, restoreErr
	}
	return opened, err
}

// flush puts an open file on stable storage.
func (e *export) flush(opened *os.File) error {
	err := e.fsync(opened)
	if err != nil {
		e.verifier.Add(1)
	}
	return err
}

// persist puts a change of attributes or of directory entries on stable storage,
// where the system lets the file be opened for that.
func (e *export) persist(f file) error {
	if runtime.GOOS == "windows" || !f.info.IsDir() && !f.info.Mode().IsRegular() {
		return nil
	}
	opened, err := e.root.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	defer opened.Close()
	return e.flush(opened)
}
