package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"filippo.io/age/armor"
)

// serving runs lapse serve on a directory for the length of use.
func serving(t *testing.T, dir string, flags []string, use func(shell)) {
	t.Helper()
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	log, stderr := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, serveArgs(dir, append(flags, "--log-format=json", "--election-timeout=50ms")...), nil, io.Discard, stderr)
		must(0, stderr.Close())
	}()
	var entry struct{ Msg, GRPC string }
	for entries := json.NewDecoder(log); entry.Msg != "listening"; {
		if entries.Decode(&entry) != nil {
			t.Fatalf("serve %v did not start: %s", flags, must(io.ReadAll(entries.Buffered())))
		}
	}
	go func() { must(io.Copy(io.Discard, log)) }()
	use(shell{t: t, address: entry.GRPC})
	if interrupt(); <-status != exitDone {
		t.Error("serve did not stop cleanly")
	}
}

func newDataKey(t *testing.T) (file string) {
	file = filepath.Join(t.TempDir(), "data.key")
	offlineCommand(t, "data-key", file).shows("made the data key")
	return file
}

// filesOf returns the contents of the files below a directory, by their relative paths. It leaves out the ballast.
func filesOf(dir string) map[string]string {
	files := map[string]string{}
	must(0, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != "ballast" {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	}))
	return files
}

// secrets is two records of random text, which compression leaves as it is. One is large enough for a file of its
// own in the log.
type secrets struct{ key, small, large string }

func newSecrets() secrets {
	var large strings.Builder
	for large.Len() < 300<<10 {
		large.WriteString(rand.Text())
	}
	return secrets{rand.Text(), rand.Text(), large.String()}
}

func (s secrets) put(sh shell) {
	sh.run("put c", s.key, s.small).shows()
	sh.reading(s.large).run("put c large -").shows()
}

func (s secrets) get(sh shell) {
	sh.run("get c --raw", s.key).shows(s.small)
	sh.run("get c --raw large").shows(s.large)
}

// foundIn returns the names of the files that show any of the records.
func (s secrets) foundIn(dir string) (names []string) {
	for name, content := range filesOf(dir) {
		if slices.ContainsFunc([]string{s.key, s.small, s.large[:26]}, func(marker string) bool { return strings.Contains(content, marker) }) {
			names = append(names, name)
		}
	}
	return names
}

func (s secrets) expectHidden(t *testing.T, dir string) {
	t.Helper()
	if names := s.foundIn(dir); names != nil {
		t.Errorf("records are in the clear in %v", names)
	}
}

func TestDataKeyIsTurnedOnAndChanged(t *testing.T) {
	t.Parallel()
	dir, first, second, s := t.TempDir(), newDataKey(t), newDataKey(t), newSecrets()
	serving(t, dir, nil, func(sh shell) {
		s.put(sh)
		sh.run("status --json").shows(`"encrypted":false`)
	})
	found := strings.Join(s.foundIn(dir), " ") + " "
	for _, place := range []string{"raft.db ", "raft.db.large/", ".sst "} {
		if !strings.Contains(found, place) {
			t.Fatalf("without a key the records are not in %s, but only in %s", place, found)
		}
	}

	// A directory in the place of the log's copy stops the first attempt between the state and the log.
	obstacle := filepath.Join(dir, "raft.db.new", "obstacle")
	must(0, os.MkdirAll(obstacle, 0o700))
	offlineCommand(t, serveArgs(dir, "--data-key", first)...).fails(exitUsage, "cannot finish encrypting")
	offlineCommand(t, serveArgs(dir)...).fails(exitUsage, "is encrypted")
	must(0, os.Remove(obstacle))

	later := newSecrets()
	serving(t, dir, []string{"--data-key", first}, func(sh shell) {
		s.get(sh)
		later.put(sh)
		sh.run("status --json").shows(`"encrypted":true`)
	})
	s.expectHidden(t, dir)
	later.expectHidden(t, dir)

	before, inside, malformed := filesOf(dir), filepath.Join(dir, "LOCK"), filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(malformed, []byte("hunter2\n"), 0o600))
	for message, flags := range map[string][]string{
		"give that key's file as --data-key": nil,
		"wrong key":                          {"--data-key", second},
		"and --previous-data-key":            {"--data-key", second, "--previous-data-key", newDataKey(t)},
		"needs --data-key":                   {"--previous-data-key", first},
		"holds no data key":                  {"--data-key", malformed},
		"no such file":                       {"--data-key", first + ".absent"},
		"--data-key is empty":                {"--data-key="},
		"not the key itself":                 {"--data-key", string(must(os.ReadFile(first)))},
		"is inside the data directory":       {"--data-key", inside},
	} {
		offlineCommand(t, serveArgs(dir, flags...)...).fails(exitUsage, message)
	}
	offlineCommand(t, "recover", "--data", dir, "--yes").fails(exitUsage, "is encrypted")
	offlineCommand(t, "recover", "--data", dir, "--yes", "--data-key", second).fails(exitUsage, "wrong key")
	if !maps.Equal(before, filesOf(dir)) {
		t.Fatal("a refusal has changed the directory")
	}

	for range 2 { // The flag may stay after the change.
		serving(t, dir, []string{"--data-key", second, "--previous-data-key", first}, later.get)
	}
	offlineCommand(t, serveArgs(dir, "--data-key", first)...).fails(exitUsage, "wrong key")
	offlineCommand(t, "recover", "--data", dir, "--yes", "--data-key", second).shows("new cluster")
	serving(t, dir, []string{"--data-key", second}, func(sh shell) {
		later.get(sh)
		sh.run("erase c --yes", later.key).shows()
	})
	later.expectHidden(t, dir)
}

