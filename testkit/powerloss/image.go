//go:build powerloss

package powerloss

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// sectorBytes is what a disk writes either whole or not at all.
const sectorBytes = 512

type sector [sectorBytes]byte

// image is the content of a file. Sectors that are not listed hold zeros.
type image struct {
	size    int64
	sectors map[int64]*sector // by offset
}

// readImage skips the holes, which are most of a bbolt file. An absent file is empty.
func readImage(path string) (image, error) {
	m := image{sectors: map[int64]*sector{}}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err != nil {
		return m, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // There is no more data.
			m.size, err = file.Seek(0, io.SeekEnd)
			return m, err
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return m, err
		}
		start -= start % sectorBytes
		data := make([]byte, (end-start+sectorBytes-1)/sectorBytes*sectorBytes)
		if _, err := file.ReadAt(data, start); err != nil && !errors.Is(err, io.EOF) {
			return m, err
		}
		for i := 0; i < len(data); i += sectorBytes {
			if s := (*sector)(data[i:]); *s != (sector{}) {
				m.sectors[start+int64(i)] = s
			}
		}
	}
}

// takeSome copies each sector of a later image, and its length, with the given probability.
func (m *image) takeSome(later image, share float64, random *rand.Rand) {
	if random.Float64() < share {
		m.size = later.size
	}
	offsets := slices.AppendSeq(slices.Collect(maps.Keys(m.sectors)), maps.Keys(later.sectors))
	slices.Sort(offsets)
	for _, offset := range slices.Compact(offsets) {
		if random.Float64() >= share {
			continue
		}
		if s := later.sectors[offset]; s != nil {
			m.sectors[offset] = s
		} else {
			delete(m.sectors, offset)
		}
	}
}

func (m image) write(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	for offset, s := range m.sectors {
		if _, err := file.WriteAt(s[:], offset); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return errors.Join(file.Truncate(m.size), file.Close())
}
