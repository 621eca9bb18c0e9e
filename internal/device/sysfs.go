package device

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/Mellanox/rdmamap"
)

func (h Host) class(elem ...string) string {
	return filepath.Join(h.Sysfs, "class", filepath.Join(elem...))
}

var rdmamapRoots sync.RWMutex

// inSysfs runs an rdmamap call against h. rdmamap's roots are package variables
// that the rest of the program may use, so they change only for a copied tree.
func inSysfs[T any](h Host, call func() T) T {
	if h.Sysfs == liveSysfs {
		rdmamapRoots.RLock()
		defer rdmamapRoots.RUnlock()
		return call()
	}
	rdmamapRoots.Lock()
	defer rdmamapRoots.Unlock()
	for root, class := range map[*string]string{
		&rdmamap.RdmaClassDir:  "infiniband",
		&rdmamap.RdmaIbUcmDir:  "infiniband_cm",
		&rdmamap.RdmaUmadDir:   "infiniband_mad",
		&rdmamap.RdmaUverbsDir: "infiniband_verbs",
	} {
		defer func(saved string) { *root = saved }(*root)
		*root = h.class(class)
	}
	return call()
}

// maxAttribute is the size of a page, which no sysfs attribute exceeds.
const maxAttribute = 4096

// readText returns an attribute without its padding, or "" if it cannot be read.
// A GID table is a thousand of them, and package os would add each to its poller.
func readText(elem ...string) string {
	fd, err := syscall.Open(filepath.Join(elem...), syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err == nil {
		defer syscall.Close(fd)
		var text [maxAttribute]byte
		var n int
		if n, err = syscall.Read(fd, text[:]); err == nil {
			return strings.TrimSpace(string(text[:n]))
		}
	}
	if errors.Is(err, syscall.EINTR) {
		return readText(elem...)
	}
	return ""
}

// readInt reads a decimal or a 0x number.
func readInt(fallback int, elem ...string) int {
	value, err := strconv.ParseInt(readText(elem...), 0, 0)
	if err != nil {
		return fallback
	}
	return int(value)
}

// splitCode takes apart a value such as "4: ACTIVE".
func splitCode(text string) (code int, name string) {
	number, name, _ := strings.Cut(text, ":")
	code, _ = strconv.Atoi(number)
	return code, strings.TrimSpace(name)
}

func readNames(elem ...string) []string {
	entries, _ := os.ReadDir(filepath.Join(elem...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

func linkName(elem ...string) string {
	target, err := os.Readlink(filepath.Join(elem...))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func ueventValue(dir, key string) string {
	for line := range strings.Lines(readText(dir, "uevent")) {
		if value, ok := strings.CutPrefix(line, key+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}
