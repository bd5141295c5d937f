//go:build darwin

package bootclock

import "golang.org/x/sys/unix"

// On macOS, this clock goes on during sleep.
const clockID = unix.CLOCK_MONOTONIC

// bootID is empty if it is not known.
func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
