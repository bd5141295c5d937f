package target

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Directory stores files below root, which is the member's --archive-dir. It follows no symbolic link that leads out of
// root.
type Directory struct{ root, below string }

// OpenDirectory returns the directory dir, which must be root or lie below it. It creates nothing.
func OpenDirectory(root, dir string) (*Directory, error) {
	if root == "" {
		return nil, errors.New("this member may write no files; serve every member with --archive-dir DIR")
	}
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	below, err := filepath.Rel(root, dir)
	if err != nil || !filepath.IsLocal(below) {
		return nil, fmt.Errorf("%s is not within this member's --archive-dir, %s", dir, root)
	}
	return &Directory{root, below}, nil
}

// Close does nothing. It is there so that a Directory can stand in for a Bucket.
func (*Directory) Close() {}

// Put stores a file durably. It is written under a temporary name, and renamed once it is complete.
func (d *Directory) Put(_ context.Context, name string, data []byte) error {
	if err := os.MkdirAll(d.root, 0o750); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.root)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // Everything has been synced, or has failed.
	name = filepath.Join(d.below, name)
	if err := root.MkdirAll(filepath.Dir(name), 0o750); err != nil {
		return err
	}
	// A former leader may be writing the same file on a shared volume, so the temporary name is random.
	partial := filepath.Join(filepath.Dir(name), "."+rand.Text()+".partial")
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial) // The first error says what is wrong.
		return err
	}
	return syncParents(root, name)
}

// syncParents syncs every directory from a file's own up to the root, since any of them may be new.
func syncParents(root *os.Root, name string) error {
	for name != "." {
		name = filepath.Dir(name)
		dir, err := root.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}
