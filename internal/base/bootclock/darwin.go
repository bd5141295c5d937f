//go:build darwin

package bootclock

import "golang.org/x/sys/unix"

// On macOS, CLOCK_MONOTONIC keeps counting while the machine sleeps.
const clockID = unix.CLOCK_MONOTONIC

// bootID returns an id that changes each time the machine starts, or "" if that is not known.
func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
