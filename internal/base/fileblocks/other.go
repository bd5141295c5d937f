//go:build !linux

package fileblocks

import (
	"errors"
	"os"
)

// Allocate makes an empty file take size bytes of the disk.
func Allocate(file *os.File, size int64) error { return fill(file, size) }

// Release is supported only on Linux.
func Release(*os.File, int64, int64) error { return errors.ErrUnsupported }
