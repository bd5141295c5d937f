package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/lapse/lapse/internal/base/certs"
)

// pseudoTerminal returns the two ends of a terminal: that of its user, and that of a program.
func pseudoTerminal(t *testing.T) (keyboard, tty *os.File) {
	keyboard = must(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))
	var locked, number uint32
	for request, argument := range map[uintptr]*uint32{syscall.TIOCSPTLCK: &locked, syscall.TIOCGPTN: &number} {
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, keyboard.Fd(), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
			t.Fatal(errno)
		}
	}
	tty = must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
	t.Cleanup(func() {
		must(0, keyboard.Close())
		must(0, tty.Close())
	})
	return keyboard, tty
}

// terminal opens a pseudo-terminal on which typed has been typed.
func terminal(t *testing.T, typed string) *os.File {
	keyboard, tty := pseudoTerminal(t)
	must(keyboard.WriteString(typed))
	return tty
}

// interrupter interrupts a command when it asks its question.
type interrupter struct {
	said      strings.Builder
	interrupt func()
}

func (w *interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "[y/N]") {
		w.interrupt()
	}
	return w.said.Write(p)
}

func TestTerminalIsAskedBeforeRecordsExpire(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c k v").shows()
	n.Advance(time.Hour)
	args := []string{"policy", "set", "c", "--lifetime", "1h", "--addr", sh.address}
	const question, unchanged, endOfFile = "such as k.\nGo ahead? [y/N] ", "lapse: nothing was changed\n", "\x04"

	for _, typed := range []string{"\n", "n\n", "yes please\n"} {
		execute(t.Context(), t, terminal(t, typed), args...).fails(exitUsage, question+unchanged)
	}
	execute(t.Context(), t, terminal(t, endOfFile), args...).fails(exitUsage, question+"\n"+unchanged)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	stderr := &interrupter{interrupt: interrupt}
	status := run(ctx, args, terminal(t, ""), io.Discard, stderr)
	outcome{t, args, status, "", stderr.said.String()}.says(exitUsage, question+"\n"+unchanged)
	sh.run("get c k").shows("never expires")

	execute(t.Context(), t, terminal(t, " Y\n"), args...).says(exitDone, question).has("1h after creation")
	sh.run("get c k").fails(exitNo, "no such record")
}

func TestTerminalIsAskedBeforeAllRecordsAreRemoved(t *testing.T) {
	sh, _ := newShell(t)
	typing := func(typed string, args ...string) outcome {
		return execute(t.Context(), t, terminal(t, typed), append(args, "--addr", sh.address)...)
	}
	for _, args := range [][]string{
		{"collection", "drop", "c"}, {"del", "c", "--where", " { } "}, {"del", "c", "--where", `{"$and": [{"$comment": "all"}], "$or": [{"n": 1}, {}]}`},
		{"del", "c", "--where", `{"usr": null}`}, {"erase", "c", "--where", "{}"}, {"erase", "c", "--where", `{"user": {"$nin": []}}`},
		{"touch", "c", "--where", `{"usr": null}`, "--expires-at", "2020-01-01T00:00:00Z"},
	} {
		sh.run("put c k {}").shows()
		typing("n\n", args...).fails(exitUsage, "c, which has 1 record; their children would go too.\nGo ahead? [y/N] lapse: nothing was changed")
		sh.run("get c k").shows()
		for _, remove := range []func(){
			func() { typing("y\n", args...).says(exitDone, "Go ahead?") },
			func() { typing("n\n", append(args, "--yes")...).shows() },
			func() { sh.run("", args...).shows() },
		} {
			sh.run("put c k {}").shows()
			remove()
			sh.run("get c k").fails(exitNo, "")
		}
	}
	sh.run(`put c k {"n":1}`).shows()
	typing("n\n", "del", "c", "--where", "{}", "--dry-run").shows("would delete 1 record")
	typing("n\n", "erase", "c", "--where", "{}", "--dry-run").shows("would erase 1 record")
	typing("n\n", "erase", "c", "--where", `{"n": 2}`).shows("0 records")
	typing("n\n", "erase", "c", "--where", `{"$nope": 2}`).fails(exitUsage, "$nope")
	sh.run("put c opaque v").shows()
	typing("n\n", "del", "c", "--where", `{"n": 1}`).fails(exitUsage, "every document of c")
	sh.run(`put c other {"n":2}`).shows()
	typing("n\n", "del", "c", "--where", `{"$and": [{}, {"n": 1}]}`).shows("deleted 1 record")
	typing("y\n", "collection", "drop", "none").fails(exitNo, "no collection")
}

