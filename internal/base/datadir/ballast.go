package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/lapse/lapse/internal/base/fileblocks"
)

// The ballast is a file that holds nothing, and only takes space. Removing data needs room for the log, a flush and a
// compaction, and deleting the ballast frees that room when another program has filled the disk.
const ballastFile = "ballast"

func (d *Dir) ballastPath() string { return filepath.Join(d.path, ballastFile) }

// Ballast returns the space that the ballast takes; 0 if there is none.
func (d *Dir) Ballast() uint64 {
	info, err := os.Stat(d.ballastPath())
	if err != nil {
		return 0
	}
	return uint64(info.Size())
}

// MakeBallast creates a ballast of the given size, replacing any existing one. If it fails, no ballast is left.
func (d *Dir) MakeBallast(size uint64) error {
	file, err := os.OpenFile(d.ballastPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(fileblocks.Allocate(file, int64(size)), file.Close()); err != nil {
		d.ReleaseBallast()
	}
	return err
}

// ReleaseBallast deletes the ballast, and reports whether there was one.
func (d *Dir) ReleaseBallast() bool { return os.Remove(d.ballastPath()) == nil }

// LogBytes returns the disk space that the directory takes, apart from the state and the ballast. Nearly all of that
// is the log.
func (d *Dir) LogBytes() (sum uint64) {
	// A file that is deleted during the walk, or cannot be read, is not counted.
	_ = fs.WalkDir(os.DirFS(d.path), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == stateDir {
			return fs.SkipDir
		}
		if err == nil && name != ballastFile && entry.Type().IsRegular() {
			sum += allocated(entry)
		}
		return nil
	})
	return sum
}

// allocated returns the bytes that a file takes on the disk. It counts the file's blocks, which stat reports in units
// of 512 bytes, because the log's file can have holes.
func allocated(entry fs.DirEntry) uint64 {
	info, err := entry.Info()
	if err != nil {
		return 0
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return uint64(stat.Blocks) * 512
	}
	return uint64(info.Size())
}
