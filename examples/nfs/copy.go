package main

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
	"golang.org/x/sync/errgroup"
)

// parallelTransfers keeps the link busy while either side waits for its disk.
const parallelTransfers = 4

// inPieces calls move for each piece of a file, several at a time.
func inPieces(ctx context.Context, size int64, piece int, move func(ctx context.Context, buf []byte, offset int64) error) error {
	group, ctx := errgroup.WithContext(ctx)
	step := int64(piece)
	for first := int64(0); first < min(size, parallelTransfers*step); first += step {
		group.Go(func() error {
			buf := make([]byte, piece)
			for offset := first; offset < size; offset += parallelTransfers * step {
				if err := move(ctx, buf[:min(step, size-offset)], offset); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (c client) download(ctx context.Context, to io.WriterAt, from remoteFile) error {
	piece, _, err := c.transferSizes(ctx, from.handle)
	if err != nil {
		return err
	}
	return inPieces(ctx, int64(from.Size), piece, func(ctx context.Context, buf []byte, offset int64) error {
		for done := 0; done < len(buf); {
			n, err := c.read(ctx, from.handle, buf[done:], offset+int64(done))
			if err != nil {
				return err
			}
			if n == 0 {
				return errors.New("the file shrank while it was being read")
			}
			done += n
		}
		_, err := to.WriteAt(buf, offset)
		return err
	})
}

var errLostWrites = errors.New("the server restarted or lost data before it was on stable storage: put the file again")

// upload returns once the data is on the server's stable storage.
func (c client) upload(ctx context.Context, to remoteFile, from io.ReaderAt, size int64) error {
	_, piece, err := c.transferSizes(ctx, to.handle)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	verifiers := make(map[nfsv3.Writeverf3]bool)
	err = inPieces(ctx, size, piece, func(ctx context.Context, buf []byte, offset int64) error {
		if n, err := from.ReadAt(buf, offset); n < len(buf) {
			return err
		}
		for len(buf) > 0 {
			written, err := c.write(ctx, to.handle, buf, offset, nfsv3.UNSTABLE)
			if err != nil {
				return err
			}
			if written.Count == 0 {
				return io.ErrShortWrite
			}
			mu.Lock()
			verifiers[written.Verf] = true
			mu.Unlock()
			buf, offset = buf[written.Count:], offset+int64(written.Count)
		}
		return nil
	})
	if err != nil {
		return err
	}
	verifier, err := c.commit(ctx, to.handle)
	if delete(verifiers, verifier); err == nil && len(verifiers) > 0 {
		return errLostWrites
	}
	return err
}
