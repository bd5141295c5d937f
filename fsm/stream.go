package fsm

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

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/model/pb"
)

// A state stream is the magic text, the state's format as one byte, every key and
// value in order, an empty pair, and the CRC-32C of all that. A pair is two
// 4-byte lengths and then the bytes. Numbers are big-endian.
const streamMagic = "lapse state\n"

const (
	// largestPair is above anything that the limits let a store hold.
	largestPair       = 256 << 20
	installBatchBytes = 1 << 20
)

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
	if _, err := out.Write(append([]byte(streamMagic), byte(v.Format()))); err != nil {
		return err
	}
	if err := walk(v.snapshot, everything(), pair); err != nil {
		return err
	}
	if err := errors.Join(pair(nil, nil), out.Flush()); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// Install replaces the state with that of a stream, unless it is already as far
// on. The new state is built beside the old and takes over in one rename, so a
// crash or a bad stream leaves the old one whole. Either way, the state is
// durable up to the stream's index when Install returns.
func (m *Machine) Install(stream io.Reader) error {
	m.installing.Lock()
	defer m.installing.Unlock()
	_, done, err := m.use()
	if err != nil {
		return err
	}
	done() // Close waits for m.installing.
	s, err := m.openStore(m.nextStoreDir(), false)
	if err != nil {
		return err
	}
	if err = m.importStream(s.db, stream); err == nil {
		err = m.flush(s)
	}
	adopted := false
	if err == nil {
		adopted, err = m.adopt(s)
	}
	if adopted {
		return err
	}
	if err = errors.Join(err, m.remove(s)); err != nil {
		return err
	}
	return m.Sync()
}

var errDamagedStream = errors.New("the state stream is damaged")

func (m *Machine) importStream(db *pebble.DB, stream io.Reader) (err error) {
	in := newStreamReader(stream)
	if err := in.head(); err != nil {
		return err
	}
	b := db.NewBatch()
	defer func() { err = errors.Join(err, b.Close()) }()
	for {
		key, value, err := in.pair()
		if err != nil {
			return err
		}
		if key == nil {
			break
		}
		if err := b.Set(key, value, nil); err != nil {
			return err
		}
		if b.Len() >= installBatchBytes {
			// A store that cannot flush soon blocks its writers for good.
			if err := cmp.Or(b.Commit(pebble.NoSync), m.Err()); err != nil {
				return err
			}
			b.Reset()
		}
	}
	if err := in.tail(); err != nil {
		return err
	}
	if err := b.Commit(pebble.NoSync); err != nil {
		return err
	}
	meta, _, err := loadState(db)
	if err == nil && meta.Format != in.format {
		return errDamagedStream
	}
	return err
}

// streamReader checks a state stream as it reads it.
type streamReader struct {
	in      io.Reader
	sum     hash.Hash32
	buffer  bytes.Buffer
	lastKey []byte
	// format is set by head.
	format uint32
}

func newStreamReader(stream io.Reader) *streamReader {
	sum := crc32.New(castagnoli)
	return &streamReader{in: io.TeeReader(bufio.NewReaderSize(stream, 256<<10), sum), sum: sum}
}

// read returns bytes that are valid until the next call. The buffer grows as
// they arrive, since n may come from a damaged length.
func (s *streamReader) read(n int64) ([]byte, error) {
	s.buffer.Reset()
	if _, err := io.CopyN(&s.buffer, s.in, n); err != nil {
		return nil, fmt.Errorf("the state stream is cut short: %w", err)
	}
	return s.buffer.Bytes(), nil
}

func (s *streamReader) head() error {
	head, err := s.read(int64(len(streamMagic)) + 1)
	if err != nil {
		return err
	}
	switch s.format = uint32(head[len(streamMagic)]); {
	case string(head[:len(streamMagic)]) != streamMagic, s.format == 0:
		return errDamagedStream
	case s.format > pb.MaxFormat:
		return newerFormat("the state stream", s.format)
	}
	return nil
}

// pair returns a nil key after the last pair.
func (s *streamReader) pair() (key, value []byte, err error) {
	lengths, err := s.read(8)
	if err != nil {
		return nil, nil, err
	}
	keyLen, valueLen := int64(binary.BigEndian.Uint32(lengths)), int64(binary.BigEndian.Uint32(lengths[4:]))
	if keyLen+valueLen == 0 {
		return nil, nil, nil
	}
	if keyLen+valueLen > largestPair {
		return nil, nil, errDamagedStream
	}
	pair, err := s.read(keyLen + valueLen)
	if err != nil {
		return nil, nil, err
	}
	if key = pair[:keyLen]; !fitsLayout(key) || bytes.Compare(key, s.lastKey) <= 0 {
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
	if _, err = s.read(1); errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, errDamagedStream)
}

// adopt makes s the current store if it is further on.
func (m *Machine) adopt(s *store) (bool, error) {
	meta, catalog, err := loadState(s.db)
	if err != nil {
		return false, err
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	if meta.Applied <= m.view.Index() {
		return false, nil
	}
	if err := m.callBeforeRaise(meta); err != nil {
		return false, err
	}
	old := m.store
	m.store, m.garbage = s, garbage{}
	moveErr := m.marker.Move(s.dir)
	if moveErr != nil {
		// The marker may name either store now, so both stay for the next start.
		m.fail(moveErr)
	}
	m.publish(meta, catalog, Applied{})
	m.watchers.wakeAll()
	m.retiring.Go(func() {
		old.users.Wait()
		if moveErr != nil {
			_ = old.close() // The machine has failed already.
		} else if err := m.remove(old); err != nil {
			m.log.Warn("could not remove a replaced state", "error", err)
		}
	})
	return true, moveErr
}

func (m *Machine) remove(s *store) error {
	return errors.Join(s.close(), m.fs.RemoveAll(m.fs.PathJoin(m.dir, s.dir)))
}