// declining runs a command at a terminal where the answer is no.
func (s shell) declining(line string) outcome {
	return execute(s.t.Context(), s.t, terminal(s.t, "n\n"), append(strings.Fields(line), "--addr", s.address)...)
}

func TestTerminalIsAskedOnlyIfATouchShortensLives(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put c k {} --ttl 1h").shows()
	sh.declining("touch c --where {} --ttl 1ms").fails(exitUsage, "this would expire, by 2030-01-01T00:00:00.001Z, every document of c")
	for _, flags := range []string{"--ttl 1ms --extend-only", "--ttl 1ms --dry-run", "--ttl 2h", "--renew", "--expires-at 2031-01-01T00:00:00Z", "--persist", "--ttl 1h --prefix k"} {
		sh.declining("touch c --where {} " + flags).shows("1 record")
	}
}

func TestTerminalIsAskedBeforeAMinimumRetentionIsRaised(t *testing.T) {
	sh, _ := newShell(t)
	sh.declining("collection set c --min-retention 1h").shows("1h")
	sh.declining("collection set c --min-retention 2h").shows("2h")
	sh.run("put c k v").shows()
	sh.declining("collection set c --min-retention 2555w").fails(exitUsage, "keep 1 record of c from being changed or removed until as late as 2078-12-20T00:00:00.000Z")
	for _, flags := range []string{"2h", "1h", "none"} {
		sh.declining("collection set c --min-retention " + flags).shows("retained until 2030-01-01T02:00:00.000Z")
	}
	sh.declining("collection set c --min-retention 3h --yes").shows("3h")
	sh.run("collection set c --min-retention 4h").shows("4h")
}

func TestTerminalIsAskedBeforeAMigrationDiscardsWrites(t *testing.T) {
	t.Parallel()
	s, keys, db := startSecured(t)
	authority, checkpoint := filepath.Join(keys.Dir, certs.AuthorityFile), filepath.Join(t.TempDir(), "progress.json")
	migrate := func(typed string, more ...string) outcome {
		return execute(t.Context(), t, terminal(t, typed), append([]string{
			"migrate", "rediss://" + keys.Root + "@" + s.RedisAddress + "/1?cacert=" + authority, "--into", "2",
			"--addr", s.Address, "--door", s.RedisAddress, "--checkpoint", checkpoint, "--token", keys.Root, "--ca", authority,
		}, more...)...)
	}
	must(db.Collection("redis.1").Put(t.Context(), "old", []byte("v")))
	migrate("n\n", "--recopy").says(exitDone, "comparing")
	for typed, flags := range map[string][]string{"y\n": {"--recopy"}, "n\n": {"--recopy", "--yes"}} {
		must(db.Collection("redis.2").Put(t.Context(), "new", []byte("v")))
		migrate("n\n").says(exitNo, "differ in redis.2")
		migrate("n\n", "--recopy", "--dry-run").says(exitDone, "would be dropped")
		migrate("n\n", "--recopy").says(exitUsage, "this would drop redis.2 (2 records) from the target").says(exitUsage, "nothing was changed")
		must(db.Collection("redis.2").Get(t.Context(), "new", new([]byte)))
		migrate(typed, flags...).says(exitDone, "dropping redis.2")
	}
}

func TestDropCountsTheRecordsThatCanBeRescued(t *testing.T) {
	sh, n := newShell(t)
	sh.run("put c k v --ttl 1s").shows()
	sh.run("policy pause c").says(exitDone, "")
	n.Advance(time.Second)
	sh.declining("collection drop c").fails(exitUsage, "c, which has 1 record;")
}

func TestTerminalIsToldOfANewConsumerAndAnAbsentCollection(t *testing.T) {
	sh, _ := newShell(t)
	sh.run("put orders k v").shows()
	told := func(collection string) string {
		screen, tty := pseudoTerminal(t)
		run(t.Context(), []string{"watch", collection, "--consumer", "n", "--no-follow", "--ack", "printed", "--addr", sh.address}, nil, io.Discard, tty)
		must(tty.WriteString("$"))
		return must(bufio.NewReader(screen).ReadString('$'))
	}
	if first, again, mistyped := told("orders"), told("orders"), told("ordrs"); !strings.Contains(first, "the consumer n is new") || again != "$" ||
		!strings.Contains(mistyped, "there is no collection ordrs") {
		t.Errorf("the terminal showed %q, %q and %q", first, again, mistyped)
	}
}
