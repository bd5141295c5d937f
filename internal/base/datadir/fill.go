package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/model/pb"
)

// Filled describes the state that the build function of Fill has written.
type Filled struct {
	Format uint32
	// TestClock is the state's time if that comes from a test clock, and otherwise zero.
	TestClock time.Time
}

// Fill makes a data directory that holds only a state, as a restore does. build writes the state at the path that it
// is given, and that is then moved into place by one rename. After an error the directory is as it was. After a
// crash, no member can start from the directory until Fill has been run on it again. version is this release's
// version.
//
// Unless key is nil, the directory is encrypted. build must write through the file system that it is given.
func Fill(path, version string, key *encryption.Key, build func(files vfs.FS, statePath string) (Filled, error)) (err error) {
	created := missingPaths(filepath.Join(path, lockFile))
	// Check before locking, so that a directory that is not ours does not even get a lock file. If created is empty,
	// the lock file exists already, and only the second check, which is made under the lock, counts.
	if err := checkEmpty(path); err != nil && len(created) > 0 {
		return err
	}
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			for _, path := range created {
				_ = os.Remove(path) // Remove fails, and leaves the path, if something else has been put in that directory.
			}
		}
		err = errors.Join(err, d.Close())
	}()
	if err := checkEmpty(path); err != nil {
		return err
	}
	staging := filepath.Join(path, stagingDir)
	var m Member
	var directoryKey *encryption.DirectoryKey
	if key != nil {
		directoryKey = encryption.NewDirectoryKey()
		m = m.WithKey(directoryKey, key)
	}
	var filled Filled
	if err = errors.Join(emptyDir(staging), d.removeMember()); err == nil {
		filled, err = build(directoryKey.FS(vfs.Default), staging)
	}
	if m.Format = filled.Format; m.Format > pb.FirstFormat {
		m.Version = version
	}
	if !filled.TestClock.IsZero() {
		m = m.WithTestClock(filled.TestClock, version)
	}
	// member.json is saved before the state is in place, because an encrypted state cannot be read without it.
	if err == nil && (m.Format > pb.FirstFormat || m.Encrypted()) {
		err = d.SaveMember(m)
	}
	if err == nil {
		err = os.Rename(staging, d.StatePath())
	}
	if err != nil {
		return errors.Join(err, d.removeMember(), os.RemoveAll(staging))
	}
	return durable.SyncDir(vfs.Default, path)
}

// removeMember removes the member.json of an unfinished restore.
func (d *Dir) removeMember() error {
	path := filepath.Join(d.path, memberFile)
	return errors.Join(os.RemoveAll(path), os.RemoveAll(path+".new"))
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

// missingPaths returns those of path and its parent directories that do not exist, innermost first.
func missingPaths(path string) (paths []string) {
	for ; !exists(path) && path != filepath.Dir(path); path = filepath.Dir(path) {
		paths = append(paths, path)
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// checkEmpty refuses a directory that holds anything but a lock file, lost+found, and what an unfinished restore has
// left.
func checkEmpty(path string) error {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use the data directory: %w", err)
	}
	allowed := []string{lockFile, stagingDir, "lost+found"}
	if m, err := (&Dir{path: path}).readMember(); err == nil && m.ID == "" && exists(filepath.Join(path, stagingDir)) {
		allowed = append(allowed, memberFile, memberFile+".new") // An unfinished restore has left them.
	}
	for _, entry := range entries {
		if !slices.Contains(allowed, entry.Name()) {
			return fmt.Errorf("the directory %s is not empty: it holds %s; move it away, or give another --data", path, entry.Name())
		}
	}
	return nil
}
