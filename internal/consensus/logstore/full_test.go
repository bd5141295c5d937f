package logstore

import (
	"errors"
	"io/fs"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"
)

func TestOnlyAWriteThatFoundTheDiskFullIsRepeated(t *testing.T) {
	for failure, want := range map[error]int{
		&fs.PathError{Op: "write", Err: syscall.ENOSPC}: 3,
		&fs.PathError{Op: "write", Err: syscall.EIO}:    1,
		&fs.PathError{Op: "sync", Err: syscall.ENOSPC}:  1,
		syscall.ENOSPC: 1,
	} {
		attempts := 0
		b := &boltFile{awaitRoom: func() bool { return attempts < 3 }}
		err := b.retry(func() error {
			attempts++
			return failure
		})
		if !errors.Is(err, failure) || attempts != want {
			t.Errorf("after %v there were %d attempts, want %d, and the error is %v", failure, attempts, want, err)
		}
	}
}

func TestReleasingFreePagesKeepsTheLog(t *testing.T) {
	f := open(t)
	f.grow(1, 100, 1, 64<<10)
	f.state.applied = 100
	f.must(f.snapshotAt(100, 1))
	f.must(f.CutBefore(91))
	f.must(f.Close())
	var before, after syscall.Stat_t
	f.must(syscall.Stat(f.path, &before))
	if err := ReleaseFreePages(f.path); runtime.GOOS == "linux" {
		f.must(errors.Join(err, syscall.Stat(f.path, &after)))
		if after.Blocks > before.Blocks/4 {
			t.Errorf("the log took %d blocks, and now takes %d", before.Blocks, after.Blocks)
		}
	}
	f.reopen()
	f.expect(91, 100, 1)
	f.grow(101, 200, 2, 64<<10)
	f.reopen()
	f.expect(91, 200, 2)
}

func TestAWriteThatFindsTheDiskFullFirstReleasesThePagesOfDeletedEntries(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can release part of a file")
	}
	f := open(t)
	f.OnFullDisk(func() bool { return false })
	f.grow(1, 100, 1, 8<<10)
	f.state.applied = 100
	f.must(f.snapshotAt(100, 1))
	f.must(f.CutBefore(91))
	var blocks []int64
	err := f.bolt.retry(func() error {
		var stat syscall.Stat_t
		f.must(syscall.Stat(f.path, &stat))
		blocks = append(blocks, stat.Blocks)
		return &fs.PathError{Op: "write", Err: syscall.ENOSPC}
	})
	if !errors.Is(err, syscall.ENOSPC) || len(blocks) != 2 || blocks[1] > blocks[0]/2 {
		t.Errorf("at each attempt the log took %v blocks, and the error is %v", blocks, err)
	}
	f.expect(91, 100, 1)
	f.grow(101, 200, 2, 8<<10)
	f.reopen()
	f.expect(91, 200, 2)
}

func TestReleasingFreePagesKeepsTheListOfThemThatANewFileHas(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	db, err := bbolt.Open(path, 0o600, nil)
	if err == nil {
		err = errors.Join(db.Close(), ReleaseFreePages(path))
	}
	if err != nil {
		t.Fatal(err)
	}
	reopened, err := openBolt(path)
	if err == nil {
		err = reopened.Close()
	}
	if err != nil {
		t.Error(err)
	}
}
