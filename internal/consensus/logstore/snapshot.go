package logstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/lapse/lapse/internal/base/wait"
)

const snapshotKey = "Snapshot"

// storedSnapshot is a snapshot's stored form.
type storedSnapshot struct {
	Index              uint64 `json:"index"`
	Term               uint64 `json:"term"`
	Configuration      []byte `json:"configuration"`
	ConfigurationIndex uint64 `json:"configuration_index"`
}

func (p storedSnapshot) meta() *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: fmt.Sprintf("%d-%d", p.Term, p.Index), Index: p.Index, Term: p.Term,
		Configuration: raft.DecodeConfiguration(p.Configuration), ConfigurationIndex: p.ConfigurationIndex,
	}
}

func (s *Store) loadSnapshot() error {
	value, err := s.readValue([]byte(snapshotKey))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil
	}
	var stored storedSnapshot
	if err == nil {
		err = json.Unmarshal(value, &stored)
	}
	if err != nil {
		return fmt.Errorf("the snapshot cannot be read: %w", err)
	}
	if applied := s.state.Applied(); applied < stored.Index {
		return fmt.Errorf("the state ends at log entry %d, and the log relies on it up to entry %d", applied, stored.Index)
	}
	s.snapshot = stored.meta()
	_, err = s.alignLog(stored)
	return err
}

// snapshotIndex returns the snapshot's index, or 0 if there is no snapshot. The caller holds mu.
func (s *Store) snapshotIndex() uint64 {
	if s.snapshot == nil {
		return 0
	}
	return s.snapshot.Index
}

// alignLog makes the log agree with a snapshot. If the log has no entry with the snapshot's index and term,
// alignLog replaces the whole log with one empty entry that has them, for later appends to be matched against. It
// reports whether it has discarded entries at or after the snapshot's index.
func (s *Store) alignLog(snapshot storedSnapshot) (lostTail bool, err error) {
	var entry raft.Log
	if err := s.GetLog(snapshot.Index, &entry); err == nil && entry.Term == snapshot.Term {
		return false, nil
	} else if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return false, err
	}
	first, last := s.bounds()
	if err := s.delete(first, last); err != nil {
		return false, err
	}
	return last >= snapshot.Index, s.append(&raft.Log{Index: snapshot.Index, Term: snapshot.Term, Type: raft.LogNoop})
}

// Stale returns a channel that receives a value when a snapshot has replaced the tail of the log. Raft must then
// be restarted, because it still remembers the old tail. It would refuse every append, and be sent the snapshot
// again and again.
func (s *Store) Stale() <-chan struct{} { return s.stale }

// List implements raft.SnapshotStore.
func (s *Store) List() ([]*raft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshot == nil {
		return nil, nil
	}
	return []*raft.SnapshotMeta{s.snapshot}, nil
}

// Open implements raft.SnapshotStore. It ignores the id and opens the latest snapshot, which Raft can use in place
// of any earlier one.
func (s *Store) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshot == nil {
		return nil, nil, errors.New("there is no snapshot")
	}
	return s.snapshot, io.NopCloser(strings.NewReader("")), nil
}

// Create implements raft.SnapshotStore.
func (s *Store) Create(_ raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &sink{store: s, snapshot: storedSnapshot{
		Index: index, Term: term,
		Configuration: raft.EncodeConfiguration(configuration), ConfigurationIndex: configurationIndex,
	}}, nil
}

// Seed starts the log of a new cluster whose state already holds data, after a restore or a recovery. It records a
// snapshot at the state's applied index. Without that, new entries would have indexes that the state has already
// passed, and would be skipped.
func (s *Store) Seed(configuration raft.Configuration) error {
	const term = 1
	index := s.state.Applied()
	if err := s.save(storedSnapshot{index, term, raft.EncodeConfiguration(configuration), index}); err != nil {
		return err
	}
	return s.SetUint64([]byte("CurrentTerm"), term)
}

// save makes the state durable, records a snapshot, and makes the log agree with it.
func (s *Store) save(snapshot storedSnapshot) error {
	if applied := s.state.Applied(); applied < snapshot.Index {
		return fmt.Errorf("the state ends at entry %d, before the snapshot at %d", applied, snapshot.Index)
	}
	if err := s.state.Sync(); err != nil {
		return err
	}
	value, err := json.Marshal(snapshot)
	if err != nil {
		return err
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if latest, _ := s.List(); latest != nil && latest[0].Index > snapshot.Index {
		return fmt.Errorf("there is a later snapshot than that at %d", snapshot.Index)
	}
	if err := s.Set([]byte(snapshotKey), value); err != nil {
		return err
	}
	s.mu.Lock()
	s.snapshot = snapshot.meta()
	s.mu.Unlock()
	lostTail, err := s.alignLog(snapshot)
	if lostTail {
		wait.Nudge(s.stale)
	}
	return err
}

type sink struct {
	store    *Store
	snapshot storedSnapshot
}

func (*sink) Write([]byte) (int, error) { return 0, errors.New("a snapshot has no content of its own") }
func (k *sink) Close() error            { return k.store.save(k.snapshot) }
func (k *sink) ID() string              { return k.snapshot.meta().ID }
func (*sink) Cancel() error             { return nil }
