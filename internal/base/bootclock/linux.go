//go:build linux

package bootclock

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const clockID = unix.CLOCK_BOOTTIME

// bootID returns an id that changes each time the machine starts, or "" if that is not known.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
