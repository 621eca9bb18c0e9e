//go:build linux || darwin

package main

import (
	"os"
	"syscall"
	"time"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
)

func addSystemAttributes(a *nfsv3.Fattr3, f file) {
	stat := f.info.Sys().(*syscall.Stat_t)
	accessed, changed := statTimes(stat)
	a.Atime, a.Ctime = nfsTime(time.Unix(accessed.Unix())), nfsTime(time.Unix(changed.Unix()))
	a.Nlink, a.Uid, a.Gid = uint32(stat.Nlink), stat.Uid, stat.Gid
	a.Used, a.Fileid = uint64(stat.Blocks)*512, stat.Ino
}

func freeSpace(root *os.Root) (nfsv3.Fsstat3resok, error) {
	dir, err := root.Open(".")
	if err != nil {
		return nfsv3.Fsstat3resok{}, err
	}
	defer dir.Close()
	var stat syscall.Statfs_t
	err = syscall.Fstatfs(int(dir.Fd()), &stat)
	block := uint64(stat.Bsize)
	return nfsv3.Fsstat3resok{
		Tbytes: stat.Blocks * block, Fbytes: stat.Bfree * block, Abytes: stat.Bavail * block,
		Tfiles: stat.Files, Ffiles: stat.Ffree, Afiles: stat.Ffree,
	}, err
}
