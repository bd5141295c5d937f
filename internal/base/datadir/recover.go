package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/internal/base/durable"
)

// OpenSurvivor locks the directory of a member of a cluster, for lapse recover. Unlike Dir.Member, it accepts a
// directory that has lost its log, or whose recovery is unfinished.
func OpenSurvivor(path string) (*Dir, Member, error) {
	if !exists(filepath.Join(path, memberFile)) {
		return nil, Member{}, fmt.Errorf("%s is not a member's data directory: it has no %s; check --data", path, memberFile)
	}
	d, err := Open(path)
	if err != nil {
		return nil, Member{}, err
	}
	m, err := d.readMember()
	if err == nil && m.Cluster == "" {
		err = fmt.Errorf("%s has never been part of a cluster, so it holds nothing to recover", d)
	}
	if err == nil && m.HasTestClock() {
		err = fmt.Errorf("%s has a test clock, so it cannot become a cluster; start it with: lapse serve --test-clock", d)
	}
	if err != nil {
		return nil, m, errors.Join(err, d.Close())
	}
	return d, m, nil
}

// HasLog reports whether the file of the Raft log exists.
func (d *Dir) HasLog() bool { return exists(d.LogPath()) }

// BeginRecovery keeps the member from starting until FoundNewCluster has run. Its state is about to diverge from its
// cluster's.
func (d *Dir) BeginRecovery(m Member) error {
	m.Recovering = true
	return d.SaveMember(m)
}

// FoundNewCluster ends a recovery. It deletes the log and the old members' addresses, and gives the directory a new
// member id under the same name. That member is the sole founder of a new cluster.
func (d *Dir) FoundNewCluster(old Member) (Member, error) {
	err := errors.Join(os.RemoveAll(d.LogPath()), os.RemoveAll(filepath.Join(d.path, peersFile)), durable.SyncDir(vfs.Default, d.path))
	if err != nil {
		return old, err
	}
	m := Member{Format: old.Format, Version: old.Version, ID: newID(), Name: old.Name, Cluster: newID(), Former: old.Cluster, Encryption: old.Encryption}
	if old.Boot == 0 {
		m.Former = old.Former // The cluster that the previous recovery created never ran, so keep the id of the one before it.
	}
	m.Founders = map[string]string{m.Name: m.ID}
	return m, d.SaveMember(m)
}
