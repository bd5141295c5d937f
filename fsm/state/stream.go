package state

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// StreamMagic starts a state stream, the form in which a whole state moves to another member or into a backup. It
// is followed by the state's format as one byte, every key and value in order, an empty pair, and the CRC-32C of
// all that. A pair is two 4-byte lengths and then the bytes. Numbers are big-endian.
const StreamMagic = "lapse state\n"

// maxPairBytes is larger than any key and value that the limits let a store hold.
const maxPairBytes = 256 << 20

// Export writes the view as a state stream.
func (v *View) Export(w io.Writer) error {
	sum := crc32.New(castagnoli)
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 256<<10)
	var head []byte
	pair := func(key, value []byte) error {
		head = binary.BigEndian.AppendUint32(head[:0], uint32(len(key)))
		head = append(binary.BigEndian.AppendUint32(head, uint32(len(value))), key...)
		_, _ = out.Write(head) // The next write repeats its error.
		_, err := out.Write(value)
		return err
	}
	if _, err := out.Write(append([]byte(StreamMagic), byte(v.Format()))); err != nil {
		return err
	}
	if err := storage.Walk(v.Snapshot, keys.All(), pair); err != nil {
		return err
	}
	if err := errors.Join(pair(nil, nil), out.Flush()); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

var errDamagedStream = errors.New("the state stream is damaged")

// Import checks a state stream, and writes its pairs durably to an empty store.
func Import(s *storage.Store, stream io.Reader) (err error) {
	in := newStreamReader(stream)
	if err := in.head(); err != nil {
		return err
	}
	loader := s.NewLoader()
	defer func() { err = errors.Join(err, loader.Close()) }()
	for {
		key, value, err := in.pair()
		if err != nil {
			return err
		}
		if key == nil {
			break
		}
		if err := loader.Add(key, value); err != nil {
			return err
		}
	}
	if err := in.tail(); err != nil {
		return err
	}
	if err := loader.Finish(); err != nil {
		return err
	}
	meta, _, err := Load(s.DB)
	if err == nil && meta.Format != in.format {
		return errDamagedStream
	}
	return err
}

// streamReader checks a state stream as it reads it.
type streamReader struct {
	in      io.Reader
	sum     hash.Hash32
	buffer  []byte
	lastKey []byte
	// format is set by head.
	format uint32
}

func newStreamReader(stream io.Reader) *streamReader {
	sum := crc32.New(castagnoli)
	return &streamReader{in: io.TeeReader(bufio.NewReaderSize(stream, 256<<10), sum), sum: sum}
}

// read returns the next n bytes, which are valid until the next call. The buffer grows only as they arrive, since
// n may come from a damaged length.
func (s *streamReader) read(n int) ([]byte, error) {
	for s.buffer = s.buffer[:0]; len(s.buffer) < n; {
		have, more := len(s.buffer), min(n-len(s.buffer), max(len(s.buffer), 64<<10))
		s.buffer = slices.Grow(s.buffer, more)[:have+more]
		if _, err := io.ReadFull(s.in, s.buffer[have:]); err != nil {
			return nil, fmt.Errorf("the state stream is cut short: %w", err)
		}
	}
	return s.buffer, nil
}

func (s *streamReader) head() error {
	head, err := s.read(len(StreamMagic) + 1)
	if err != nil {
		return err
	}
	switch s.format = uint32(head[len(StreamMagic)]); {
	case string(head[:len(StreamMagic)]) != StreamMagic, s.format == 0:
		return errDamagedStream
	case s.format > pb.MaxFormat:
		return newerFormat("the state stream", s.format)
	}
	return nil
}

// pair returns the next key and value, or a nil key after the last pair.
func (s *streamReader) pair() (key, value []byte, err error) {
	lengths, err := s.read(8)
	if err != nil {
		return nil, nil, err
	}
	keyLen, valueLen := int64(binary.BigEndian.Uint32(lengths)), int64(binary.BigEndian.Uint32(lengths[4:]))
	if keyLen+valueLen == 0 {
		return nil, nil, nil
	}
	if keyLen+valueLen > maxPairBytes {
		return nil, nil, errDamagedStream
	}
	pair, err := s.read(int(keyLen + valueLen))
	if err != nil {
		return nil, nil, err
	}
	if key = pair[:keyLen]; !keys.WellFormed(key) || bytes.Compare(key, s.lastKey) <= 0 {
		return nil, nil, errDamagedStream
	}
	s.lastKey = append(s.lastKey[:0], key...)
	return key, pair[keyLen:], nil
}

func (s *streamReader) tail() error {
	want := s.sum.Sum32()
	got, err := s.read(crc32.Size)
	if err != nil {
		return err
	}
	if binary.BigEndian.Uint32(got) != want {
		return errDamagedStream
	}
	// The stream must end after the checksum.
	if _, err = s.read(1); errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errDamagedStream)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)
