package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/encryption"
)

// encryptedFormat is the lowest format that member.json states for an encrypted directory, whatever the cluster's
// format is. A release that knows nothing of encryption therefore refuses the directory.
const encryptedFormat = 2

// Encryption is the part of member.json that says how the directory is encrypted. It is in that file so that one
// rename both stores the key and keeps older releases out.
type Encryption struct {
	// WrappedKey is the directory's key, encrypted by the operator's key, whose id is KeyID.
	KeyID      string `json:"data_key_id"`
	WrappedKey []byte `json:"wrapped_key"`
	// Unfinished is set while some files may still be unencrypted. Neither the state nor the log can be opened then.
	Unfinished bool `json:"unfinished,omitempty"`
	// ClusterFormat is the cluster's true format, since the file's own format field is raised to at least
	// encryptedFormat. SaveMember sets it, and readMember copies it back to Member.Format.
	ClusterFormat uint32 `json:"cluster_format"`
}

// WithKey returns the member with the directory's key wrapped by the operator's key.
func (m Member) WithKey(directory *encryption.DirectoryKey, operator *encryption.Key) Member {
	m.Encryption.KeyID, m.Encryption.WrappedKey = operator.ID(), operator.Wrap(directory)
	return m
}

// Encrypted reports whether the member's directory has a key.
func (m Member) Encrypted() bool { return m.Encryption.KeyID != "" || m.Encryption.WrappedKey != nil }

// ReadKey reads the operator's key from file, and refuses a file that is inside the data directory dir. flag is the
// name of the command-line flag that gave the file, for error messages.
func ReadKey(dir, flag, file string) (*encryption.Key, error) {
	if Contains(dir, file) {
		return nil, fmt.Errorf("%s: %s is inside the data directory, so any copy of that could be decrypted; keep it elsewhere", flag, file)
	}
	key, err := encryption.ReadKey(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return key, nil
}

// Contains reports whether a file is inside a directory, after following symbolic links.
func Contains(dir, file string) bool {
	outer, err := os.Stat(dir)
	if err == nil {
		file, err = filepath.EvalSymlinks(file)
	}
	if err == nil {
		file, err = filepath.Abs(file)
	}
	for ; err == nil && file != filepath.Dir(file); file = filepath.Dir(file) {
		if above, err := os.Stat(filepath.Dir(file)); err == nil && os.SameFile(outer, above) {
			return true
		}
	}
	return false
}

// Unlock returns the directory's key, or nil if the directory is not encrypted. It changes nothing. current and
// previous are the operator's keys, and either may be nil.
func (d *Dir) Unlock(current, previous *encryption.Key) (*encryption.DirectoryKey, error) {
	m, err := d.readMember()
	if err != nil || !m.Encrypted() {
		return nil, err
	}
	needed := m.Encryption.KeyID
	if current == nil {
		return nil, fmt.Errorf("the data directory %s is encrypted, with the key whose id is %.16s; give that key's file as --data-key", d, needed)
	}
	for _, key := range []*encryption.Key{current, previous} {
		if key == nil {
			continue
		}
		if unwrapped, err := key.Unwrap(m.Encryption.WrappedKey); err == nil {
			return unwrapped, nil
		}
		if key.ID() == needed {
			return nil, d.Damaged(errors.New("the wrapped key in " + memberFile + " has been altered"))
		}
	}
	given := "--data-key has the id " + current.ID()
	if previous != nil {
		given += ", and --previous-data-key " + previous.ID()
	}
	return nil, fmt.Errorf("wrong key: the data directory %s is encrypted with the key whose id is %.16s, but %s; "+
		"give the right file as --data-key or, to change the key, to lapse serve as --previous-data-key", d, needed, given)
}

// FinishEncrypting does nothing unless m.Encryption.Unfinished is set. It then encrypts the files that are still
// unencrypted, clears Unfinished, and saves and returns the member. stateFS is the file system that holds the state,
// and encryptLog encrypts the log. After an error or a crash it can be called again.
func (d *Dir) FinishEncrypting(m Member, key *encryption.DirectoryKey, stateFS vfs.FS,
	encryptLog func(path string, key *encryption.DirectoryKey) error,
) (Member, error) {
	if !m.Encryption.Unfinished {
		return m, nil
	}
	encrypt := func() error {
		if err := key.EncryptTree(stateFS, d.StatePath()); err != nil {
			return err
		}
		return encryptLog(d.LogPath(), key)
	}
	err := encrypt()
	if diskspace.IsFull(err) && d.ReleaseBallast() {
		err = encrypt()
	}
	if diskspace.IsFull(err) {
		return m, fmt.Errorf("the disk has no room to finish encrypting %s, which needs a copy of the log and of one table at a time; "+
			"nothing is lost: free some space outside that directory, and start again with the same --data-key", d)
	}
	if err != nil {
		return m, fmt.Errorf("cannot finish encrypting %s: %w; put that right, and start again with the same --data-key", d, err)
	}
	m.Encryption.Unfinished = false
	return m, d.SaveMember(m)
}
