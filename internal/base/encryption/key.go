// Package encryption encrypts the files of a data directory. There are three levels of keys:
//
//   - A Key is the operator's, from the file given as --data-key. It encrypts only a DirectoryKey, so changing it
//     rewrites no data.
//   - A DirectoryKey is chosen at random for one data directory, and is stored there wrapped by the Key.
//   - Data is encrypted under keys that are derived from the DirectoryKey and a random salt. The state has one for
//     each file (fs.go), and the log has one for each run of entries (sealer.go).
//
// The constructions are the standard library's: HKDF-SHA-256, AES-256-CTR and AES-256-GCM.
package encryption

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	keySize = 32
	// maxKeyFileBytes bounds how much of a key file is read, in case a device or a large file has been named by
	// mistake.
	maxKeyFileBytes = 4 << 10
)

// Key is the operator's key.
type Key struct{ secret []byte }

// NewKeyFile returns the contents of a file with a new random key.
func NewKeyFile() []byte {
	return append(base64.StdEncoding.AppendEncode(nil, random(keySize)), '\n')
}

var errNotAKey = errors.New("it holds no data key, which is 32 random bytes in base64 or hex; make one with: lapse data-key FILE")

// ParseKey parses the contents of a key file. It ignores surrounding white space, and decodes the text as its
// byte-order mark says, if it has one.
func ParseKey(file []byte) (*Key, error) {
	file, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), file) // This cannot fail, since the decoder is given the whole input.
	// A key is ASCII, so removing zero bytes also decodes UTF-16 that has no byte-order mark.
	text := strings.TrimSpace(strings.ReplaceAll(string(file), "\x00", ""))
	secret, err := hex.DecodeString(text)
	if err != nil {
		secret, err = base64.RawStdEncoding.DecodeString(strings.TrimSuffix(text, "="))
	}
	if err != nil || len(secret) != keySize {
		return nil, errNotAKey
	}
	return &Key{secret}, nil
}

// ReadKey reads a key file.
func ReadKey(path string) (*Key, error) {
	file, err := os.Open(path)
	if err != nil {
		if _, notAKey := ParseKey([]byte(path)); notAKey == nil {
			return nil, errors.New("give the name of a file that holds the key, and not the key itself")
		}
		return nil, err
	}
	defer func() { _ = file.Close() }() // The file was only read, so an error does not matter.
	text, err := io.ReadAll(io.LimitReader(file, maxKeyFileBytes))
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// ID names the key in messages. It reveals nothing of the key.
func (k *Key) ID() string { return hex.EncodeToString(derive(k.secret, "lapse key id", nil, 6)) }

func (k *Key) wrapper() cipher.AEAD { return newGCM(derive(k.secret, "lapse key wrap", nil, keySize)) }

// Wrap encrypts a directory's key.
func (k *Key) Wrap(d *DirectoryKey) []byte { return k.wrapper().Seal(nil, nil, d.secret, nil) }

// Unwrap is the inverse of Wrap. It fails if another key did the wrapping, or if wrapped has been altered.
func (k *Key) Unwrap(wrapped []byte) (*DirectoryKey, error) {
	secret, err := k.wrapper().Open(nil, nil, wrapped, nil)
	if err != nil {
		return nil, err
	}
	return &DirectoryKey{secret}, nil
}

// DirectoryKey is the key of one data directory. A nil one stands for a directory that is not encrypted.
type DirectoryKey struct{ secret []byte }

// NewDirectoryKey returns a random key.
func NewDirectoryKey() *DirectoryKey { return &DirectoryKey{random(keySize)} }

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// derive returns key material for one purpose. The salt is appended to the purpose, so no purpose may be a prefix
// of another.
func derive(secret []byte, purpose string, salt []byte, size int) []byte {
	return must(hkdf.Expand(sha256.New, secret, purpose+string(salt), size))
}

// newGCM returns an AEAD that chooses a random nonce for each message. It is safe for 2^32 messages.
func newGCM(key []byte) cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(key))))
}

// must is for calls that fail only when they are given a wrong size, and all sizes here are constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
