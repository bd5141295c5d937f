// Package datadir owns a member's data directory: its lock, its format, and the small files that say who
// the member is and where it last saw the others.
//
//	LOCK            held while a process uses the directory
//	member.json     the format, the member's identity, and the wrapped key of an encrypted directory
//	peers.json      the last known addresses of the other members
//	boot.json       the wall time at which the machine started
//	erasure.json    how far the members have erased
//	clock.json      the time of a test clock that has been advanced
//	raft.db         the Raft log, vote and snapshot point
//	raft.db.large/  the data of the log's large entries
//	state/          the state machine
//	ballast         a file to delete when the disk is full
//	restoring/      the state that a restore is building
package datadir

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/durable"
	"github.com/lapse/lapse/model/pb"
)

const (
	memberFile = "member.json"
	peersFile  = "peers.json"
	bootFile   = "boot.json"
	logFile    = "raft.db"
	stateDir   = "state"
	lockFile   = "LOCK"
	stagingDir = "restoring"
)

// Member is the identity of the member that a data directory belongs to.
type Member struct {
	// Format is the cluster's format. It is raised before the state's is, so that a release that is too old is
	// refused here, before it opens any other file.
	Format uint32 `json:"format"`
	// Version is the release that this member was running when it recorded Format. It is empty at format
	// 1.
	Version string `json:"version,omitempty"`
	// ID is chosen at random when the directory is created, so a member with a wiped disk is a new member.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Cluster is empty until the member has founded or joined one.
	Cluster string `json:"cluster,omitempty"`
	// Founders gives the ids of the first voters by name, if this member founded the cluster.
	Founders map[string]string `json:"founders,omitempty"`
	// Former is the id of the cluster from which this one was recovered, if any.
	Former string `json:"former,omitempty"`
	// Recovering is set for the whole of a recovery, and keeps the member from starting.
	Recovering bool `json:"recovering,omitempty"`
	// Boot counts the starts that got as far as opening the log.
	Boot uint64 `json:"boot"`
	// Encryption is zero if the directory is not encrypted.
	Encryption Encryption `json:"encryption,omitzero"`
	// TestClockStart is the time at which the directory's test clock started. It is zero if the directory
	// uses the real clock. It never changes.
	TestClockStart time.Time `json:"test_clock_start,omitzero"`
}

// WithFormat returns a copy of the member whose Format is at least format. If that raises it, version is
// recorded as the release that did so.
func (m Member) WithFormat(format uint32, version string) Member {
	if format > m.Format {
		m.Format, m.Version = format, version
	}
	return m
}

// releaseNeeded names the releases that can open the member's directory.
func (m Member) releaseNeeded() string {
	if m.Version == "" {
		return "a newer lapse"
	}
	return fmt.Sprintf("lapse %.64s or later", m.Version)
}

// onlyFormat reports whether member.json is as a restore leaves it, with a format and no identity.
func (m Member) onlyFormat() bool { return m.Format > pb.FirstFormat && m.ID == "" && m.Name == "" }

// Dir is an open data directory.
type Dir struct {
	path string
	lock io.Closer
}

// Open locks a directory, which it creates if need be.
func Open(path string) (*Dir, error) {
	if err := durable.MakeDir(vfs.Default, filepath.Clean(path)); err != nil {
		return nil, fmt.Errorf("cannot make the data directory: %w", err)
	}
	// Use the canonical path, because the lock detects a second use within one process by its path.
	absolute, err := filepath.Abs(path)
	if err == nil {
		absolute, err = filepath.EvalSymlinks(absolute)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot find the data directory: %w", err)
	}
	lock, err := vfs.Default.Lock(filepath.Join(absolute, lockFile))
	if _, unwritable := errors.AsType[*fs.PathError](err); unwritable {
		return nil, fmt.Errorf("cannot write to the data directory: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the data directory %s is locked by another lapse; stop that one, or give another --data", path)
	}
	return &Dir{path: path, lock: lock}, nil
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) String() string { return d.path }

// LogPath is the file of the Raft log.
func (d *Dir) LogPath() string { return filepath.Join(d.path, logFile) }

// StatePath is the directory of the state machine.
func (d *Dir) StatePath() string { return filepath.Join(d.path, stateDir) }

