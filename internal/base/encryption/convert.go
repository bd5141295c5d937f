package encryption

import (
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/durable"
)

// copySuffix is appended to a file's name to name its encrypted copy, until that is complete.
const copySuffix = ".encrypting"

// EncryptTree encrypts every file below dir that is not encrypted yet, and makes the result durable. Nothing else
// may use the files meanwhile. It needs room for a copy of one file at a time.
//
// A rename replaces each file with its complete and durable copy. So after a crash every file is whole, either
// encrypted or not, and another call finishes the work.
func (d *DirectoryKey) EncryptTree(files vfs.FS, dir string) error {
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Unfinished copies are removed first, since they take space and their names are needed again.
	for _, name := range names {
		if err == nil && strings.HasSuffix(name, copySuffix) {
			err = files.Remove(files.PathJoin(dir, name))
		}
	}
	for _, name := range names {
		if err == nil && !strings.HasSuffix(name, copySuffix) {
			err = d.encryptPath(files, files.PathJoin(dir, name))
		}
	}
	if err != nil {
		return err
	}
	return durable.SyncDir(files, dir)
}

func (d *DirectoryKey) encryptPath(files vfs.FS, path string) error {
	switch info, err := files.Stat(path); {
	case err != nil:
		return err
	case info.IsDir():
		return d.EncryptTree(files, path)
	case info.Size() == 0:
		return nil
	}
	from, err := files.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }() // The file was only read, so an error does not matter.
	magic := make([]byte, len(fileMagic))
	if _, err := from.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if string(magic) == fileMagic {
		return nil
	}
	to, err := d.FS(files).Create(path+copySuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if _, err = io.Copy(to, from); err == nil {
		err = to.Sync()
	}
	if err := errors.Join(err, to.Close()); err != nil {
		return errors.Join(err, files.Remove(path+copySuffix))
	}
	return files.Rename(path+copySuffix, path)
}
