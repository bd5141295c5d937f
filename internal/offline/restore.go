// Package offline makes the data directory of a new cluster while no member runs. Restore makes it from a backup
// (restore.go). Examine and Recover make it from a survivor, which is a member of a cluster that has lost its
// majority (recover.go).
//
// The result is always a new cluster, with a new id, so members of the old one cannot take part in it. An
// interrupted run leaves nothing that a member would serve. The package is internal to the server.
package offline

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/backup"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/ttl"
)

// Restored describes a backup, and the cluster that Restore has made from it.
type Restored struct {
	Backup backup.Info
	// Records counts the records that were live when the backup was taken. Due counts those of them that have
	// fallen due since.
	Collections, Records, Due uint64
	// Revision is the revision after which the new cluster's revisions start.
	Revision uint64
	// SuspendedTokens counts the tokens in the backup, all of which are now suspended.
	SuspendedTokens int
	// PausedActions counts the actions, all of which are now paused.
	PausedActions int
}

// Restore makes a data directory from a backup, either completely or not at all. The directory has the backup's
// format. version is this release's version. Unless key is nil, the directory is encrypted, and nothing is
// written unencrypted.
func Restore(ctx context.Context, file io.Reader, dir, version string, reseed apply.Reseed, key *encryption.Key) (r Restored, err error) {
	err = datadir.Fill(dir, version, key, func(files vfs.FS, path string) (filled datadir.Filled, err error) {
		machine, err := fsm.Open(fsm.Options{Dir: path, FS: files, Version: version})
		if err != nil {
			return filled, err
		}
		defer func() { err = errors.Join(err, machine.Close()) }()
		if r.Backup, err = backup.Read(file, machine.Install); err != nil {
			return filled, err
		}
		if err := machine.Reseed(reseed); err != nil {
			return filled, err
		}
		now := reseed.Now
		if filled.Format = machine.Format(); r.Backup.TestClock {
			filled.TestClock, now = r.Backup.Time, r.Backup.Time
		}
		return filled, r.count(ctx, machine, now)
	})
	return r, err
}

func (r *Restored) count(ctx context.Context, machine *fsm.Machine, now time.Time) error {
	view, err := machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	then, err := query.At(view, view.Clock()).Collections(ctx)
	if err != nil {
		return err
	}
	today, err := query.At(view, ttl.At(now)).Collections(ctx)
	if err != nil {
		return err
	}
	r.Collections, r.Revision = uint64(len(then)), view.Revision()
	r.SuspendedTokens, r.PausedActions = view.TokenCount(), int(view.Meta.Actions)
	for i, c := range then {
		r.Records, r.Due = r.Records+c.Records, r.Due+c.Records-today[i].Records
	}
	return ctx.Err()
}
