package logstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/internal/base/encryption"
)

// In an encrypted store the data of every entry is sealed (encrypted and authenticated, with its type, term and
// index as additional data) before it goes to bbolt or to a file of its own. Checksums cover the sealed form. The
// term, the vote and the snapshot hold nothing of any record, and are not encrypted.

// sealed is set in the stored type of an entry whose data is encrypted.
const sealed raft.LogType = 0x40

// seal encrypts an entry's data, if the store is encrypted. It replaces entry.Data with a new slice, and does not
// modify the old one.
func (s *Store) seal(entry *raft.Log) {
	if s.sealer != nil {
		entry.Data = s.sealer.Seal(entry.Data, entryHead(entry))
		entry.Type |= sealed
	}
}

// unseal is the inverse of seal.
func (s *Store) unseal(entry *raft.Log) (err error) {
	switch isSealed := entry.Type&sealed != 0; {
	case isSealed && s.sealer == nil:
		return errors.New("it is encrypted, and the data directory has no key")
	case !isSealed && s.sealer != nil:
		return errors.New("it is not encrypted, and the data directory is")
	case isSealed:
		entry.Type &^= sealed
		entry.Data, err = s.sealer.Open(entry.Data, entryHead(entry))
	}
	return err
}

// Encrypt encrypts the closed store at path, if there is one, and durably removes every file and free page that held
// an unencrypted entry. It needs room for a copy of the log.
//
// The copy replaces the bbolt file in one rename, and encrypted large entries have file names of their own. So a
// crash leaves the old log or the new one, and another call finishes the work.
func Encrypt(path string, key *encryption.DirectoryKey) error {
	s := &Store{sealer: key.NewSealer(), large: newLargeFiles(vfs.Default, path)}
	err := removeCopy(path)
	if _, statErr := os.Stat(path); err == nil && !errors.Is(statErr, fs.ErrNotExist) {
		if err = s.writeEncryptedCopy(path); err == nil {
			err = os.Rename(path+copySuffix, path)
		}
	}
	if err == nil {
		err = durable.SyncDir(vfs.Default, filepath.Dir(path))
	}
	if err == nil {
		err = s.large.removeOthers()
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", path, err), removeCopy(path))
	}
	return s.large.syncRemovals()
}

// writeEncryptedCopy writes the copy for Encrypt, and leaves the names of its large entries in s.large.
func (s *Store) writeEncryptedCopy(path string) (err error) {
	if err := checkPages(path); err != nil {
		return err
	}
	from, err := openBolt(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	to, err := openBolt(path + copySuffix)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	s.bolt = &boltFile{path: path, db: from}
	c := &logCopy{from: s.bolt, to: to, convert: s.sealStored}
	for full := true; full; {
		if full, err = c.copyEntries(); err != nil {
			return err
		}
	}
	return copyValues(from, to)
}

// sealStored changes an entry from the form in which bbolt has it to the encrypted form, unless it has that already.
func (s *Store) sealStored(index uint64, entry *raft.Log) error {
	var verified raft.Log
	file, err := s.readStored(index, &verified)
	if err != nil {
		return err
	}
	if verified.Type&sealed != 0 {
		if file != "" {
			s.large.names[index] = file
		}
		return nil
	}
	*entry = verified
	if s.seal(entry); file != "" {
		err = s.large.write([]*raft.Log{entry})
	}
	addChecksum(entry)
	return err
}
