package logstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/durable"
)

// bbolt keeps up to four entries in a leaf whatever their size, and writes the whole
// leaf again at each append. A large entry would be written several times, and the
// small ones after it would wait for that. So from format 2 the data of a large entry
// is in a file of its own, and bbolt holds only its size and its checksum.
//
// The file is durable before bbolt names it, and is removed after bbolt has forgotten it.
const (
	largeEntry = 256 << 10
	// inFile marks, in its stored type, an entry whose data is in a file.
	inFile raft.LogType = 0x80
	// largeSuffix makes the name of the files' directory from that of the bbolt file.
	largeSuffix = ".large"
)

// largeFiles are the files of large entries. Changes need Store.editing.
type largeFiles struct {
	fs  vfs.FS
	dir string
	// names is by index.
	names map[uint64]string
	// made is set once the directory is known to be durable.
	made bool
}

func largeName(entry *raft.Log) string { return fmt.Sprintf("%020d-%d", entry.Index, entry.Term) }

func describeData(data []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(len(data))), checksum(data)...)
}

// write moves the data of the large ones among some entries to files, and leaves its description in its place.
func (l *largeFiles) write(entries []*raft.Log) error {
	wrote := false
	for _, entry := range entries {
		if len(entry.Data) < largeEntry {
			continue
		}
		if !l.made {
			if err := durable.MakeDir(l.fs, l.dir); err != nil {
				return err
			}
			l.made = true
		}
		file, err := l.fs.Create(l.fs.PathJoin(l.dir, largeName(entry)), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		l.names[entry.Index] = largeName(entry)
		// Not Write, which a vfs.File may answer by changing the data.
		if _, err = file.WriteAt(entry.Data, 0); err == nil {
			err = file.SyncData()
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		entry.Type, entry.Data, wrote = entry.Type|inFile, describeData(entry.Data), true
	}
	if !wrote {
		return nil
	}
	return durable.SyncDir(l.fs, l.dir)
}

// read is the reverse of write, for an entry that is marked inFile.
func (l *largeFiles) read(entry *raft.Log) error {
	path := l.fs.PathJoin(l.dir, largeName(entry))
	file, err := l.fs.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	// The description has passed the entry's own checksum, so the size can be trusted.
	data := make([]byte, binary.BigEndian.Uint64(entry.Data))
	if _, err := io.ReadFull(file, data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if !bytes.Equal(describeData(data), entry.Data) {
		return fmt.Errorf("%s fails its checksum", path)
	}
	entry.Type, entry.Data = entry.Type&^inFile, data
	return nil
}

// remove removes the files of a range of entries. One that a power failure brings back is removed at the next start.
func (l *largeFiles) remove(from, through uint64) (err error) {
	for index, name := range l.names {
		if from <= index && index <= through {
			delete(l.names, index)
			err = errors.Join(err, l.fs.Remove(l.fs.PathJoin(l.dir, name)))
		}
	}
	return err
}

// removeOthers removes the files that no entry names.
func (l *largeFiles) removeOthers() error {
	found, err := l.fs.List(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range l.names {
		found = slices.DeleteFunc(found, func(other string) bool { return other == name })
	}
	for _, name := range found {
		err = errors.Join(err, l.fs.Remove(l.fs.PathJoin(l.dir, name)))
	}
	return err
}
