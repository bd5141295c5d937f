package logstore

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
)

func (f *fixture) largeFiles() []string {
	names, _ := filepath.Glob(filepath.Join(f.path+largeSuffix, "*"))
	return names
}

func TestLargeEntriesHaveFilesOfTheirOwnOnlyFromFormat2(t *testing.T) {
	f := open(t)
	f.state.format = 1
	f.grow(1, 1, 1, largeEntry)
	if _, err := os.Stat(f.path + largeSuffix); err == nil {
		t.Fatal("format 1 has a directory that release 1.0.0 does not know")
	}
	f.state.format = 2
	data := bytes.Repeat([]byte("ada "), largeEntry/4)
	f.must(f.StoreLogs([]*raft.Log{{Index: 2, Term: 1, Data: data}, {Index: 3, Term: 1, Data: data[1:]}}))
	f.grow(4, 5, 1, largeEntry)
	f.expect(1, 5, 1)
	var entry raft.Log
	if f.must(f.GetLog(2, &entry)); !bytes.Equal(entry.Data, data) || entry.Type != raft.LogCommand || len(f.largeFiles()) != 3 {
		t.Fatalf("got %d bytes of type %v, and the files %q", len(entry.Data), entry.Type, f.largeFiles())
	}
	if size := f.Between(3, 5); size != 2*(largeEntry+entryOverhead) {
		t.Errorf("two entries count for %d bytes", size)
	}

	f.must(f.DeleteRange(5, 5))
	f.grow(5, 5, 2, largeEntry)
	f.state.applied = 4
	f.must(f.snapshotAt(4, 1))
	f.must(f.CutBefore(4))
	if files := f.largeFiles(); len(files) != 2 || !strings.HasSuffix(files[1], "5-2") {
		t.Errorf("after a new tail and a cut there are %q", files)
	}
	f.expect(4, 5, 2)
}

func TestFileThatNoEntryNamesIsRemovedAtTheStart(t *testing.T) {
	f := open(t)
	f.state.format = 2
	f.grow(1, 1, 1, largeEntry)
	kept := f.largeFiles()
	f.must(os.WriteFile(filepath.Join(f.path+largeSuffix, largeName(&raft.Log{Index: 2, Term: 1})), []byte("half"), 0o600))
	if f.reopen(); !slices.Equal(f.largeFiles(), kept) {
		t.Errorf("there are %q", f.largeFiles())
	}
}

func TestDamagedFileOfAnEntryIsRefusedByName(t *testing.T) {
	for name, damage := range map[string]func(string) error{
		"missing":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, largeEntry-1) },
		"changed":   func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte{1}, largeEntry), 0o600) },
	} {
		f := open(t)
		f.state.format = 2
		f.grow(1, 1, 1, largeEntry)
		f.must(f.Close())
		file := f.largeFiles()[0]
		f.must(damage(file))
		if _, err := Open(f.path, f.state, nil); err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStoredLargeEntryOutlastsAPowerFailure(t *testing.T) {
	files, path, state := vfs.NewCrashableMem(), filepath.Join(t.TempDir(), "raft.db"), &fakeState{format: 2}
	data := bytes.Repeat([]byte{7}, largeEntry)
	s, err := openOn(files, path, state, nil)
	if err == nil {
		err = errors.Join(s.StoreLog(&raft.Log{Index: 1, Term: 1, Data: data}), s.Close())
	}
	if err == nil {
		s, err = openOn(files.CrashClone(vfs.CrashCloneCfg{}), path, state, nil)
	}
	var entry raft.Log
	if err == nil {
		err = errors.Join(s.GetLog(1, &entry), s.Close())
	}
	if err != nil || !bytes.Equal(entry.Data, data) {
		t.Errorf("got %d bytes, %v", len(entry.Data), err)
	}
}

// openingFS calls a function before it opens a file.
type openingFS struct {
	vfs.FS
	before func()
}

func (o openingFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	o.before()
	return o.FS.Open(name, options...)
}

func TestEntryThatIsCutWhileItIsReadIsNotDamage(t *testing.T) {
	f := open(t)
	f.state.format = 2
	f.grow(1, 2, 1, largeEntry)
	f.reopen() // So that it is not in the cache.
	f.large.fs = openingFS{vfs.Default, sync.OnceFunc(func() { f.must(f.DeleteRange(1, 1)) })}
	if err := f.GetLog(1, &raft.Log{}); !errors.Is(err, raft.ErrLogNotFound) || f.Err() != nil {
		t.Errorf("got %v, and the store's failure is %v", err, f.Err())
	}
}
