// Package durable changes directories so that the change outlasts a power loss.
package durable

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// MakeDir makes a directory and its parents, unless they exist.
func MakeDir(files vfs.FS, dir string) error {
	parent := files.PathDir(files.PathJoin(dir))
	if _, err := files.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := MakeDir(files, parent); err != nil {
			return err
		}
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// If this process may not read the parent, then an operator created the directory, and there is
	// nothing to sync.
	if err := SyncDir(files, parent); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// SyncDir makes the names in a directory durable.
func SyncDir(files vfs.FS, dir string) error {
	f, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
