package endpoint

import "unsafe"

// contains reports whether inner is a part of outer. It only compares addresses.
func contains(outer, inner []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(inner))) - uintptr(unsafe.Pointer(unsafe.SliceData(outer)))
	return len(inner) <= len(outer) && offset <= uintptr(len(outer)-len(inner))
}
