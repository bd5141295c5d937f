//go:build !linux

package testcluster

import "syscall"

// ChildAttributes leaves a member in its parent's process group, so that an interrupt ends both.
func ChildAttributes() *syscall.SysProcAttr { return nil }
