// Package backup is the format of a backup file:
//
//	"lapse backup\n", and the format as one byte
//	a frame with the Info, as JSON
//	frames with the state stream, compressed by zstd
//	an empty frame
//	the SHA-256 of all the above
//
// A frame is a 4-byte big-endian length and then the bytes. The state stream has a format and a checksum of its
// own, and is opaque here.
package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
)

// Format is the version of the file's layout. A newer one is refused.
const Format = 1

const (
	magic = "lapse backup\n"
	// maxFrame is the size of the largest frame, and window is zstd's window size. They bound the memory of a
	// reader.
	maxFrame, window = 1 << 20, 8 << 20
)

// Info says which cluster and which instant a backup is of.
type Info struct {
	Cluster string `json:"cluster"`
	// Time is the cluster's time at that instant, and Revision is the last revision by then.
	Time     time.Time `json:"time"`
	Revision uint64    `json:"revision"`
	// TestClock is set if that time is a test clock's. A directory that is restored from the backup has one too.
	TestClock bool `json:"test_clock,omitempty"`
}

// Write writes all of a backup except the final checksum, which it returns for the caller to append. It calls w.Write
// once for the magic, the format and the Info frame together, and then once for each further frame.
func Write(w io.Writer, info Info, export func(io.Writer) error) (checksum []byte, err error) {
	sum := sha256.New()
	out := io.MultiWriter(sum, w)
	head, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	if _, err := out.Write(appendFrame(append([]byte(magic), Format), head)); err != nil {
		return nil, err
	}
	// The compressor has one goroutine, so that a backup takes at most one core from a member that is serving
	// requests.
	compressor, err := zstd.NewWriter(framer{out}, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
	if err != nil {
		return nil, err
	}
	if err := export(compressor); err != nil {
		return nil, err
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}
	_, err = out.Write(appendFrame(nil, nil))
	return sum.Sum(nil), err
}

func appendFrame(to, data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(data))), data...)
}

type framer struct{ out io.Writer }

func (f framer) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, maxFrame) {
		if _, err := f.out.Write(appendFrame(nil, piece)); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// Verify reads a backup to its end, and returns an error unless it is complete and undamaged.
func Verify(file io.Reader) (Info, error) {
	return Read(file, func(state io.Reader) error {
		_, err := io.Copy(io.Discard, state)
		return err
	})
}

var (
	errNotBackup = errors.New("it is not a Lapse backup")
	errTruncated = errors.New("it is cut short")
	errDamaged   = errors.New("it is damaged")
)