func TestEncryptedDirectoryOfFormat1KeepsTheFirstReleaseOut(t *testing.T) {
	t.Parallel()
	dir, key := filepath.Join(t.TempDir(), "data"), newDataKey(t)
	offlineCommand(t, serveArgs(t.TempDir(), "--data-key", key, "--keep-format")...).fails(exitUsage, "finish the upgrade first")
	offlineCommand(t, "restore", "../../internal/offline/testdata/format1/backup.lapse", "--data", dir, "--data-key", key).shows("--data-key")
	var member struct{ Format int }
	if must(0, json.Unmarshal([]byte(filesOf(dir)["member.json"]), &member)); member.Format != 2 {
		t.Errorf("member.json states format %d", member.Format)
	}
	serving(t, dir, []string{"--data-key", key}, func(sh shell) { sh.run("get sessions ada").shows() })
}

func TestDataKeyCommandNeverReplacesAKey(t *testing.T) {
	t.Parallel()
	file := newDataKey(t)
	key := must(os.ReadFile(file))
	offlineCommand(t, "data-key", file, "--json").shows(`"made":false`)
	if mode := must(os.Stat(file)).Mode(); mode != 0o600 || !bytes.Equal(key, must(os.ReadFile(file))) {
		t.Errorf("the key has changed, or has mode %v", mode)
	}
}

func TestEncryptedBackupIsRestoredWithoutPlaintext(t *testing.T) {
	sh, _ := newShell(t)
	dir, key, s := t.TempDir(), newDataKey(t), newSecrets()
	save := func(name, content string) string {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	ada, bob, eve := must(age.GenerateHybridIdentity()), must(age.GenerateHybridIdentity()), must(age.GenerateHybridIdentity())
	bobFile := save("bob", "\ufeff# created: today\r\n"+bob.String()+" \r\n")
	s.put(sh)
	file, data := filepath.Join(dir, "b"), filepath.Join(dir, "data")
	for recipient, message := range map[string]string{"": "is empty", "age1nonsense": "not an age public key", ada.String(): "that is a secret key"} {
		sh.run("backup", file, "--encrypt-to="+recipient).fails(exitUsage, message)
	}
	sh.run("backup --json", file, "--encrypt-to", ada.Recipient().String(), "--encrypt-to", bob.Recipient().String()).shows(`"encrypted":true`)
	whole := string(must(os.ReadFile(file)))
	if plain := must(io.ReadAll(must(age.Decrypt(strings.NewReader(whole), ada)))); !bytes.HasPrefix(plain, []byte("lapse backup\n")) {
		t.Errorf("age decrypts it to %.20q", plain)
	}

	refused := func(message string, args ...string) {
		t.Helper()
		offlineCommand(t, append([]string{"restore", "--data", data, "--data-key", key}, args...)...).fails(exitUsage, message)
		if _, err := os.Stat(data); err == nil {
			t.Fatalf("the refusal has left %s", listing(data))
		}
	}
	refused("give --identity", file)
	refused("not to any key in --identity", file, "--identity", save("eve", eve.String()))
	refused("not an identity file", file, "--identity", key)
	refused("not the key itself", file, "--identity", bob.String())
	for _, size := range []int{5, 100, len(whole) / 2, len(whole) - 1} {
		refused("cut short", save("cut", whole[:size]), "--identity", bobFile)
	}
	refused("damaged", save("longer", whole+"x"), "--identity", bobFile)

	// A restore that was killed just before its last step has left member.json, and is run again.
	offlineCommand(t, "restore", file, "--data", data, "--identity", bobFile, "--data-key", newDataKey(t)).shows()
	must(0, os.Rename(filepath.Join(data, "state"), filepath.Join(data, "restoring")))
	offlineCommand(t, "restore", file, "--data", data, "--identity", bobFile, "--data-key", key).shows()
	s.expectHidden(t, data)
	offlineCommand(t, serveArgs(data)...).fails(exitUsage, "is encrypted")
	serving(t, data, []string{"--data-key", key}, s.get)

	// This one goes through pipes, has a classic key, and is armored on its way.
	const classic = "AGE-SECRET-KEY-1GFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPQ4EGAEX"
	piped := sh.run("backup - --encrypt-to", must(age.ParseX25519Identity(classic)).Recipient().String()).says(exitDone, "encrypted")
	var armored bytes.Buffer
	w := armor.NewWriter(&armored)
	must(io.WriteString(w, piped.stdout))
	must(0, w.Close())
	execute(t.Context(), t, &armored, "restore", "-", "--data", data+"2", "--identity", save("classic", classic)).shows()
	if s.foundIn(data+"2") == nil {
		t.Error("without --data-key the records are in no file, so the search proves nothing")
	}
}
