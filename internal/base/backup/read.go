package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/klauspost/compress/zstd"
)

// Read reads a backup, and calls the function use with its state stream. The checksum comes last, so the caller must
// discard what that function has built unless Read returns nil.
func Read(file io.Reader, use func(state io.Reader) error) (info Info, err error) {
	in := &frames{in: bufio.NewReaderSize(file, 256<<10), sum: sha256.New()}
	if err := in.head(); err != nil {
		return info, err
	}
	if in.next(); in.err != nil || json.Unmarshal(in.rest, &info) != nil {
		return info, cmp.Or(in.failure(), errDamaged)
	}
	in.rest = nil
	decompressor, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return info, err
	}
	defer decompressor.Close()
	err = use(decompressor)
	// Damage to the file first shows as an error of zstd or of the state stream. So read on to the checksum, to tell
	// a damaged file from an error of the function use.
	_, _ = io.Copy(io.Discard, in) // A read error is kept in in.err.
	return info, cmp.Or(in.failure(), err)
}

// frames reads the content of a backup's frames.
type frames struct {
	in           *bufio.Reader
	sum          hash.Hash
	buffer, rest []byte
	// err is io.EOF once the whole file has been read and its checksum is right.
	err error
}

func (f *frames) failure() error {
	if errors.Is(f.err, io.EOF) {
		return nil
	}
	return f.err
}

// take reads the next n bytes and adds them to the checksum. It sets err if it gets fewer. The result is valid until
// the next call.
func (f *frames) take(n int) []byte {
	if cap(f.buffer) < n {
		f.buffer = make([]byte, n)
	}
	got, err := io.ReadFull(f.in, f.buffer[:n])
	if f.err = err; errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		f.err = errTruncated
	}
	f.sum.Write(f.buffer[:got])
	return f.buffer[:got]
}

func (f *frames) head() error {
	head := f.take(len(magic) + 1)
	switch known := min(len(head), len(magic)); {
	case string(head[:known]) != magic[:known]:
		return errNotBackup
	case f.err != nil:
		return f.err
	case head[len(magic)] == 0:
		return errDamaged
	case head[len(magic)] > Format:
		return fmt.Errorf("it has format %d, and this release reads up to format %d; run a newer lapse", head[len(magic)], Format)
	}
	return nil
}

// next reads the next frame into rest, or sets err.
func (f *frames) next() {
	length := f.take(4)
	if f.err != nil {
		return
	}
	switch n := binary.BigEndian.Uint32(length); {
	case n > maxFrame:
		f.err = errDamaged
	case n > 0:
		f.rest = f.take(int(n))
	default:
		f.end()
	}
}

// end verifies the checksum, and that nothing follows it. It sets err to io.EOF if both hold.
func (f *frames) end() {
	want := f.sum.Sum(nil)
	if got := f.take(sha256.Size); f.err != nil {
		return
	} else if !bytes.Equal(got, want) {
		f.err = errDamaged
		return
	}
	_, err := f.in.ReadByte()
	f.err = cmp.Or(err, errDamaged)
}

func (f *frames) Read(into []byte) (int, error) {
	if len(f.rest) == 0 && f.err == nil {
		f.next()
	}
	if f.err != nil {
		return 0, f.err
	}
	n := copy(into, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}
