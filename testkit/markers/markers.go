// Package markers makes random strings for tests to plant in keys and bodies, and finds them again in a member's
// files. It is how the tests check erasure without trusting the code that erases.
package markers

import (
	"bytes"
	"cmp"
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
// every key, and the tombstones. It passes over a file that is deleted meanwhile.
func Search(files vfs.FS, dir string) (Found, error) {
	found := Found{}
	return found, found.search(files, dir)
}

func (f Found) search(files vfs.FS, path string) error {
	info, err := files.Stat(path)
	if err == nil && info.IsDir() {
		var names []string
		names, err = files.List(path)
		for _, name := range names {
			err = cmp.Or(err, f.search(files, files.PathJoin(path, name)))
		}
	} else if err == nil && info.Size() > 0 {
		err = f.searchFile(files, path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// tableMagic ends a table that is complete.
const tableMagic = "\xf0\x9f\xaa\xb3\xf0\x9f\xaa\xb3"

func (f Found) searchFile(files vfs.FS, path string) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(file)
	if err = errors.Join(err, file.Close()); err != nil {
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
