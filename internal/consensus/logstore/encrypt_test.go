package logstore

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/encryption"
)

// expectEncrypted opens the closed store with a key, and checks that it has the entries of fillToEncrypt, and that no
// file shows any.
func (f *fixture) expectEncrypted(key *encryption.DirectoryKey) {
	f.t.Helper()
	if bytes.Contains(f.onDisk(), []byte("payload-")) {
		f.t.Error("an entry is in the clear")
	}
	var err error
	f.Store, err = Open(f.path, f.state, key)
	f.must(err)
	for index, repeats := range map[uint64]int{20: 3, 31: largeEntry / 10, 32: 0} {
		var entry raft.Log
		if f.must(f.GetLog(index, &entry)); !bytes.Equal(entry.Data, bytes.Repeat(payload(index), repeats)) || entry.Type != raft.LogCommand {
			f.t.Errorf("entry %d has type %d and the data %.40q", index, entry.Type, entry.Data)
		}
	}
	if term, err := f.GetUint64([]byte("CurrentTerm")); term != 7 || len(f.large.names) != 1 {
		f.t.Errorf("the term is %d (%v), and the large entries are %v", term, err, f.large.names)
	}
}

// fillToEncrypt writes small, large, empty and deleted entries.
func (f *fixture) fillToEncrypt() {
	f.state.format, f.state.applied = 2, 20
	f.appendPayloads(1, 30, 3)
	f.appendPayloads(31, 31, largeEntry/10)
	f.appendPayloads(32, 32, 0)
	f.must(f.SetUint64([]byte("CurrentTerm"), 7))
	f.must(f.snapshotAt(20, 1))
	f.must(f.CutBefore(20))
}

func TestEncryptedStoreHidesItsEntriesAndNeedsItsKey(t *testing.T) {
	t.Parallel()
	f, key := open(t), encryption.NewDirectoryKey()
	f.sealer = key.NewSealer()
	f.fillToEncrypt()
	f.must(f.Rewrite(t.Context()))
	f.must(f.Close())
	for message, wrong := range map[string]*encryption.DirectoryKey{"it is encrypted": nil, "another data directory": encryption.NewDirectoryKey()} {
		if _, err := Open(f.path, f.state, wrong); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %s", err, message)
		}
	}
	f.expectEncrypted(key)
}

func TestEncryptFinishesAfterACrash(t *testing.T) {
	t.Parallel()
	key := encryption.NewDirectoryKey()
	writeCopy := func(f *fixture) {
		s := &Store{sealer: key.NewSealer(), large: newLargeFiles(f.large.fs, f.path)}
		f.must(s.writeEncryptedCopy(f.path))
	}
	for name, beforeCrash := range map[string]func(*fixture){
		"at the start": func(*fixture) {},
		"while copying": func(f *fixture) {
			writeCopy(f)
			f.must(os.Truncate(f.path+copySuffix, 5000))
			f.must(os.Truncate(filepath.Join(f.large.dir, largeName(&raft.Log{Index: 31, Term: 1, Type: sealed})), 5000))
		},
		"after the rename": func(f *fixture) {
			writeCopy(f)
			f.must(os.Rename(f.path+copySuffix, f.path))
		},
		"at the end": func(f *fixture) { f.must(Encrypt(f.path, key)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t)
			f.fillToEncrypt()
			f.must(f.Close())
			if _, err := Open(f.path, f.state, key); err == nil || !bytes.Contains(f.onDisk(), payload(20)) {
				t.Fatal("the store passes for encrypted already")
			}
			beforeCrash(f)
			f.must(Encrypt(f.path, key))
			f.expectEncrypted(key)
		})
	}
}
