package powerloss

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/lapse/lapse/internal/base/fileblocks"
)

// fileID identifies a file or a directory, whatever its name is.
type fileID string

// entry is what a name in a directory refers to.
type entry struct {
	id    fileID
	isDir bool
}

// tree is what a disk holds of a directory and all that is below it. It promises only what POSIX does: the sync of a
// file does not make its name durable, and the sync of a directory does not make its files' content durable.
type tree struct {
	root fileID
	// dirs has the entries of each directory, and files the content of each file. A directory or a file that is not
	// in its map is empty.
	dirs  map[fileID]map[string]entry
	files map[fileID]*image
	// allocated has the files without holes. They take their whole length on the disk, even if they hold only zeros.
	allocated map[fileID]bool
}

// readTree returns what is below a directory now. The caller must have blocked the process's syncs, so that any
// change during the walk is an unsynced one, which a power failure could leave half done too.
func readTree(dir string) (*tree, error) {
	for {
		root, err := identify(dir)
		if err != nil {
			return nil, err
		}
		t := &tree{root: root, dirs: map[fileID]map[string]entry{}, files: map[fileID]*image{}, allocated: map[fileID]bool{}}
		err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { return cmp.Or(err, t.record(path)) })
		// A file that has been renamed or removed during the walk makes it start again.
		if !errors.Is(err, fs.ErrNotExist) {
			return t, err
		}
	}
}

// record stores a file's present content, or a directory's present names, in the tree as durable.
func (t *tree) record(path string) error {
	// The file is kept open, so that the calls below all see the same file.
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	path = descriptorPath(file)
	id, err := identify(path)
	info, statErr := file.Stat()
	if err := errors.Join(err, statErr); err != nil {
		return err
	}
	if info.IsDir() {
		t.dirs[id], err = list(path)
		return err
	}
	if t.files[id] == nil {
		t.files[id] = &image{}
	}
	const blockBytes = 512
	t.allocated[id] = info.Sys().(*syscall.Stat_t).Blocks*blockBytes >= info.Size()
	return t.files[id].read(path)
}

// list returns the names in a directory. It starts again if a name disappears meanwhile, as it does in a rename.
func list(dir string) (map[string]entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := map[string]entry{}
	for _, e := range found {
		id, err := identify(filepath.Join(dir, e.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			return list(dir)
		} else if err != nil {
			return nil, err
		}
		entries[e.Name()] = entry{id, e.IsDir()}
	}
	return entries, nil
}

// writeOut creates, at path, a copy of the directory with the given id, as a power failure would leave it. written
// is the tree that includes every unsynced write, and survives decides which of those writes to keep.
func (t *tree) writeOut(path string, id fileID, written *tree, survives func() bool) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	entries := t.dirs[id]
	if later, exists := written.dirs[id]; exists && survives() {
		entries = later
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		write := t.writeOutFile
		if entries[name].isDir {
			write = t.writeOut
		}
		if err := write(filepath.Join(path, name), entries[name].id, written, survives); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) writeOutFile(path string, id fileID, written *tree, survives func() bool) error {
	content := cmp.Or(t.files[id], &image{})
	if later := written.files[id]; later != nil {
		content.takeSome(later, survives)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if t.allocated[id] && content.size > 0 {
		err = fileblocks.Allocate(file, content.size)
	}
	return errors.Join(err, content.write(file), file.Close())
}
