package logstore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/hashicorp/raft"
)

// bbolt has checksums for its two meta pages only. So each entry and each value is stored with a CRC-32C, which is
// checked and removed when it is read.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(parts ...[]byte) []byte {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return binary.BigEndian.AppendUint32(nil, sum)
}

// appendChecksum returns value followed by a checksum, which covers both value and the slices in the argument with.
func appendChecksum(value []byte, with ...[]byte) []byte {
	return slices.Concat(value, checksum(append(with, value)...))
}

// stripChecksum is the inverse of appendChecksum. It reports whether the checksum matches.
func stripChecksum(stored []byte, with ...[]byte) (value []byte, valid bool) {
	end := len(stored) - crc32.Size
	if end < 0 {
		return nil, false
	}
	return stored[:end], bytes.Equal(stored[end:], checksum(append(with, stored[:end])...))
}

// entryHead encodes an entry's type, term and index, which its checksum and its encryption cover along with its data.
func entryHead(entry *raft.Log) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(entry.Type)}, entry.Term), entry.Index)
}

// writeEntries writes entries to the disk, each with a checksum in its Extensions field. It does not change the
// entries that it is given. The caller holds writeMu.
func (s *Store) writeEntries(entries []*raft.Log) error {
	if s.BeforeWrite != nil {
		s.BeforeWrite()
	}
	stored := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		stored[i] = new(*entry)
		s.seal(stored[i])
	}
	if s.state.Format() >= 2 {
		if err := s.bolt.retry(func() error { return s.large.write(stored) }); err != nil {
			return err
		}
	}
	for _, entry := range stored {
		addChecksum(entry)
	}
	return s.bolt.StoreLogs(stored)
}

func addChecksum(entry *raft.Log) {
	entry.Extensions = appendChecksum(entry.Extensions, entryHead(entry), entry.Data)
}

// readEntry reads an entry from the disk, verifies its checksum and decrypts it. If the entry's data was in a file
// of its own, it returns that file's name.
func (s *Store) readEntry(index uint64, into *raft.Log) (file string, err error) {
	if file, err = s.readStored(index, into); err != nil {
		return "", err
	}
	if err := s.unseal(into); err != nil {
		return "", fmt.Errorf("entry %d cannot be read: %w", index, err)
	}
	return file, nil
}

// readStored is readEntry without the decryption.
func (s *Store) readStored(index uint64, into *raft.Log) (file string, _ error) {
	*into = raft.Log{}
	if err := s.bolt.GetLog(index, into); err != nil {
		return "", fmt.Errorf("entry %d cannot be read: %w", index, err)
	}
	extensions, valid := stripChecksum(into.Extensions, entryHead(into), into.Data)
	if !valid || into.Index != index {
		return "", fmt.Errorf("entry %d fails its checksum", index)
	}
	if into.Extensions = nil; len(extensions) > 0 {
		into.Extensions = extensions
	}
	if into.Type&inFile == 0 {
		return "", nil
	}
	if err := s.large.read(into); err != nil {
		return "", fmt.Errorf("entry %d cannot be read: %w", index, err)
	}
	return largeName(into), nil
}

func (s *Store) writeValue(key, value []byte) error {
	if !slices.Contains(valueKeys, string(key)) {
		return s.failOn(fmt.Errorf("a rewrite of the log would lose the value of %.20q", key))
	}
	if err := s.awaitStaged(); err != nil {
		return err
	}
	return s.failOn(s.bolt.Set(key, appendChecksum(value, key)))
}

func (s *Store) readValue(key []byte) ([]byte, error) {
	stored, err := s.bolt.Get(key)
	if err != nil {
		return nil, err // The error is not wrapped, because Raft recognises a missing key by the error's text.
	}
	value, err := checkValue(key, stored)
	return value, s.failOn(err)
}

func checkValue(key, stored []byte) ([]byte, error) {
	value, valid := stripChecksum(stored, key)
	if !valid {
		return nil, fmt.Errorf("the value of %.20q fails its checksum", key)
	}
	return value, nil
}
