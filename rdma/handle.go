package rdma

import (
	"github.com/anyrdma/anyrdma/endpoint"
	"github.com/anyrdma/anyrdma/rdma/internal/wire"
)

// HandleSize is the length of an encoded Handle.
const HandleSize = wire.HandleSize + 1

// Handle names memory that a Region exposes, and is good only on that Region's
// connection. Encode it into a message; the peer passes it to Read or Write.
// The zero Handle names nothing.
type Handle struct {
	remote endpoint.RemoteHandle
	rights Access
}

// Len returns the number of bytes that h names.
func (h Handle) Len() int64 { return int64(h.remote.Length) }

// Slice returns the handle of length bytes at offset, which must lie within h.
// It is no protection: a peer that holds it can reach the whole Region.
func (h Handle) Slice(offset, length int64) (Handle, error) {
	if offset < 0 || length < 0 {
		return Handle{}, invalid("a handle of %d bytes at offset %d", length, offset)
	}
	remote, err := h.remote.Slice(uint64(offset), uint64(length))
	if err != nil {
		return Handle{}, err
	}
	return Handle{remote: remote, rights: h.rights}, nil
}

// AppendBinary appends HandleSize bytes to b. It never fails.
func (h Handle) AppendBinary(b []byte) ([]byte, error) {
	return append(wire.AppendHandle(b, h.remote), byte(h.rights)), nil
}

// MarshalBinary returns HandleSize bytes. It never fails.
func (h Handle) MarshalBinary() ([]byte, error) { return h.AppendBinary(make([]byte, 0, HandleSize)) }

// UnmarshalBinary decodes exactly HandleSize bytes, and does not keep them.
func (h *Handle) UnmarshalBinary(b []byte) error {
	if len(b) != HandleSize {
		return invalid("an encoded handle has %d bytes, not %d", HandleSize, len(b))
	}
	remote, err := wire.ParseHandle(b)
	decoded := Handle{remote: remote, rights: Access(b[wire.HandleSize])}
	if err != nil || decoded.Len() < 0 || decoded.rights&^accessRemote != 0 {
		return invalid("%x is not an encoded handle", b)
	}
	*h = decoded
	return nil
}
