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

// bbolt keeps up to four entries in a leaf whatever their size, and writes the whole leaf again at each append. A
// large entry would be written several times, and the small entries after it would wait for that. So from format 2
// the data of a large entry is in a file of its own, and bbolt holds only its size and its checksum.
//
// The file is durable before the entry is written to bbolt, and is removed only after the entry has been deleted
// from bbolt.
const (
	largeEntry = 256 << 10
	// inFile is set in the stored type of an entry whose data is in a file.
	inFile raft.LogType = 0x80
	// largeSuffix is appended to the bbolt file's path to name the directory of the files.
	largeSuffix = ".large"
)

// largeFiles manages the files of large entries. Store.writeMu must be held to write or remove a file.
type largeFiles struct {
	fs  vfs.FS
	dir string
	// names maps an entry's index to the name of its file.
	names map[uint64]string
	// made is set once the directory is known to be durable.
	made bool
}

func newLargeFiles(files vfs.FS, boltPath string) largeFiles {
	return largeFiles{fs: files, dir: boltPath + largeSuffix, names: map[uint64]string{}}
}

func largeName(entry *raft.Log) string {
	name := fmt.Sprintf("%020d-%d", entry.Index, entry.Term)
	if entry.Type&sealed != 0 {
		name += ".sealed"
	}
	return name
}

// describeData returns what bbolt holds in place of a large entry's data: its size and its checksum.
func describeData(data []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(len(data))), checksum(data)...)
}

// write stores the data of each large entry in a durable file, and replaces the entry's Data with the data's size
// and checksum.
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
		// WriteAt is used because a vfs.File's Write is allowed to modify the data that it is given.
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

// read replaces the Data of an entry that is marked inFile with the contents of its file, and clears the mark.
func (l *largeFiles) read(entry *raft.Log) error {
	path := l.fs.PathJoin(l.dir, largeName(entry))
	file, err := l.fs.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	// The size is covered by the entry's own checksum, which has been verified, so it can be trusted.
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

// remove removes the files of a range of entries. If a power failure brings a file back, removeOthers removes it
// at the next start.
func (l *largeFiles) remove(from, through uint64) (err error) {
	for index, name := range l.names {
		if from <= index && index <= through {
			delete(l.names, index)
			err = errors.Join(err, l.fs.Remove(l.fs.PathJoin(l.dir, name)))
		}
	}
	return err
}

// removeOthers removes the files in the directory that belong to no entry.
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

// syncRemovals syncs the directory, so that a power failure cannot bring back a file that has been removed.
func (l *largeFiles) syncRemovals() error {
	if err := durable.SyncDir(l.fs, l.dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
