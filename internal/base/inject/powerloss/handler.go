package powerloss

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// syncHandler stands in for fsync and fdatasync, and returns their result. descriptor is the file's path under /proc.
type syncHandler func(descriptor string) syscall.Errno

// syncHandlers holds a syncHandler for the path of each file that is tracked, and of each directory that is tracked with
// all that is below it.
var syncHandlers sync.Map

// handlerOf returns the handler for an open file, or nil if the kernel is to sync it.
func handlerOf(descriptor string) syncHandler {
	path, _ := os.Readlink(descriptor) // If there is no such descriptor, the result is nil, and the kernel reports the error.
	for ; len(path) > 1; path = filepath.Dir(path) {
		if handle, ok := syncHandlers.Load(path); ok {
			return handle.(syncHandler)
		}
	}
	return nil
}

// realPath returns the path that /proc gives for an existing file.
func realPath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// descriptorPath returns the path of an open file under /proc.
func descriptorPath(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }
