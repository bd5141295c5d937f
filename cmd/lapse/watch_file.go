package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// regularFile returns a stream as a file if it is a regular one, with its size, and otherwise nil.
func regularFile(stream io.Writer) (_ *os.File, size int64) {
	if file, ok := stream.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file, info.Size()
		}
	}
	return nil, 0
}

// endsMidLine reports whether an earlier run has left part of a line, as on a full disk. The next
// event would be joined to it, and acknowledged though no reader could parse it. Standard output is
// open only for writing, so endsMidLine opens the file again through /dev/fd, which Linux allows.
func endsMidLine(file *os.File, size int64) bool {
	readable, err := os.Open(fmt.Sprint("/dev/fd/", file.Fd()))
	if err != nil {
		return false
	}
	defer func() { _ = readable.Close() }() // It was only read.
	var last [1]byte
	_, err = readable.ReadAt(last[:], size-1)
	return err == nil && last[0] != '\n'
}

// syncNamed syncs a file. It fails if the file has been removed, since its contents are then lost when it is
// closed.
func syncNamed(file *os.File) error {
	if err := file.Sync(); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink == 0 {
		return errors.New("the file has been removed or replaced; run the watch again with >> FILE")
	}
	return nil
}
