package logstore

import (
	"errors"
	"io/fs"
	"runtime"
	"syscall"
	"testing"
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
