package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/internal/base/encryption"
	"github.com/lapse/lapse/internal/consensus/logstore"
)

// Inventory describes what a survivor's data directory holds.
type Inventory struct {
	Member, Cluster string
	// Others names the other members that the survivor last knew of.
	Others []string
	// Term and Index identify the survivor's last log entry. Without a log, Term is 0, and Index is the state's
	// applied index.
	Term, Index uint64
	HasLog      bool
	// Unapplied counts the log entries that the state has not applied.
	Unapplied uint64
	// Time is the state's clock or, if it is later, the time at which the last unapplied entry was appended.
	Time time.Time
}

// Survivor is the open data directory of a member whose cluster has lost its majority.
type Survivor struct {
	Inventory
	version string
	dir     *datadir.Dir
	member  datadir.Member
	key     *encryption.DirectoryKey // nil if the directory is not encrypted
	machine *fsm.Machine
	log     *logstore.Store // nil if there is none
}

// Examine opens a survivor's data directory. Until Recover is called, the old member can still be started from
// the directory. version is this release's version.
//
// key is needed if the directory is encrypted, and is ignored otherwise. If the member stopped while it was
// encrypting its directory, Examine finishes that.
func Examine(path, version string, key *encryption.Key) (*Survivor, error) {
	dir, member, err := datadir.OpenSurvivor(path)
	if err != nil {
		return nil, err
	}
	s := &Survivor{version: version, dir: dir, member: member, Inventory: Inventory{Member: member.Name, Cluster: member.Cluster, HasLog: dir.HasLog()}}
	if err := s.examine(key); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Survivor) examine(key *encryption.Key) (err error) {
	if s.key, err = s.dir.Unlock(key, nil); err != nil {
		return err
	}
	if s.member, err = s.dir.FinishEncrypting(s.member, s.key, vfs.Default, logstore.Encrypt); err != nil {
		return fmt.Errorf("%w; if the log is damaged, recover another member, or move %s away to recover from the state alone", err, s.dir.LogPath())
	}
	for _, peer := range s.dir.Peers() {
		if peer.Name != s.Member {
			s.Others = append(s.Others, peer.Name)
		}
	}
	s.Others = slices.Compact(slices.Sorted(slices.Values(s.Others)))
	if s.machine, err = fsm.Open(fsm.Options{Dir: s.dir.StatePath(), FS: s.key.FS(vfs.Default), Version: s.version}); err != nil {
		return fmt.Errorf("%w; recover another member, or restore a backup", err)
	}
	view, err := s.machine.View()
	if err != nil {
		return err
	}
	s.Index, s.Time = view.Index(), view.Clock().Std()
	if view.Release(); s.HasLog {
		if err := s.examineLog(); err != nil {
			return fmt.Errorf("%w; recover another member, or move %s away to recover from the state alone", err, s.dir.LogPath())
		}
	}
	if s.Index == 0 {
		return fmt.Errorf("%s holds no data; recover another member, or restore a backup", s.dir)
	}
	return nil
}

func (s *Survivor) examineLog() (err error) {
	if s.log, err = logstore.Open(s.dir.LogPath(), s.machine, s.key); err != nil {
		return err
	}
	index, _ := s.log.LastIndex()
	if index == 0 {
		return nil
	}
	last, err := s.log.Entry(index)
	if err != nil {
		return err
	}
	if s.Term = last.Term; index > s.Index {
		s.Index, s.Unapplied = index, index-s.Index
		if last.AppendedAt.After(s.Time) {
			s.Time = last.AppendedAt
		}
	}
	return nil
}

// Recovered describes the cluster that Recover has made.
type Recovered struct {
	Cluster string
	// LastRevision is the last revision of the old cluster that survived. The new cluster's revisions start
	// after Revision.
	LastRevision, Revision uint64
	// SuspendedTokens counts the tokens in the state, all of which are now suspended.
	SuspendedTokens int
	// PausedActions counts the actions, all of which are now paused.
	PausedActions int
}

// Recover makes the survivor the only member of a new cluster. It applies the whole log, because it cannot tell
// which entries were committed.
//
// If Recover is interrupted, it can be run again. From its first write until its last, no member will start on the
// directory.
func (s *Survivor) Recover(ctx context.Context, now time.Time) (r Recovered, err error) {
	if err := s.dir.BeginRecovery(s.member); err != nil {
		return r, err
	}
	if err := s.replay(ctx); err != nil {
		return r, err
	}
	if r.LastRevision, _, _, err = s.describeState(); err != nil {
		return r, err
	}
	if err := s.machine.Reseed(apply.Reseed{Now: now, Recovery: true}); err != nil {
		return r, err
	}
	if r.Revision, r.SuspendedTokens, r.PausedActions, err = s.describeState(); err != nil {
		return r, err
	}
	s.member = s.member.WithFormat(s.machine.Format(), s.version)
	// Closing makes the state durable, which it must be before FoundNewCluster deletes the log.
	if err := s.closeStores(); err != nil {
		return r, err
	}
	member, err := s.dir.FoundNewCluster(s.member)
	r.Cluster = member.Cluster
	return r, err
}

func (s *Survivor) replay(ctx context.Context) error {
	for index := s.machine.Applied() + 1; index <= s.Index && ctx.Err() == nil; index++ {
		entry, err := s.log.Entry(index)
		if err == nil && entry.IsCommand {
			_, err = s.machine.Apply(index, entry.Term, entry.Data)
		} else if err == nil {
			err = s.machine.Skip(index)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Survivor) describeState() (revision uint64, tokens, actions int, _ error) {
	view, err := s.machine.View()
	if err != nil {
		return 0, 0, 0, err
	}
	defer view.Release()
	return view.Revision(), view.TokenCount(), int(view.Meta.Actions), nil
}

func (s *Survivor) closeStores() (err error) {
	if s.log != nil {
		err = s.log.Close()
	}
	if s.machine != nil {
		err = errors.Join(err, s.machine.Close())
	}
	s.log, s.machine = nil, nil
	return err
}

// Close releases the directory.
func (s *Survivor) Close() error { return errors.Join(s.closeStores(), s.dir.Close()) }
