//go:build !linux

package testcluster

import "syscall"

// childAttributes leaves a member in its parent's process group, so that an interrupt ends both.
func childAttributes() *syscall.SysProcAttr { return nil }
