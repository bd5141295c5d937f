//go:build linux

package fileblocks

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate makes an empty file take size bytes of the disk.
func Allocate(file *os.File, size int64) error {
	err := fallocate(file, 0, 0, size)
	if errors.Is(err, errors.ErrUnsupported) {
		return fill(file, size)
	}
	return err
}

// Release frees the blocks of part of a file, which reads as zeros from then on.
func Release(file *os.File, offset, size int64) error {
	return fallocate(file, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
}

func fallocate(file *os.File, mode uint32, offset, size int64) error {
	for {
		if err := unix.Fallocate(int(file.Fd()), mode, offset, size); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}
