package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// terminal opens a pseudo-terminal on which typed has been typed.
func terminal(t *testing.T, typed string) *os.File {
	keyboard := must(os.OpenFile("/dev/ptmx", os.O_RDWR, 0))
	var locked, number uint32
	for request, argument := range map[uintptr]*uint32{syscall.TIOCSPTLCK: &locked, syscall.TIOCGPTN: &number} {
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, keyboard.Fd(), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
			t.Fatal(errno)
		}
	}
	tty := must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
	t.Cleanup(func() {
		must(0, keyboard.Close())
		must(0, tty.Close())
	})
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
	typing("n\n", "del", "c", "--where", `{"$and": [{}, {"n": 1}]}`).shows("deleted 1 record")
	typing("y\n", "collection", "drop", "none").fails(exitNo, "no collection")
}
