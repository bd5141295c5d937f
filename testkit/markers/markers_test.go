package markers

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestSearchFindsWhatIsCompressedShadowedOrOnlyABound(t *testing.T) {
	files := vfs.NewMem()
	db, err := pebble.Open("db", &pebble.Options{FS: files, DisableWAL: true, FormatMajorVersion: pebble.FormatValueSeparation})
	must := func(errs ...error) {
		for _, err := range errs {
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	must(err)
	// Each shares so much with the one before that neither a key nor a compressed block holds it as it is.
	first := New()
	like := func(last string) []byte { return []byte(first[:len(first)-1] + last) }
	must(db.Set([]byte("a"), nil, pebble.NoSync), db.Set([]byte("z"), nil, pebble.NoSync), db.Set(append([]byte("k"), like("a")...), nil, pebble.NoSync))
	must(db.Set(append([]byte("k"), like("b")...), append(bytes.Repeat(like("c"), 50), like("d")...), pebble.NoSync))
	snapshot := db.NewSnapshot()
	must(db.Delete(append([]byte("k"), like("b")...), pebble.NoSync), db.DeleteRange(append([]byte("m"), like("e")...), []byte("n"), pebble.NoSync))
	must(db.RangeKeyDelete([]byte("o"), append([]byte("p"), like("f")...), pebble.NoSync), db.Flush(), snapshot.Close(), db.Close())

	found, err := Search(files, "db")
	must(err)
	for _, last := range strings.Split("abcdef", "") {
		if !found.In(string(like(last)), ".sst") {
			t.Errorf("marker %s was not found; there are %v", last, found)
		}
	}
	if found[New()] != nil {
		t.Error("found a marker that was never written")
	}
}

// afterList is a file system that calls a function once, after it has first listed a directory.
type afterList struct {
	vfs.FS
	call func()
}

func (a *afterList) List(dir string) ([]string, error) {
	names, err := a.FS.List(dir)
	call := a.call
	a.call = func() {}
	call()
	return names, err
}

func TestSearchFindsWhatACompactionMovesMeanwhile(t *testing.T) {
	dir, marker := t.TempDir(), New()
	input, output := filepath.Join(dir, "input"), filepath.Join(dir, "output")
	if err := os.WriteFile(input, []byte(marker), 0o600); err != nil {
		t.Fatal(err)
	}
	found, err := Search(&afterList{vfs.Default, func() {
		if err := os.Rename(input, output); err != nil {
			t.Fatal(err)
		}
	}}, dir)
	if err != nil || !found.In(marker, "output") {
		t.Errorf("found %v, with the error %v", found, err)
	}
}
