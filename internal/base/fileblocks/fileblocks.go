// Package fileblocks allocates and frees a file's blocks on the disk. It uses fallocate where that is available.
// Elsewhere it allocates by writing random bytes, and cannot free.
package fileblocks

import (
	"crypto/rand"
	"io"
	"os"
)

// fill writes size random bytes, which a file system cannot compress.
func fill(file *os.File, size int64) error {
	_, err := io.CopyN(file, rand.Reader, size)
	return err
}
