package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// The test runs itself again as the process that is killed.
func TestAKilledWriterLeavesNoPartialFile(t *testing.T) {
	if path := os.Getenv("SAVE_TEST_PATH"); path != "" {
		stall := func(file *os.File) error {
			must(file.WriteString("half"))
			fmt.Println("writing")
			_, err := io.ReadAll(os.Stdin)
			return errors.Join(err, errors.New("it was not killed"))
		}
		if filepath.Base(path) == "hidden" {
			t.Fatal(stall(must(createHidden(path)).File))
		}
		t.Fatal(saveFile(path, false, stall))
	}
	t.Parallel()
	for _, name := range []string{"usual", "hidden"} {
		dir := t.TempDir()
		writer := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), "SAVE_TEST_PATH="+filepath.Join(dir, name))
		must(writer.StdinPipe())
		said := bufio.NewReader(must(writer.StdoutPipe()))
		must(0, writer.Start())
		if line := must(said.ReadString('\n')); line != "writing\n" || name == "hidden" && listing(dir) == "" {
			t.Errorf("the writer said %q, and its directory holds %q", line, listing(dir))
		}
		must(0, writer.Process.Kill())
		_ = writer.Wait() // It was killed.
		for giveUp := time.Now().Add(30 * time.Second); listing(dir) != ""; time.Sleep(time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatalf("the %s way has left %s", name, listing(dir))
			}
		}
	}
}

func TestAFileThatAppearsMeanwhileIsNotReplaced(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "b")
	err := saveFile(path, false, func(*os.File) error { return os.WriteFile(path, []byte("other"), 0o600) })
	if err == nil || string(must(os.ReadFile(path))) != "other" || listing(dir) != "b" {
		t.Errorf("got %v, and the directory holds %s", err, listing(dir))
	}
	hidden := must(createHidden(path))
	must(hidden.WriteString("new"))
	refused := hidden.publish(false)
	must(0, errors.Join(hidden.publish(true), hidden.Close()))
	if hidden.discard(); refused == nil || string(must(os.ReadFile(path))) != "new" || listing(dir) != "b" {
		t.Errorf("under a hidden name got %v, and the directory holds %s", refused, listing(dir))
	}
}

func TestAFailureEmptiesOnlyAnOutputThatWasEmpty(t *testing.T) {
	t.Parallel()
	for before, after := range map[string]string{"": "", "earlier\n": "earlier\nhalf"} {
		file := must(os.Create(filepath.Join(t.TempDir(), "out")))
		must(file.WriteString(before))
		err := saveToOutput(file, func() error {
			must(file.WriteString("half"))
			return errInterrupted
		})
		must(0, file.Close())
		if got := string(must(os.ReadFile(file.Name()))); got != after || !errors.Is(err, errInterrupted) {
			t.Errorf("a file that held %q holds %q, after %v", before, got, err)
		}
	}
}

func TestExportWritesAWholeFileOrNone(t *testing.T) {
	sh, _ := newShell(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "c.jsonl")
	sh.run("export c", path).fails(exitNo, "nothing was exported")
	sh.run("put c k v").shows()
	sh.run("export c", path).prints()
	sh.run("put c l v").shows()
	sh.run("export c", path).fails(exitUsage, "replace it with --overwrite")
	sh.run("export c --overwrite", path).prints()
	if got := string(must(os.ReadFile(path))); got != sh.run("export c -").has(`"key":"l"`).stdout || listing(dir) != "c.jsonl" || must(os.Stat(path)).Mode() != 0o600 {
		t.Errorf("the file holds %q, and the directory %s", got, listing(dir))
	}
}
