package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/model/pb"
)

// Fill makes a data directory that holds only a state, as a restore does. build writes the state at the path that
// it is given, and that is then moved into place by one rename. After an error the directory is as it was. After a
// crash it is refused until it is filled again. version is this release's version.
func Fill(path, version string, build func(statePath string) (format uint32, _ error)) (err error) {
	made := absent(filepath.Join(path, lockFile))
	// Check before locking, so that a directory that is not ours does not even get a lock file.
	if err := checkEmpty(path); err != nil && len(made) > 0 {
		return err
	}
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			for _, path := range made {
				_ = os.Remove(path) // It stays if something else has been put there.
			}
		}
		err = errors.Join(err, d.Close())
	}()
	if err := checkEmpty(path); err != nil {
		return err
	}
	staging := filepath.Join(path, stagingDir)
	var format uint32
	if err = emptyDir(staging); err == nil {
		format, err = build(staging)
	}
	if err == nil {
		err = os.Rename(staging, d.StatePath())
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(staging))
	}
	if err := durable.SyncDir(vfs.Default, path); err != nil || format == pb.FirstFormat {
		return err
	}
	// If a crash prevents this, an older release is still refused, once it has opened the state.
	return d.SaveMember(Member{Format: format, Version: version})
}

// emptyDir creates a directory or empties it. It does not remove and create it again, since its presence marks an
// unfinished restore.
func emptyDir(path string) error {
	err := durable.MakeDir(vfs.Default, path)
	entries, listErr := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(path, entry.Name())))
	}
	return errors.Join(err, listErr)
}

// absent returns a path and those of its parents that do not exist, innermost first.
func absent(path string) (paths []string) {
	for ; !exists(path) && path != filepath.Dir(path); path = filepath.Dir(path) {
		paths = append(paths, path)
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func checkEmpty(path string) error {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use the data directory: %w", err)
	}
	for _, entry := range entries {
		if !slices.Contains([]string{lockFile, stagingDir, "lost+found"}, entry.Name()) {
			return fmt.Errorf("the directory %s is not empty: it holds %s; move it away, or give another --data", path, entry.Name())
		}
	}
	return nil
}
