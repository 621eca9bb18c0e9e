package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
)

// statusError is an NFS status other than success.
type statusError nfsv3.Nfsstat3

const (
	errBadHandle = statusError(nfsv3.NFS3ERR_BADHANDLE)
	errBadName   = statusError(nfsv3.NFS3ERR_ACCES)
	errInvalid   = statusError(nfsv3.NFS3ERR_INVAL)
	errIsDir     = statusError(nfsv3.NFS3ERR_ISDIR)
	errLongName  = statusError(nfsv3.NFS3ERR_NAMETOOLONG)
	errNotDir    = statusError(nfsv3.NFS3ERR_NOTDIR)
	errNotSync   = statusError(nfsv3.NFS3ERR_NOT_SYNC)
	errNoSupport = statusError(nfsv3.NFS3ERR_NOTSUPP)
	errReadOnly  = statusError(nfsv3.NFS3ERR_ROFS)
	errStale     = statusError(nfsv3.NFS3ERR_STALE)
	errTooBig    = statusError(nfsv3.NFS3ERR_FBIG)
	errTooSmall  = statusError(nfsv3.NFS3ERR_TOOSMALL)
)

// causes pairs statuses with local errors, the more exact first.
var causes = []struct {
	status nfsv3.Nfsstat3
	err    error
}{
	{nfsv3.NFS3ERR_PERM, syscall.EPERM},
	{nfsv3.NFS3ERR_XDEV, syscall.EXDEV},
	{nfsv3.NFS3ERR_NOTDIR, syscall.ENOTDIR},
	{nfsv3.NFS3ERR_ISDIR, syscall.EISDIR},
	{nfsv3.NFS3ERR_INVAL, syscall.EINVAL},
	{nfsv3.NFS3ERR_FBIG, syscall.EFBIG},
	{nfsv3.NFS3ERR_NOSPC, syscall.ENOSPC},
	{nfsv3.NFS3ERR_ROFS, syscall.EROFS},
	{nfsv3.NFS3ERR_MLINK, syscall.EMLINK},
	{nfsv3.NFS3ERR_NAMETOOLONG, syscall.ENAMETOOLONG},
	{nfsv3.NFS3ERR_NOTEMPTY, syscall.ENOTEMPTY},
	{nfsv3.NFS3ERR_DQUOT, syscall.EDQUOT},
	{nfsv3.NFS3ERR_STALE, syscall.ESTALE},
	{nfsv3.NFS3ERR_NOENT, fs.ErrNotExist},
	{nfsv3.NFS3ERR_EXIST, fs.ErrExist},
	{nfsv3.NFS3ERR_ACCES, fs.ErrPermission},
	{nfsv3.NFS3ERR_NOTSUPP, errors.ErrUnsupported},
}

func (s statusError) Error() string {
	name := cmp.Or(nfsv3.Nfsstat3_name[nfsv3.Nfsstat3(s)], fmt.Sprint("NFS status ", int32(s)))
	for _, cause := range causes {
		if statusError(cause.status) == s {
			return fmt.Sprintf("%v (%s)", cause.err, name)
		}
	}
	return name
}

func statusOf(err error) nfsv3.Nfsstat3 {
	if status, ok := errors.AsType[statusError](err); ok {
		return nfsv3.Nfsstat3(status)
	}
	for _, cause := range causes {
		if errors.Is(err, cause.err) {
			return cause.status
		}
	}
	return nfsv3.NFS3ERR_IO
}
