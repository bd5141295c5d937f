package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAConsumerIsRefusedAPipeUnlessToldWhatToAcknowledge(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	reader, pipe, err := os.Pipe()
	must(0, err)
	var stderr strings.Builder
	args := []string{"watch", "c", "--consumer", "n", "--no-follow", "--addr", sh.address}
	status := run(t.Context(), args, nil, pipe, &stderr)
	must(0, pipe.Close())
	outcome{t, args, status, string(must(io.ReadAll(reader))), stderr.String()}.fails(exitUsage, "give --exec COMMAND")
	must(0, reader.Close())
	sh.run("consumer list --json").prints()

	for line, message := range map[string]string{
		"watch c --consumer n --ack read":                "--ack takes printed",
		"watch c --ack printed":                          "--ack needs --consumer",
		"watch c --consumer n --ack printed --exec true": "exclude each other",
		"watch c --consumer n --exec=":                   "cannot be empty",
	} {
		sh.run(line).fails(exitUsage, message)
	}
	sh.run("watch c --consumer n --exec", " ").fails(exitUsage, "--exec needs a command")
	sh.run("watch c --consumer n --no-follow --ack printed").shows("c/k")
}

func TestExecAcknowledgesOnlyWhatItsCommandHasHandled(t *testing.T) {
	sh, _ := newShell(t)
	sh.reading(numbered(6, `{"_id":%d}`)).run("import c -").shows("6 written")
	sh.run("put c", "$(echo run)`echo run`'\"", "v").shows()
	events := strings.SplitAfter(sh.run("watch c --from 0 --no-follow --json").stdout, "\n")

	const consume = "watch c --consumer n --no-follow --exec"
	failed := sh.run(consume, `read -r event; case $event in *'"revision":4,'*) exit 7;; esac; printf '%s\n' "$event"`).
		says(exitNo, "revision 4, which is not acknowledged: exit status 7")
	failed.require(failed.stdout == strings.Join(events[:3], ""), "three events")
	sh.run(consume, "cat").prints(strings.TrimSpace(strings.Join(events[3:], "")))
	sh.run(consume, "cat").prints()
	sh.run("watch c --from 6 --no-follow --exec", `echo "$# arguments"; env | grep -c 'echo run' || true`).prints("0 arguments", "0")
}

func TestAnInterruptKillsTheCommandAndAcknowledgesNothing(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reader, pipe, err := os.Pipe()
	must(0, err)
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, []string{"watch", "c", "--consumer", "n", "--addr", sh.address, "--exec", "(echo begun; sleep 30; echo survived) | cat"}, nil, pipe, pipe)
		must(0, pipe.Close())
	}()
	must(io.ReadFull(reader, make([]byte, len("begun\n"))))
	interrupt()
	// The pipe ends once every process of the command has.
	if rest, got := must(io.ReadAll(reader)), <-status; len(rest) > 0 || got != exitDone {
		t.Errorf("it exited %d, after %q", got, rest)
	}
	must(0, reader.Close())
	sh.run("watch c --consumer n --no-follow --exec cat").shows(`"key":"k"`)
}

func TestAConsumerAppendsWholeLinesToAFile(t *testing.T) {
	sh, _ := newShell(t)
	path := filepath.Join(t.TempDir(), "archive")
	consume := func() {
		file := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		defer func() { must(0, file.Close()) }()
		if status := run(t.Context(), []string{"watch", "c", "--consumer", "n", "--no-follow", "--json", "--addr", sh.address}, nil, file, file); status != exitDone {
			t.Errorf("it exited %d", status)
		}
	}
	var torn string
	if _, err := os.Stat("/proc/self/fd"); err == nil {
		must(0, os.WriteFile(path, []byte(`{"revis`), 0o600))
		torn = `{"revis` + "\n"
	}
	for i := range 2 {
		sh.run(fmt.Sprint("put c k", i, " v")).shows()
		consume()
	}
	if got, want := string(must(os.ReadFile(path))), torn+sh.run("watch c --from 0 --no-follow --json").stdout; got != want {
		t.Errorf("the file holds %q, want %q", got, want)
	}
}

func TestAConsumerAcknowledgesNothingIntoARemovedFile(t *testing.T) {
	sh, _ := newShell(t)
	path := filepath.Join(t.TempDir(), "archive")
	file := must(os.Create(path))
	defer func() { must(0, file.Close()) }()
	consume := func(key string) outcome {
		sh.run("put c", key, "v").shows()
		var stderr strings.Builder
		args := []string{"watch", "c", "--consumer", "n", "--no-follow", "--addr", sh.address}
		status := run(t.Context(), args, nil, file, &stderr)
		return outcome{t, args, status, "", stderr.String()}
	}
	must(0, os.Rename(path, path+".1"))
	consume("renamed").shows()
	must(0, os.Remove(path+".1"))
	consume("removed").fails(exitUsage, "not acknowledged: the file has been removed")
	again := sh.run("watch c --consumer n --no-follow --ack printed").has("c/removed")
	again.require(!strings.Contains(again.stdout, "c/renamed"), "only the event that was lost")
}

func TestTheCommandHasItsOwnSessionAndEndsWithTheWatch(t *testing.T) {
	if address := os.Getenv("WATCH_TEST_ADDRESS"); address != "" {
		os.Exit(run(t.Context(), []string{"watch", "c", "--from", "0", "--addr", address, "--exec", "(echo $$; sleep 20; echo survived) | cat"}, nil, os.Stdout, os.Stdout))
	}
	sh, _ := newShell(t)
	sh.run("put c k v").shows()
	endings := map[syscall.Signal]string{syscall.SIGHUP: "exit status 0", syscall.SIGKILL: "signal: killed"}
	if signal.Ignored(syscall.SIGHUP) {
		delete(endings, syscall.SIGHUP) // The watch would inherit that, and go on.
	}
	for sent, want := range endings {
		watch := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
		watch.Env = append(os.Environ(), "WATCH_TEST_ADDRESS="+sh.address)
		output := bufio.NewReader(must(watch.StdoutPipe()))
		must(0, watch.Start())
		// The leader of a new session has no controlling terminal, so it cannot be stopped for reading one.
		pid := must(strconv.Atoi(strings.TrimSpace(must(output.ReadString('\n')))))
		if session := must(unix.Getsid(pid)); session != pid {
			t.Errorf("the command %d is in the session %d", pid, session)
		}
		must(0, watch.Process.Signal(sent))
		// The pipe ends once every process of the command has.
		if rest, err := must(io.ReadAll(output)), watch.Wait(); len(rest) > 0 || watch.ProcessState.String() != want {
			t.Errorf("on %v the watch ended with %v, after %q", sent, err, rest)
		}
	}
}
