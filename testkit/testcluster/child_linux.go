package testcluster

import "syscall"

// ChildAttributes has a member die with the program that started it, even if
// that is killed, and keeps a terminal's interrupt for that program alone.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
