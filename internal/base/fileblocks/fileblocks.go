// Package fileblocks takes and gives back a file's blocks on the disk, apart from writing to it.
package fileblocks

import (
	"crypto/rand"
	"io"
	"os"
)

// fill writes bytes that a file system cannot compress.
func fill(file *os.File, size int64) error {
	_, err := io.CopyN(file, rand.Reader, size)
	return err
}
