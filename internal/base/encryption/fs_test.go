package encryption

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/lapse/lapse/internal/base/durable"
)

func writeFile(t testing.TB, files vfs.FS, name string, data []byte) {
	file := must(files.Create(name, vfs.WriteCategoryUnspecified))
	must(file.Write(bytes.Clone(data)))
	check(t, errors.Join(file.Sync(), file.Close()))
}

func readFile(t testing.TB, files vfs.FS, name string) []byte {
	file := must(files.Open(name))
	defer func() { check(t, file.Close()) }()
	return must(io.ReadAll(file))
}

// fullFS makes files whose writes often stop short, as on a full disk.
type fullFS struct {
	vfs.FS
	random *rand.Rand
}

func (fs fullFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	return fullFile{file, fs.random}, err
}

type fullFile struct {
	vfs.File
	random *rand.Rand
}

func (f fullFile) Write(data []byte) (int, error) {
	if f.random.IntN(2) == 0 {
		return f.File.Write(data)
	}
	return must(f.File.Write(data[:f.random.IntN(len(data))])), syscall.ENOSPC
}

func TestEncryptedFileBehavesLikeAPlainOne(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		r, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		size := func() int { return r.IntN([]int{2, 40, 5000, 2 * writeChunk}[r.IntN(4)]) }
		files := NewDirectoryKey().FS(fullFS{vfs.Default, r})
		file, content := must(files.Create(dir+"/a", vfs.WriteCategoryUnspecified)), []byte{}
		for range r.IntN(8) {
			data := random(size())
			content = append(content, data...)
			for len(data) > 0 {
				n, err := file.Write(data)
				if data = data[n:]; (err == nil) != (len(data) == 0) {
					t.Fatalf("seed %d: a write left %d bytes, with the error %v", seed, len(data), err)
				}
			}
		}
		check(t, errors.Join(file.Close(), files.Link(dir+"/a", dir+"/b"), files.Rename(dir+"/b", dir+"/c")))
		check(t, os.WriteFile(dir+"/plain", content, 0o600))
		file, plain := must(files.Open(dir+"/c")), must(vfs.Default.Open(dir+"/plain"))
		if want := int64(len(content)); must(file.Stat()).Size() != want || must(files.Stat(dir+"/c")).Size() != want {
			t.Errorf("seed %d: the size is not %d", seed, want)
		}
		compare := func(size int, read func(vfs.File, []byte) (int, error)) {
			got, want := make([]byte, size+1), make([]byte, size+1)
			n, err := read(file, got)
			if wantN, wantErr := read(plain, want); !bytes.Equal(got[:n], want[:wantN]) || !errors.Is(err, wantErr) {
				t.Errorf("seed %d: a read gave %d bytes and %v, and differs from the plain one's %d and %v", seed, n, err, wantN, wantErr)
			}
		}
		var readers sync.WaitGroup
		for range 12 {
			length, offset := size(), r.Int64N(int64(len(content))+20)
			readers.Go(func() { compare(length, func(f vfs.File, into []byte) (int, error) { return f.ReadAt(into, offset) }) })
			compare(size(), vfs.File.Read)
		}
		readers.Wait()
		check(t, errors.Join(file.Close(), plain.Close()))
	}
}

func TestNoKeystreamIsUsedTwice(t *testing.T) {
	disk, seen := vfs.NewMem(), map[string]bool{}
	files := NewDirectoryKey().FS(disk)
	for range 2 {
		writeFile(t, files, "a", make([]byte, writeChunk+4096))
		for block := range slices.Chunk(readFile(t, disk, "a")[headerSize:], 16) {
			if seen[string(block)] {
				t.Fatalf("the block %x is repeated", block)
			}
			seen[string(block)] = true
		}
	}
	_, openErr := files.OpenReadWrite("a", vfs.WriteCategoryUnspecified)
	_, writeErr := must(files.Create("b", vfs.WriteCategoryUnspecified)).WriteAt([]byte("x"), 0)
	if !errors.Is(openErr, errAppendOnly) || !errors.Is(writeErr, errAppendOnly) {
		t.Errorf("writing in place gave %v and %v", openErr, writeErr)
	}
}