// Member returns the directory's member, or an error if a member cannot start from the directory. For a
// new directory it returns a member with a fresh id and no name, which has not been saved yet.
func (d *Dir) Member() (Member, error) {
	m, err := d.readMember()
	log, logErr := os.Stat(d.LogPath())
	if logErr == nil && log.Size() == 0 {
		logErr = errors.New(logFile + " is empty")
	}
	switch {
	case err != nil:
		return m, err
	case exists(filepath.Join(d.path, stagingDir)):
		return m, fmt.Errorf("a restore into %s has not finished; run lapse restore again", d)
	case m.Recovering:
		return m, fmt.Errorf("the recovery of %s has not finished; run lapse recover again", d)
	case m.ID == "" && logErr == nil:
		return m, d.Damaged(errors.New(memberFile + " is missing, or names no member"))
	case m.ID == "":
		return Member{Format: pb.FirstFormat, ID: newID(), Encryption: m.Encryption, TestClockStart: m.TestClockStart}.WithFormat(m.Format, m.Version), nil
	case m.Boot > 0 && logErr != nil:
		// The log is missing. A member that has lost its log and its vote must not rejoin under its old
		// id, or it could undo a commit.
		return m, d.Damaged(logErr)
	}
	return m, nil
}

// readMember reads and checks member.json. It returns a member without an id if the directory has none yet. For an
// encrypted directory it sets Format to the cluster's format; see encryptedFormat.
func (d *Dir) readMember() (m Member, _ error) {
	switch found, err := d.read(memberFile, &m); {
	case m.Format > pb.MaxFormat:
		return m, fmt.Errorf("the data directory %s has format %d, and this release reads up to format %d; run %s",
			d, m.Format, pb.MaxFormat, m.releaseNeeded())
	case err != nil:
		return m, d.Damaged(err)
	case found && !m.onlyFormat() && (m.Format < pb.FirstFormat || m.ID == "" || m.Name == ""):
		return m, d.Damaged(errors.New(memberFile + " lacks the format, the id or the name"))
	case m.Encrypted() && (m.Encryption.ClusterFormat < pb.FirstFormat || m.Encryption.ClusterFormat > m.Format):
		return m, d.Damaged(errors.New(memberFile + " lacks the cluster's format"))
	case m.Encrypted():
		m.Format = m.Encryption.ClusterFormat
	}
	return m, nil
}

func newID() string {
	id := make([]byte, 8)
	_, _ = rand.Read(id) // It never fails.
	return hex.EncodeToString(id)
}

// Damaged returns an error which says that the directory is damaged, why, and what the operator can do.
func (d *Dir) Damaged(cause error) error {
	return fmt.Errorf("the data directory %s is damaged: %w; if the rest of the cluster is healthy, "+
		"move the directory away and start again with --join, and otherwise see lapse restore and lapse recover", d, cause)
}

// SaveMember replaces member.json, durably.
func (d *Dir) SaveMember(m Member) error {
	if m.Encrypted() {
		m.Encryption.ClusterFormat, m.Format = m.Format, max(m.Format, encryptedFormat)
	}
	return d.write(memberFile, m)
}

// Peer is where another member was last seen.
type Peer struct {
	Name string `json:"name"`
	// Boot is that member's Member.Boot. Addresses from a later start replace those from an earlier one.
	Boot uint64 `json:"boot"`
	// The remaining fields are the addresses of that member's ports.
	Peer    string `json:"peer"`
	Gossip  string `json:"gossip"`
	MongoDB string `json:"mongodb,omitempty"`
	Redis   string `json:"redis,omitempty"`
}

// Peers returns the saved addresses by member id. They are only hints, so a
// file that cannot be read counts as empty.
func (d *Dir) Peers() map[string]Peer {
	var peers map[string]Peer
	if _, err := d.read(peersFile, &peers); err != nil || peers == nil {
		return map[string]Peer{}
	}
	return peers
}

// SavePeers replaces the saved addresses.
func (d *Dir) SavePeers(peers map[string]Peer) error { return d.write(peersFile, peers) }

func (d *Dir) read(name string, into any) (found bool, err error) {
	data, err := os.ReadFile(filepath.Join(d.path, name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return true, fmt.Errorf("%s cannot be read: %w", name, err)
	}
	return true, nil
}

// write replaces a file. If the disk is full, it deletes the ballast and tries again.
func (d *Dir) write(name string, value any) error {
	err := d.replace(name, value)
	if diskspace.IsFull(err) && d.ReleaseBallast() {
		return d.replace(name, value)
	}
	return err
}

// replace writes a value as JSON, and atomically and durably replaces the named file with it.
func (d *Dir) replace(name string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(d.path, name)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return durable.SyncDir(vfs.Default, d.path)
}
