//go:build linux && cgo

package verbs

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/anyrdma/anyrdma/endpoint"
)

const memlockAdvice = "raise it with `ulimit -l unlimited` in a shell, LimitMEMLOCK=infinity in a systemd unit, " +
	"or --ulimit memlock=-1 for a container"

// registrationError explains why size bytes could not be registered. The kernel
// reports the locked-memory limit as ENOMEM, or as EPERM if the limit is zero.
func registrationError(size int, err error) error {
	if limit, ok := memlockLimit(err); ok {
		return fmt.Errorf("register %d bytes: %w: %d bytes are pinned and the limit (RLIMIT_MEMLOCK) is %d bytes; %s: %w",
			size, endpoint.ErrMemoryLimit, pinnedBytes(), limit, memlockAdvice, err)
	}
	return creationError(fmt.Sprintf("register %d bytes", size), err)
}

// creationError explains why an object could not be made. Adapters pin their
// queues too, but may as well have run out of something else.
func creationError(op string, err error) error {
	e := *explain(err)
	if limit, ok := memlockLimit(err); ok {
		e.Err = fmt.Errorf("%w (%d bytes are pinned and the limit is %d bytes; if that is the cause, %s)",
			err, pinnedBytes(), limit, memlockAdvice)
	}
	e.Op = op
	return &e
}

// memlockLimit returns the limit, if there is one and err may be due to it.
func memlockLimit(err error) (uint64, bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == math.MaxUint64 {
		return 0, false
	}
	return limit.Cur, errors.Is(err, syscall.ENOMEM) || limit.Cur == 0 && errors.Is(err, syscall.EPERM)
}

// pinnedBytes prefers the kernel's count, which includes other libraries' memory.
func pinnedBytes() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	var kibibytes int64
	if _, rest, ok := strings.Cut(string(status), "VmPin:"); ok {
		_, _ = fmt.Sscan(rest, &kibibytes)
	}
	return max(kibibytes<<10, registered.size())
}
