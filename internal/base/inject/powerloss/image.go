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

// sectorBytes is the size of a sector, which a disk writes either whole or not at all.
const sectorBytes = 512

// Survival says which unsynced writes reach the disk before the power fails.
// The zero value is that none does.
type Survival struct {
	// Share is the probability, from 0 to 1, that an unsynced sector survives. The unsynced changes to one directory
	// survive together, with the same probability.
	Share float64
	Seed  uint64
}

// chooser returns a function that decides, call by call, whether an unsynced write survives.
func (s Survival) chooser() (survives func() bool) {
	random := rand.New(rand.NewPCG(s.Seed, 0))
	return func() bool { return random.Float64() < s.Share }
}

// image is the content of a file. The zero value is an empty file.
type image struct {
	size int64
	// data is the sectors that are not holes, one after another, and offsets is where each of them is in the file.
	data    []byte
	offsets []int64
}

// read replaces the image with a file's content, and reuses its memory. It skips the holes, which are most of a bbolt
// file. An absent file is empty.
func (m *image) read(path string) error {
	m.size, m.data, m.offsets = 0, m.data[:0], m.offsets[:0]
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // There is no more data.
			m.size, err = file.Seek(0, io.SeekEnd)
			return err
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return err
		}
		start -= start % sectorBytes
		for offset := start; offset < end; offset += sectorBytes {
			m.offsets = append(m.offsets, offset)
		}
		before := len(m.data)
		m.data = append(m.data, make([]byte, len(m.offsets)*sectorBytes-before)...)
		if _, err := file.ReadAt(m.data[before:], start); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
}

// sectors returns the sectors that are not holes, by offset.
func (m *image) sectors() map[int64][]byte {
	sectors := map[int64][]byte{}
	for i, offset := range m.offsets {
		sectors[offset] = m.data[i*sectorBytes:][:sectorBytes]
	}
	return sectors
}

// takeSome merges a later image into m. It calls survives once for the file's length and once for each sector, and
// takes from the later image those for which it returns true.
func (m *image) takeSome(later *image, survives func() bool) {
	merged, before, after := image{size: m.size}, m.sectors(), later.sectors()
	if survives() {
		merged.size = later.size
	}
	offsets := slices.AppendSeq(slices.Clone(m.offsets), maps.Keys(after))
	slices.Sort(offsets)
	for _, offset := range slices.Compact(offsets) {
		sector := before[offset]
		if survives() {
			sector = after[offset]
		}
		if sector != nil {
			merged.data, merged.offsets = append(merged.data, sector...), append(merged.offsets, offset)
		}
	}
	*m = merged
}

// write replaces a file's content with the image.
func (m *image) write(file *os.File) error {
	for offset, sector := range m.sectors() {
		if _, err := file.WriteAt(sector, offset); err != nil {
			return err
		}
	}
	return file.Truncate(m.size)
}
