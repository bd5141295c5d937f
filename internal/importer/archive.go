package importer

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// An archive is what an action with --archive writes: a directory tree of gzipped files. Each line is the event of a
// removal, with the body that the record had. The record's old deadline is not restored, so it is imported like a row
// without a deadline.

// isArchived reports whether a row is the event of a removal, with a body.
func (m members) isArchived() bool {
	return m["revision"] != nil && m["collection"] != nil && m["cause"] != nil && m["existed"] != nil &&
		(m["key"] != nil || m["key_base64"] != nil) && (m["old"] != nil || m["old_base64"] != nil)
}

// readArchived reads a line of an archive, as an exported record that has only a key and a body.
func readArchived(line []byte) (*exported, bson.Raw, error) {
	var event struct {
		exportedName
		Cause     string         `json:"cause"`
		Old       jsontext.Value `json:"old"`
		OldBase64 []byte         `json:"old_base64"`
	}
	switch err := json.Unmarshal(line, &event); {
	case err != nil || event.key() == "" || event.Old == nil && event.OldBase64 == nil:
		return nil, nil, errors.New("it is not a line of an archive, which is an event with a key and an old body")
	case event.Cause != "expired" && event.Cause != "cascade" && event.Cause != "deleted":
		return nil, nil, fmt.Errorf("it is an event with the cause %.40q, and an archive has only removals", event.Cause)
	}
	e := &exported{exportedName: event.exportedName, Value: event.Old, ValueBase64: event.OldBase64, archived: true}
	doc, err := e.readValue()
	return e, doc, err
}

// ArchiveTree is a reader of the files of an archive, concatenated in order of name, which is also the order of their
// events. Concatenated gzip files are a valid gzip stream.
type ArchiveTree struct {
	// Size is the sum of the files' sizes.
	Size int64

	dir   fs.FS
	names []string
	file  fs.File
}

// OpenArchiveTree lists the files of an archive below a directory. It returns nil if there are none. The tree has no
// file open once it has been read to its end.
func OpenArchiveTree(dir fs.FS) (*ArchiveTree, error) {
	t := &ArchiveTree{dir: dir}
	var collection, other string
	err := fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(name, ".jsonl.gz") {
			return err
		}
		of, size, err := archivedCollection(dir, name)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case of == "":
			other = name
			return nil
		case collection != "" && of != collection:
			return fmt.Errorf("it has archives of both %.80q and %.80q; give the directory of one collection", collection, of)
		}
		collection, t.names, t.Size = of, append(t.names, name), t.Size+size
		return nil
	})
	switch {
	case err != nil || len(t.names) == 0:
		return nil, err
	case other != "":
		return nil, fmt.Errorf("it has an archive, and also %s, which is not part of one; move that away", other)
	}
	return t, nil
}

// archivedCollection returns the collection of a file's first event, or "" if the file is not part of an archive.
func archivedCollection(dir fs.FS, name string) (collection string, size int64, _ error) {
	file, err := dir.Open(name)
	if err != nil {
		return "", 0, err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	info, err := file.Stat()
	if err != nil {
		return "", 0, err
	}
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return "", 0, readFailure(err)
	}
	line, err := bufio.NewReader(io.LimitReader(unpacked, maxRowBytes)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return "", 0, readFailure(err)
	}
	if m := membersOf(line); m.isArchived() {
		_ = json.Unmarshal(m["collection"], &collection) // If the value is not a string, the file is not part of an archive.
	}
	return collection, info.Size(), nil
}

func (t *ArchiveTree) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if t.file == nil {
			if len(t.names) == 0 {
				return 0, io.EOF
			}
			if t.file, err = t.dir.Open(t.names[0]); err != nil {
				t.file = nil
				return 0, err
			}
			t.names = t.names[1:]
		}
		if n, err = t.file.Read(p); errors.Is(err, io.EOF) {
			err, t.file = t.file.Close(), nil
		}
	}
	return n, err
}
