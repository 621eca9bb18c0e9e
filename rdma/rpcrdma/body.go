package rpcrdma

import (
	"fmt"
	"slices"
)

// maxBodySize keeps every length and position within 32 bits.
const maxBodySize = 1 << 30

// Body is the arguments of a call or the results of a reply: at most 1 GiB, in
// XDR, with its bulk data set apart. It is not safe for concurrent change.
type Body struct {
	// XDR is the encoding without the bytes and the padding of the Items. Their
	// length words stay in it.
	XDR []byte
	// Items are in order, and at most 8.
	Items []Item
}

// Item is opaque data that may move by RDMA. Each program's binding says which
// data may: for NFS version 3, RFC 8267 names the data of READ and WRITE and
// the path of SYMLINK and READLINK.
type Item struct {
	// Offset is where Data belongs in Body.XDR: just after its length word.
	Offset int
	Data   []byte
}

// AppendItem encodes data as variable-length opaque data at the end of the
// body. It keeps data rather than a copy.
func (b *Body) AppendItem(data []byte) {
	b.XDR = appendWords(b.XDR, uint32(len(data)))
	b.Items = append(b.Items, Item{Offset: len(b.XDR), Data: data})
}

func (b *Body) check() error {
	if len(b.XDR)%wordSize != 0 {
		return invalid(fmt.Sprintf("Body.XDR has %d bytes, which is no multiple of 4", len(b.XDR)))
	}
	if err := checkRange("the number of Body.Items", len(b.Items), 0, maxChunks); err != nil {
		return err
	}
	previous, size := 0, int64(len(b.XDR))
	for i, item := range b.Items {
		if item.Offset < previous || item.Offset > len(b.XDR) || item.Offset%wordSize != 0 {
			return invalid(fmt.Sprintf("Body.Items[%d].Offset is %d, but must be a multiple of 4 from %d to %d",
				i, item.Offset, previous, len(b.XDR)))
		}
		previous, size = item.Offset, size+int64(len(item.Data))
	}
	if size > maxBodySize {
		return invalid(fmt.Sprintf("the Body has %d bytes, but the limit is %d", size, maxBodySize))
	}
	return nil
}

// size is the length of the whole encoding.
func (b *Body) size() int {
	size := len(b.XDR)
	for _, item := range b.Items {
		size += len(item.Data) + padding(len(item.Data))
	}
	return size
}

// append writes the whole encoding, with the items in their places.
func (b *Body) append(out []byte) []byte {
	out = slices.Grow(out, b.size())
	from := 0
	for _, item := range b.Items {
		out = appendPadded(append(out, b.XDR[from:item.Offset]...), item.Data)
		from = item.Offset
	}
	return append(out, b.XDR[from:]...)
}
