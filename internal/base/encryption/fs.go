package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// An encrypted file is a header, and then the content under AES-256-CTR with the counter starting at zero. The
// header is fileMagic, a random salt and a check value. The file's key and the check value are derived from the
// directory's key and the salt. Nothing depends on the file's name, so it can be renamed and linked.
//
// No keystream is used twice, because each file has its own key and can only be appended to. The content is not
// authenticated. Pebble's checksums detect accidental damage to it.
//
// The header is written with the first content, so Pebble's marker files stay empty. A file that ends within its
// header, as one may after a crash, reads as empty.
const (
	fileMagic     = "lapse\x00e1"
	fileSaltSize  = 24
	fileCheckSize = 16
	headerSize    = int64(len(fileMagic) + fileSaltSize + fileCheckSize)

	// writeChunk is how much is encrypted and written at a time.
	writeChunk = 256 << 10
)

var (
	errAppendOnly = fmt.Errorf("an encrypted file can only be appended to: %w", errors.ErrUnsupported)

	writeBuffers = sync.Pool{New: func() any { return new([writeChunk]byte) }}
)

// FS returns a file system that keeps its files in inner, encrypted. If the key is nil, it returns inner.
func (d *DirectoryKey) FS(inner vfs.FS) vfs.FS {
	if d == nil {
		return inner
	}
	return &encryptedFS{inner, d}
}

// fileCipher returns the cipher and the header of the file with the given salt.
func (d *DirectoryKey) fileCipher(salt []byte) (_ cipher.Block, header []byte) {
	derived := derive(d.secret, "lapse state file", salt, keySize+fileCheckSize)
	return must(aes.NewCipher(derived[:keySize])), slices.Concat([]byte(fileMagic), salt, derived[keySize:])
}

type encryptedFS struct {
	vfs.FS
	key *DirectoryKey
}

func (fs *encryptedFS) Unwrap() vfs.FS { return fs.FS }

func (fs *encryptedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	inner, err := fs.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	block, header := fs.key.fileCipher(random(fileSaltSize))
	return &encryptedFile{File: inner, block: block, unwrittenHeader: header}, nil
}

func (fs *encryptedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	inner, err := fs.FS.Open(name, options...)
	if err != nil {
		return nil, err
	}
	header := make([]byte, headerSize)
	if n, err := inner.ReadAt(header, 0); n < len(header) {
		if errors.Is(err, io.EOF) {
			return &encryptedFile{File: inner}, nil
		}
		return nil, errors.Join(err, inner.Close())
	}
	block, expected := fs.key.fileCipher(header[len(fileMagic):][:fileSaltSize])
	if !bytes.Equal(header, expected) {
		return nil, errors.Join(fmt.Errorf("%s is not encrypted with the key of this data directory: %w", name, pebble.ErrCorruption), inner.Close())
	}
	return &encryptedFile{File: inner, block: block}, nil
}

func (*encryptedFS) OpenReadWrite(string, vfs.DiskWriteCategory, ...vfs.OpenOption) (vfs.File, error) {
	return nil, errAppendOnly
}

// ReuseForWrite does not reuse the old file, but removes it and creates a new one, so that the file gets a new
// key. vfs.FS allows that.
func (fs *encryptedFS) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := fs.Remove(oldName); err != nil {
		return nil, err
	}
	return fs.Create(newName, category)
}

func (fs *encryptedFS) Stat(name string) (vfs.FileInfo, error) {
	return withoutHeader(fs.FS.Stat(name))
}

func withoutHeader(info vfs.FileInfo, err error) (vfs.FileInfo, error) {
	if err != nil || info.IsDir() {
		return info, err
	}
	return contentInfo{info}, nil
}

// contentInfo is a FileInfo whose Size leaves out the header.
type contentInfo struct{ vfs.FileInfo }

func (i contentInfo) Size() int64 { return max(i.FileInfo.Size()-headerSize, 0) }

// encryptedFile is an open encrypted file. Its offsets count from the start of the content, after the header.
// ReadAt may be called concurrently.
type encryptedFile struct {
	vfs.File
	// block is nil if the file was empty when it was opened for reading.
	block           cipher.Block
	unwrittenHeader []byte
	read, written   int64
}

// xor encrypts or decrypts the content at an offset.
func (f *encryptedFile) xor(to, from []byte, offset int64) {
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(f.block, counter[:])
	skipped := counter[:offset%aes.BlockSize] // NewCTR has copied the counter, so it can serve as scratch space.
	stream.XORKeyStream(skipped, skipped)
	stream.XORKeyStream(to, from)
}

func (f *encryptedFile) ReadAt(into []byte, offset int64) (int, error) {
	if f.block == nil {
		return 0, io.EOF
	}
	n, err := f.File.ReadAt(into, headerSize+offset)
	f.xor(into[:n], into[:n], offset)
	return n, err
}

func (f *encryptedFile) Read(into []byte) (int, error) {
	n, err := f.ReadAt(into, f.read)
	if f.read += int64(n); n > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// Write does not change data, so after a short write the caller can try again with the rest.
func (f *encryptedFile) Write(data []byte) (written int, _ error) {
	if f.block == nil {
		return 0, errAppendOnly
	}
	buffer := writeBuffers.Get().(*[writeChunk]byte)
	defer writeBuffers.Put(buffer)
	for written < len(data) {
		header := copy(buffer[:], f.unwrittenHeader)
		content := min(len(data)-written, writeChunk-header)
		f.xor(buffer[header:], data[written:][:content], f.written)
		n, err := f.File.Write(buffer[:header+content])
		f.unwrittenHeader, n = f.unwrittenHeader[min(n, header):], max(n-header, 0)
		if written, f.written = written+n, f.written+int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

func (*encryptedFile) WriteAt([]byte, int64) (int, error) { return 0, errAppendOnly }

func (f *encryptedFile) Stat() (vfs.FileInfo, error) { return withoutHeader(f.File.Stat()) }

func (f *encryptedFile) Preallocate(offset, length int64) error {
	return f.File.Preallocate(headerSize+offset, length)
}

func (f *encryptedFile) Prefetch(offset, length int64) error {
	return f.File.Prefetch(headerSize+offset, length)
}

func (f *encryptedFile) SyncTo(length int64) (fullSync bool, _ error) {
	return f.File.SyncTo(headerSize + length)
}
