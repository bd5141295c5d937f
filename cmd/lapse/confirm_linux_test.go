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
