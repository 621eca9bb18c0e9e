package offheap

import (
	"math"

	"golang.org/x/sys/unix"
)

// KeepSparse stops one touched byte of mem from costing a huge page.
func KeepSparse(mem []byte) {
	_ = unix.Madvise(mem, unix.MADV_NOHUGEPAGE) // fails only where there are no huge pages
}

// LockLimit returns how many bytes the process may pin.
func LockLimit() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return math.MaxUint64
	}
	return limit.Cur
}
