// Package offheap provides memory that the garbage collector neither scans nor counts.
package offheap

import "unsafe"

// Offset returns where inner starts in outer, if it lies wholly inside. It only compares addresses.
func Offset(outer, inner []byte) (int, bool) {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(inner))) - uintptr(unsafe.Pointer(unsafe.SliceData(outer)))
	return int(offset), len(inner) <= len(outer) && offset <= uintptr(len(outer)-len(inner))
}
