package testcluster

import "syscall"

// childAttributes has a member die with the program that started it, even if
// that is killed, and keeps a terminal's interrupt for that program alone.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
