package logstore

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
)

// fakeState records what was durable at its last Sync.
type fakeState struct {
	applied, synced uint64
	syncErr         error
	format          uint32
}

func (s *fakeState) Format() uint32 { return s.format }

func (s *fakeState) Applied() uint64 { return s.applied }

func (s *fakeState) Sync() error {
	if s.syncErr == nil {
		s.synced = s.applied
	}
	return s.syncErr
}

type fixture struct {
	*Store
	t     *testing.T
	path  string
	state *fakeState
}

func open(t *testing.T) *fixture {
	f := &fixture{t: t, path: filepath.Join(t.TempDir(), "raft.db"), state: &fakeState{}}
	var err error
	f.Store, err = Open(f.path, f.state, nil)
	f.must(err)
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) reopen() {
	f.t.Helper()
	f.must(f.Close())
	var err error
	f.Store, err = Open(f.path, f.state, nil)
	f.must(err)
}

func (f *fixture) grow(from, through, term uint64, size int) {
	f.t.Helper()
	var entries []*raft.Log
	for index := from; index <= through; index++ {
		entries = append(entries, &raft.Log{Index: index, Term: term, Data: make([]byte, size)})
	}
	f.must(f.StoreLogs(entries))
}

func (f *fixture) snapshotAt(index, term uint64) error {
	sink, err := f.Create(raft.SnapshotVersionMax, index, term, raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "n1"}}}, 1, nil)
	f.must(err)
	return sink.Close()
}

// expect checks the log's extent, now and after a restart.
func (f *fixture) expect(first, last, lastTerm uint64) {
	f.t.Helper()
	for range 2 {
		var entry raft.Log
		if gotFirst, gotLast := f.bounds(); gotFirst != first || gotLast != last {
			f.t.Fatalf("the log runs from %d to %d, want %d to %d", gotFirst, gotLast, first, last)
		}
		if f.must(f.GetLog(last, &entry)); entry.Term != lastTerm {
			f.t.Fatalf("the last entry has term %d, want %d", entry.Term, lastTerm)
		}
		for _, outside := range []uint64{first - 1, last + 1} {
			if err := f.GetLog(outside, &entry); !errors.Is(err, raft.ErrLogNotFound) {
				f.t.Fatalf("entry %d gives %v", outside, err)
			}
		}
		f.reopen()
	}
}

func TestCrashInsideAVoteKeepsTheOldVoteWhole(t *testing.T) {
	f := open(t)
	if _, err := f.GetUint64([]byte(voteTermKey)); err == nil || err.Error() != "not found" {
		t.Fatalf("no vote reads as %v, which Raft would not recognise", err)
	}
	f.must(f.SetUint64([]byte(voteTermKey), 4))
	f.must(f.Set([]byte(voteCandidateKey), []byte("n1")))
	f.must(f.SetUint64([]byte(voteTermKey), 5))
	f.reopen()
	term, termErr := f.GetUint64([]byte(voteTermKey))
	candidate, err := f.Get([]byte(voteCandidateKey))
	if f.must(errors.Join(termErr, err)); term != 4 || string(candidate) != "n1" {
		t.Fatalf("the vote is for %s in term %d", candidate, term)
	}
}

// The keys are private to the library, so only the library can show that they are the right ones.
func TestRaftsOwnVoteIsOneValue(t *testing.T) {
	f := open(t)
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = "a", "off"
	_, transport := raft.NewInmemTransport("n1")
	voter, err := raft.NewRaft(config, &raft.MockFSM{}, f.Store, f.Store, f.Store, transport)
	f.must(err)
	_, candidate := raft.NewInmemTransport("n2")
	candidate.Connect("n1", transport)
	var answer raft.RequestVoteResponse
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("n2")}
	f.must(candidate.RequestVote("a", "n1", &raft.RequestVoteRequest{RPCHeader: header, Term: 7}, &answer))
	f.must(voter.Shutdown().Error())
	if term, name, err := f.readNumber([]byte(voteKey)); !answer.Granted || err != nil || term != 7 || string(name) != "n2" {
		t.Fatalf("the vote is for %s in term %d: %v", name, term, err)
	}
}