func TestEmptyTornAndForeignFiles(t *testing.T) {
	disk := vfs.NewMem()
	files := NewDirectoryKey().FS(disk)
	writeFile(t, files, "marker", nil)
	writeFile(t, disk, "torn", []byte(fileMagic+"abc"))
	if len(readFile(t, disk, "marker"))+len(readFile(t, files, "marker"))+len(readFile(t, files, "torn")) != 0 || must(files.Stat("torn")).Size() != 0 {
		t.Error("a file without content is not empty")
	}
	writeFile(t, disk, "plain", make([]byte, 100))
	writeFile(t, NewDirectoryKey().FS(disk), "foreign", make([]byte, 100))
	for _, name := range []string{"plain", "foreign"} {
		if _, err := files.Open(name); !pebble.IsCorruptionError(err) {
			t.Errorf("opening %s gave %v", name, err)
		}
	}
}

func TestEncryptTreeSurvivesAPowerLossAtEveryStep(t *testing.T) {
	t.Parallel()
	marker := []byte("a record;")
	contents := map[string][]byte{"/s/marker": {}, "/s/p/short": marker[:3], "/s/p/1.sst": bytes.Repeat(marker, 8000), "/s/p/MANIFEST": marker}
	key, disk := NewDirectoryKey(), vfs.NewCrashableMem()
	check(t, durable.MakeDir(disk, "/s/p"))
	for name, data := range contents {
		writeFile(t, disk, name, data)
	}
	check(t, errors.Join(durable.SyncDir(disk, "/s"), durable.SyncDir(disk, "/s/p")))

	var crashes []vfs.FS
	r := rand.New(rand.NewPCG(1, 1))
	check(t, key.EncryptTree(errorfs.Wrap(disk, errorfs.InjectorFunc(func(errorfs.Op) error {
		for _, percent := range []int{0, 50, 100} {
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: r}))
		}
		return nil
	})), "/s"))
	for _, crashed := range crashes {
		check(t, key.EncryptTree(crashed, "/s"))
	}
	// A call that has returned needs no other after a power loss.
	for i, files := range append(crashes, disk.CrashClone(vfs.CrashCloneCfg{})) {
		for name, data := range contents {
			if !bytes.Equal(readFile(t, key.FS(files), name), data) || bytes.Contains(readFile(t, files, name), marker) {
				t.Fatalf("after crash %d, %s has changed or is in the clear", i, name)
			}
		}
		if names := must(files.List("/s/p")); len(names) != 3 {
			t.Fatalf("crash %d has left %v", i, names)
		}
	}
}

// A power loss can leave zeros in a file, and those decrypt to noise. Pebble must recover from that too.
func TestPebbleSurvivesAPowerLossAtEveryStep(t *testing.T) {
	t.Parallel()
	key, disk, r := NewDirectoryKey(), vfs.NewCrashableMem(), rand.New(rand.NewPCG(2, 2))
	open := func(files vfs.FS) *pebble.DB {
		return must(pebble.Open("/db", &pebble.Options{FS: key.FS(files), DisableWAL: true, MaxManifestFileSize: 1, Logger: quiet{pebble.DefaultLogger}}))
	}
	var mu sync.Mutex
	var flushed byte
	crashes := map[vfs.FS]byte{}
	db := open(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if flushed > 0 && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			// Only the contents of files are torn. With or without encryption, Pebble needs the name of a new
			// MANIFEST to reach the disk no later than the name of its marker.
			if err := durable.SyncDir(disk, "/db"); err != nil {
				return err
			}
			crashes[disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: r})] = flushed
		}
		return nil
	})))
	for i := range byte(4) {
		// A long key makes the MANIFEST's record of the table span several blocks.
		check(t, errors.Join(db.Set(bytes.Repeat([]byte{i}, 6000), random(9000), pebble.NoSync), db.Flush()))
		mu.Lock()
		flushed++
		mu.Unlock()
	}
	check(t, db.Close())
	for crashed, flushed := range crashes {
		db := open(crashed)
		for i := range flushed {
			_, closer, err := db.Get(bytes.Repeat([]byte{i}, 6000))
			check(t, err)
			check(t, closer.Close())
		}
		check(t, db.Close())
	}
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}
