package main

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client/lapsetest"
	"github.com/lapse/lapse/internal/server"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func listing(dir string) string {
	var names []string
	for _, entry := range must(os.ReadDir(dir)) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func offlineCommand(t *testing.T, args ...string) outcome {
	return execute(t.Context(), t, strings.NewReader(""), args...)
}

func TestBackupIsPrivateAndOverwritesOnlyWhenTold(t *testing.T) {
	sh, _ := newShell(t)
	dir := t.TempDir()
	file := filepath.Join(dir, "b")
	sh.run("put c k v").shows()
	sh.run("backup", file).shows("wrote "+file, "at revision 1, as of 2030-01-01T00:00:00.000Z")
	first := must(os.ReadFile(file))
	sh.run("put c k w").shows()
	sh.run("backup", file).fails(exitUsage, "replace it with --overwrite")
	if !slices.Equal(first, must(os.ReadFile(file))) {
		t.Fatal("the refused backup has changed the file")
	}
	sh.run("backup --overwrite --json", file).shows(`"time":"2030-01-01T00:00:00.000Z","revision":2,"bytes":`)
	sh.run("backup --overwrite", dir).fails(exitUsage, "is not a plain file")
	sh.run("backup", filepath.Join(dir, "none", "b")).fails(exitUsage, "no such file or directory")
	sh.run("backup - --json").fails(exitUsage, "--json cannot share")
	sh.run("backup -").says(exitDone, "at revision 2").has("lapse backup\n")
	if mode := must(os.Stat(file)).Mode(); mode != 0o600 || listing(dir) != "b" {
		t.Fatalf("the file has mode %v, and the directory holds %s", mode, listing(dir))
	}
}

func (c troubled) Backup(_ *lapsev1.BackupRequest, stream lapsev1.LapseService_BackupServer) error {
	for _, piece := range c.backup {
		must(0, stream.Send(piece))
	}
	return nil
}

func TestBackupThatIsNotWholeLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	data := []byte("lapse backup\n\x01")
	head, sum := &lapsev1.BackupResponse{Data: data}, sha256.Sum256(data)
	for _, test := range []struct {
		pieces  []*lapsev1.BackupResponse
		status  int
		message string
	}{
		{[]*lapsev1.BackupResponse{head}, exitUnreachable, "cut short or damaged on its way"},
		{[]*lapsev1.BackupResponse{head, head, {Data: sum[:], Last: true}}, exitUnreachable, "cut short or damaged on its way"},
		{[]*lapsev1.BackupResponse{head, {Data: sum[:], Last: true}}, exitUsage, "cannot be read back"},
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, "b")
		must(0, os.WriteFile(file, []byte("old"), 0o600))
		troubled{backup: test.pieces}.shell(t).run("backup --overwrite", file).fails(test.status, test.message)
		if listing(dir) != "b" || string(must(os.ReadFile(file))) != "old" {
			t.Fatalf("the directory holds %s", listing(dir))
		}
	}
}

func TestRestoreRefusesAndLeavesNothing(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	whole, dir := sh.run("backup -").stdout, t.TempDir()
	replace := func(at int, b byte) string { return whole[:at] + string([]byte{b}) + whole[at+1:] }
	for file, message := range map[string]string{
		whole[:len(whole)-1]: "it is cut short",
		"":                   "it is cut short",
		replace(len(whole)-60, ^whole[len(whole)-60]): "it is damaged",
		replace(len("lapse backup\n"), 2):             "it has format 2, and this release reads up to format 1",
		`{"key": "a"}`:                                "it is not a Lapse backup",
	} {
		for _, data := range []string{dir, filepath.Join(dir, "a", "b")} {
			execute(t.Context(), t, strings.NewReader(file), "restore", "-", "--data", data).fails(exitUsage, message)
			if listing(dir) != "" {
				t.Fatalf("after %q, the directory holds %s", message, listing(dir))
			}
		}
	}
	offlineCommand(t, "restore", "-").fails(exitUsage, "name the data directory with --data")
	offlineCommand(t, "restore", filepath.Join(dir, "none"), "--data", dir).fails(exitUsage, "no such file")
	offlineCommand(t, "recover", "--yes", "--data", dir).fails(exitUsage, "is not a member's data directory")
	offlineCommand(t, "recover", "--yes", "--dry-run", "--data", dir).fails(exitUsage, "exclude each other")
	must(0, os.WriteFile(filepath.Join(dir, "notes"), nil, 0o600))
	execute(t.Context(), t, strings.NewReader(whole), "restore", "-", "--data", dir).fails(exitUsage, "is not empty: it holds notes")
	if listing(dir) != "notes" {
		t.Fatalf("the directory holds %s", listing(dir))
	}
}

func TestOldBackupIsRestoredWholeOnlyWhenPaused(t *testing.T) {
	t.Parallel()
	old := shell{t: t, address: lapsetest.New(t, lapsetest.StartingAt(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC))).Address()}
	for _, line := range []string{"put sessions ada 1 --ttl 1h", "put carts ada 2 --parent sessions/ada", "put sessions bob 3"} {
		old.run(line).shows()
	}
	file := filepath.Join(t.TempDir(), "b")
	old.run("backup", file).shows()
	serve := func(sweep string, flags ...string) shell {
		dir := t.TempDir()
		offlineCommand(t, append([]string{"restore", file, "--data", dir}, flags...)...).
			shows("as of 2020-01-01T00:00:00.000Z", "records           3\n", "fallen due since  2 records\n", sweep)
		s := must(server.Start(server.Ephemeral(dir)))
		t.Cleanup(func() { must(0, s.Close()) })
		return shell{t: t, address: s.Address}
	}
	settle := func(sh shell, collection, cause string) {
		for !strings.Contains(sh.run("watch --from 0 --no-follow --json", collection).stdout, `"cause":"`+cause) && !t.Failed() {
			sh.run("status").shows()
		}
	}

	paused := serve("paused in every collection", "--paused")
	// The expiry of a later record shows that the sweeper has had its turn.
	paused.run("put later k v --ttl 50ms").shows()
	settle(paused, "later", "expired")
	paused.run("get sessions ada").fails(exitNo, "")
	paused.run("scan carts --include-expired --json").shows(`"key":"ada"`)
	paused.run("rescue sessions --ttl 1h").shows()
	paused.run("get carts ada --json").shows(`"value":"2"`)

	running := serve("removes them at the start")
	settle(running, "carts", "cascade")
	running.run("scan sessions --include-expired --count").prints("1")
}
