//go:build powerloss

package powerloss

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func track(t *testing.T) (*File, *os.File) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	f, err := Track(file.Name())
	must(t, err)
	t.Cleanup(f.Close)
	return f, file
}

func overwrite(t *testing.T, file *os.File, content []byte) {
	_, err := file.WriteAt(content, 0)
	must(t, err)
}

func restored(t *testing.T, f *File) []byte {
	must(t, f.RestorePower())
	content, err := os.ReadFile(f.path)
	must(t, err)
	return content
}

func TestPowerFailureDropsWhatWasNotSynced(t *testing.T) {
	for name, sync := range map[string]func(int) error{"fsync": syscall.Fsync, "fdatasync": syscall.Fdatasync} {
		f, file := track(t)
		overwrite(t, file, []byte("synced"))
		must(t, sync(int(file.Fd())))
		overwrite(t, file, []byte("written but never synced"))
		f.CutPower(Survival{})
		if err := sync(int(file.Fd())); !errors.Is(err, syscall.EIO) {
			t.Errorf("%s without power gave %v", name, err)
		}
		if got := restored(t, f); string(got) != "synced" {
			t.Errorf("after %s the file holds %q", name, got)
		}
	}
}

func TestPowerFailureEndsAHeldSync(t *testing.T) {
	f, file := track(t)
	f.HoldSyncs()
	overwrite(t, file, []byte("held"))
	synced := make(chan error, 1)
	go func() { synced <- file.Sync() }()
	for f.HeldSyncs() == 0 && len(synced) == 0 {
		runtime.Gosched()
	}
	f.CutPower(Survival{})
	if err, got := <-synced, restored(t, f); !errors.Is(err, syscall.EIO) || len(got) > 0 {
		t.Fatalf("the sync gave %v, and the file holds %q", err, got)
	}
}

func TestPowerFailureKeepsWholeSectorsByItsSeed(t *testing.T) {
	const sectors = 64
	outcome := func(seed uint64) []byte {
		f, file := track(t)
		f.CutPowerAtSync(2, Survival{Share: 0.5, Seed: seed})
		overwrite(t, file, bytes.Repeat([]byte("o"), sectors*sectorBytes))
		must(t, file.Sync())
		overwrite(t, file, bytes.Repeat([]byte("n"), sectors*sectorBytes))
		if file.Sync() == nil {
			t.Fatal("the second sync has succeeded")
		}
		return restored(t, f)
	}
	got := outcome(1)
	old, kept := bytes.Count(got, bytes.Repeat([]byte("o"), sectorBytes)), bytes.Count(got, bytes.Repeat([]byte("n"), sectorBytes))
	if old == 0 || kept == 0 || old+kept != sectors {
		t.Fatalf("of %d sectors, %d are old and %d are new", sectors, old, kept)
	}
	if !bytes.Equal(got, outcome(1)) || bytes.Equal(got, outcome(2)) {
		t.Fatal("the seed does not decide which sectors survive")
	}
}
