package main

import "golang.org/x/sys/unix"

const unlimited = unix.RLIM_INFINITY

func lockedMemoryLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // It fails only for a bad argument.
	return limit.Cur
}
