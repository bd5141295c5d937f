//go:build powerloss

package powerloss

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// changeFiles makes every kind of change, synced and not, until the power fails at its last sync.
func changeFiles(t *testing.T, dir string, survival Survival) {
	must(t, os.Chdir(dir))
	write := func(name, text string) { must(t, os.WriteFile(name, []byte(text), 0o600)) }
	sync := func(name string) {
		file, err := os.Open(name)
		must(t, err)
		must(t, errors.Join(file.Sync(), file.Close()))
	}
	for _, name := range []string{"overwritten", "removed", "replaced", "gone"} {
		write(name, "old")
	}
	must(t, Schedule(dir, Failure{At: time.Now().Add(time.Hour), AtSync: 6, Survival: survival}))
	must(t, errors.Join(os.Remove("gone"), os.Mkdir("sub", 0o700)))
	write("whole", "new")
	write("only named", "new")
	write("sub/not named", "new")
	sync("whole")
	sync("sub/not named")
	sync(".")
	must(t, os.Remove("removed"))
	write("temporary", "new") // It may get the inode of the removed file.
	sync("temporary")
	must(t, os.Rename("temporary", "replaced"))
	sync("replaced")
	write("overwritten", "new")
	sync("overwritten")
	t.Fatal("the power has not failed")
}

func TestScheduledFailureKeepsOnlyWhatWasSynced(t *testing.T) {
	for name, tc := range map[string]struct {
		survival Survival
		want     map[string]string
	}{
		"none survives": {Survival{}, map[string]string{"overwritten": "old", "removed": "old", "replaced": "old", "whole": "new", "only named": ""}},
		"all survives": {Survival{Share: 1}, map[string]string{
			"overwritten": "new", "replaced": "new", "whole": "new", "only named": "new", "sub/not named": "new",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if dir := os.Getenv("LOSES_POWER"); dir != "" {
				changeFiles(t, dir, tc.survival)
			}
			dir := t.TempDir()
			if Restore(dir) == nil {
				t.Fatal("a directory was restored before any failure")
			}
			child := exec.Command(os.Args[0], "-test.run", t.Name())
			child.Env = append(os.Environ(), "LOSES_POWER="+dir)
			output, exit := child.CombinedOutput()
			if err := Restore(dir); err != nil {
				t.Fatalf("%v; the process ended with %v, and printed: %s", err, exit, output)
			}
			files, got := os.DirFS(dir), map[string]string{}
			must(t, fs.WalkDir(files, ".", func(path string, e fs.DirEntry, err error) error {
				if err == nil && !e.IsDir() {
					var text []byte
					text, err = os.ReadFile(filepath.Join(dir, path))
					got[path] = string(text)
				}
				return err
			}))
			if !maps.Equal(got, tc.want) {
				t.Errorf("the disk has kept %q, want %q", got, tc.want)
			}
		})
	}
}
