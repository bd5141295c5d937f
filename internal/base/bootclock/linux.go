//go:build linux

package bootclock

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const clockID = unix.CLOCK_BOOTTIME

// bootID is empty if it is not known.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
