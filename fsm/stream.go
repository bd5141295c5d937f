package fsm

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// A state stream is the magic text, the format as one byte, every key and value
// in order, an empty pair, and the CRC-32C of all that. A pair is two 4-byte
// lengths and then the bytes. Numbers are big-endian.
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
	if _, err := out.Write(append([]byte(streamMagic), Format)); err != nil {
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
	if err = importStream(s.db, stream); err == nil {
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

func importStream(db *pebble.DB, stream io.Reader) (err error) {
	sum := crc32.New(castagnoli)
	in := io.TeeReader(bufio.NewReaderSize(stream, 256<<10), sum)
	var buffer []byte
	read := func(n int) []byte {
		buffer = slices.Grow(buffer[:0], n)[:n]
		if _, readErr := io.ReadFull(in, buffer); readErr != nil && err == nil {
			err = fmt.Errorf("the state stream is cut short: %w", readErr)
		}
		return buffer
	}
	damaged := errors.New("the state stream is damaged")
	switch head := read(len(streamMagic) + 1); {
	case err != nil:
		return err
	case string(head[:len(streamMagic)]) != streamMagic:
		return damaged
	case head[len(streamMagic)] > Format:
		return newerFormat("the state stream", uint64(head[len(streamMagic)]))
	}
	b := db.NewBatch()
	defer func() { err = errors.Join(err, b.Close()) }()
	for {
		lengths := read(8)
		keyLen, valueLen := int(binary.BigEndian.Uint32(lengths)), int(binary.BigEndian.Uint32(lengths[4:]))
		if err != nil || keyLen == 0 {
			break
		}
		if keyLen+valueLen > largestPair {
			return damaged
		}
		if pair := read(keyLen + valueLen); err == nil {
			err = b.Set(pair[:keyLen], pair[keyLen:], nil)
		}
		if err == nil && b.Len() >= installBatchBytes {
			err = b.Commit(pebble.NoSync)
			b.Reset()
		}
	}
	want := sum.Sum32()
	if got := binary.BigEndian.Uint32(read(4)); err != nil {
		return err
	} else if got != want {
		return damaged
	}
	return b.Commit(pebble.NoSync)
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
			_ = old.db.Close() // The machine has failed already.
		} else if err := m.remove(old); err != nil {
			m.log.Warn("could not remove a replaced state", "error", err)
		}
	})
	return true, moveErr
}

func (m *Machine) remove(s *store) error {
	return errors.Join(s.db.Close(), m.fs.RemoveAll(m.fs.PathJoin(m.dir, s.dir)))
}
