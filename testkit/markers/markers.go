// Package markers makes random strings for tests to plant in keys and bodies, and finds them again in a member's
// files. It is how the tests check erasure without trusting the code that erases.
package markers

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A marker is the prefix, and then random letters and digits.
const prefix, randomLen = "MARK-", 16

// New returns a marker that has not been returned before.
func New() string { return prefix + rand.Text()[:randomLen] }

// Found has, for each marker, the names of the files that hold it.
type Found map[string][]string

// In reports whether a marker is in a file whose name ends with suffix.
func (f Found) In(marker, suffix string) bool {
	for _, name := range f[marker] {
		if strings.HasSuffix(name, suffix) {
			return true
		}
	}
	return false
}

// Search finds the markers in every file under a directory. It searches the bytes of each file. It also decodes
// each of Pebble's tables, whose blocks are compressed and whose keys share prefixes, and searches every version of
// every key, and the tombstones.
//
// The member may be running. Its data moves from the log to a table, and from one table to another, so the tables are
// searched last, and are all opened before any is read. A marker that is on disk throughout is therefore found.
func Search(files vfs.FS, dir string) (Found, error) {
	found := Found{}
	isTable := func(path string) bool { return strings.HasSuffix(path, ".sst") }
	err := found.search(files, dir, func(path string) bool { return !isTable(path) })
	return found, errors.Join(err, found.search(files, dir, isTable))
}

// search searches the files that wanted selects, as they are at one moment.
func (f Found) search(files vfs.FS, dir string, wanted func(path string) bool) error {
	for {
		opened := map[string]vfs.File{}
		err := openAll(files, dir, wanted, opened)
		// A file that was deleted after it was listed may have been replaced by one that is not in the list.
		listAgain := errors.Is(err, errDeleted)
		for path, file := range opened {
			if err == nil {
				err = f.searchFile(path, file)
			}
			err = errors.Join(err, file.Close())
		}
		if !listAgain {
			return err
		}
	}
}

var errDeleted = errors.New("a file was deleted after it was listed")

// openAll opens the files under dir that wanted selects, and adds them to opened. A dir that does not exist has none.
func openAll(files vfs.FS, dir string, wanted func(path string) bool, opened map[string]vfs.File) error {
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range names {
		path := files.PathJoin(dir, name)
		info, err := files.Stat(path)
		if err == nil && info.IsDir() {
			err = openAll(files, path, wanted, opened)
		} else if err == nil && info.Size() > 0 && wanted(path) {
			var file vfs.File
			if file, err = files.Open(path); err == nil {
				opened[path] = file
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return errDeleted
		} else if err != nil {
			return err
		}
	}
	return err
}

// tableMagic ends a table that is complete.
const tableMagic = "\xf0\x9f\xaa\xb3\xf0\x9f\xaa\xb3"

func (f Found) searchFile(path string, file vfs.File) error {
	data, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	note := func(text []byte) { f.note(path, text) }
	if note(data); !bytes.HasSuffix(data, []byte(tableMagic)) {
		return nil
	}
	if err := decodeTable(data, note); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (f Found) note(path string, text []byte) {
	for {
		at := bytes.Index(text, []byte(prefix))
		if at < 0 || at+len(prefix)+randomLen > len(text) {
			return
		}
		marker := string(text[at:][:len(prefix)+randomLen])
		if paths := f[marker]; len(paths) == 0 || paths[len(paths)-1] != path {
			f[marker] = append(paths, path)
		}
		text = text[at+len(prefix):]
	}
}

// decodeTable passes to visit each key and value of a table, and the bounds of its ranges.
func decodeTable(data []byte, visit func([]byte)) (err error) {
	options := &pebble.Options{}
	options.EnsureDefaults()
	table, err := sstable.NewMemReader(data, options.MakeReaderOptions())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, table.Close()) }()
	points, err := table.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	if err != nil {
		return err
	}
	for pair := points.First(); pair != nil && err == nil; pair = points.Next() {
		var value []byte
		value, _, err = pair.Value(nil)
		visit(pair.K.UserKey)
		visit(value)
	}
	return errors.Join(err, points.Close(),
		visitRanges(table.NewRawRangeDelIter, visit), visitRanges(table.NewRawRangeKeyIter, visit))
}

// rangeIterator is the part of Pebble's iterator over ranges that is used here. Its own type is not exported.
type rangeIterator interface {
	First() (*sstable.Span, error)
	Next() (*sstable.Span, error)
	Close()
}

func visitRanges[I rangeIterator](open func(context.Context, sstable.FragmentIterTransforms, sstable.ReadEnv) (I, error), visit func([]byte)) error {
	ranges, err := open(context.Background(), sstable.NoFragmentTransforms, sstable.NoReadEnv)
	if err != nil || any(ranges) == nil {
		return err
	}
	defer ranges.Close()
	span, err := ranges.First()
	for ; span != nil; span, err = ranges.Next() {
		visit(span.Start)
		visit(span.End)
	}
	return err
}