func TestLogIsCutByBytesAndNeverPastTheSnapshot(t *testing.T) {
	f := open(t)
	const size = 100 << 10
	f.grow(1, 100, 1, size-entryOverhead)
	f.must(f.CutBefore(90))
	f.expect(1, 100, 1)

	f.state.applied = 80
	f.must(f.snapshotAt(80, 1))
	if got := f.Unsnapshotted(); got != 20*size || f.state.synced != 80 {
		t.Fatalf("%d bytes follow the snapshot, and the state is durable up to %d", got, f.state.synced)
	}
	f.must(f.CutBefore(f.Tail(50 * size)))
	f.expect(51, 100, 1)
	f.must(f.CutBefore(f.Tail(0)))
	f.expect(80, 100, 1)
}

func TestReplacedTailIsNotServedFromTheCache(t *testing.T) {
	f := open(t)
	f.grow(1, 10, 1, 10)
	f.must(f.DeleteRange(6, 10))
	f.grow(6, 7, 2, 10)
	if got := f.Unsnapshotted(); got != 7*(10+entryOverhead) {
		t.Fatalf("the log counts %d bytes", got)
	}
	if err := f.StoreLog(&raft.Log{Index: 9, Term: 2}); err == nil {
		t.Fatal("the log took a gap")
	}
	f.expect(1, 7, 2)
}

func TestCacheIsBoundedInBytes(t *testing.T) {
	f := open(t)
	f.grow(1, 12, 1, 1<<20)
	var entry raft.Log
	if f.must(f.GetLog(1, &entry)); f.cache.bytes > cacheBytes || f.cache.get(12) == nil || len(entry.Data) != 1<<20 {
		t.Fatalf("the cache holds %d bytes", f.cache.bytes)
	}
}

func TestSnapshotNeedsADurableState(t *testing.T) {
	f := open(t)
	f.grow(1, 10, 1, 10)
	f.state.applied = 5
	if f.snapshotAt(6, 1) == nil {
		t.Fatal("a snapshot was taken ahead of the state")
	}
	f.state.syncErr = errors.New("disk")
	if f.snapshotAt(5, 1) == nil {
		t.Fatal("a snapshot was taken of a state that is not durable")
	}
	f.state.syncErr = nil
	f.must(f.snapshotAt(5, 1))
	if f.snapshotAt(4, 1) == nil {
		t.Fatal("a snapshot replaced a later one")
	}
	f.must(f.Close())
	if _, err := Open(f.path, &fakeState{applied: 4}, nil); err == nil || !strings.Contains(err.Error(), "relies on it up to entry 5") {
		t.Fatalf("opening with an older state gave %v", err)
	}
}

func TestInstalledSnapshotAlignsTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		index, term, first, last uint64
		stale                    bool
	}{
		"the log leads to it":     {index: 8, term: 1, first: 1, last: 10},
		"the log ends before it":  {index: 20, term: 2, first: 20, last: 20},
		"the log ends beside it":  {index: 10, term: 2, first: 10, last: 10, stale: true},
		"the log runs on past it": {index: 8, term: 2, first: 8, last: 8, stale: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := open(t)
			f.grow(1, 10, 1, 10)
			f.state.applied = c.index
			f.must(f.snapshotAt(c.index, c.term))
			if stale := len(f.Stale()) > 0; stale != c.stale {
				t.Fatalf("Raft is to be restarted: %v", stale)
			}
			f.expect(c.first, c.last, c.term)
		})
	}
}

func TestCrashBeforeTheLogWasAlignedIsMendedAtTheStart(t *testing.T) {
	f := open(t)
	f.state.applied = 8
	f.must(f.snapshotAt(8, 2))
	f.must(f.DeleteRange(8, 8))
	f.grow(1, 10, 1, 10)
	f.reopen()
	f.expect(8, 8, 2)
}

func TestFailedWriteIsReported(t *testing.T) {
	f := open(t)
	f.must(f.Close())
	if f.StoreLog(&raft.Log{Index: 1, Term: 1}) == nil || f.Err() == nil {
		t.Fatal("a write to a closed file went unnoticed")
	}
	<-f.Failed()
}
