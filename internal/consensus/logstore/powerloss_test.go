//go:build powerloss

package logstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/lapse/lapse/internal/base/inject/powerloss"
)

// poweredFixture is a store on a file that can lose its unsynced writes.
type poweredFixture struct {
	*fixture
	file *powerloss.File
}

func openPowered(t *testing.T) poweredFixture {
	f := poweredFixture{fixture: &fixture{t: t, path: filepath.Join(t.TempDir(), "raft.db"), state: &fakeState{}}}
	var err error
	f.file, err = powerloss.Track(f.path)
	f.must(err)
	f.Store, err = Open(f.path, f.state, nil)
	f.must(err)
	t.Cleanup(func() {
		f.file.Close()
		f.must(f.Close())
	})
	return f
}

// restart opens the store on what the disk and the state held when the power was cut.
func (f poweredFixture) restart() {
	f.t.Helper()
	f.must(f.Close())
	f.must(f.file.RestorePower())
	f.state.applied = f.state.synced
	store, err := Open(f.path, f.state, nil)
	f.must(err)
	f.Store = store
}

// contents describes all that Raft can read from the store.
func (f poweredFixture) contents() string {
	var text strings.Builder
	term, termErr := f.GetUint64([]byte("CurrentTerm"))
	voteTerm, voteErr := f.GetUint64([]byte(voteTermKey))
	candidate, candidateErr := f.Get([]byte(voteCandidateKey))
	for _, err := range []error{termErr, voteErr, candidateErr} {
		if !errors.Is(err, raftboltdb.ErrKeyNotFound) {
			f.must(err)
		}
	}
	fmt.Fprintf(&text, "term %d, vote for %q in term %d", term, candidate, voteTerm)
	snapshots, err := f.List()
	f.must(err)
	for _, snapshot := range snapshots {
		fmt.Fprintf(&text, ", snapshot %s of %v", snapshot.ID, snapshot.Configuration.Servers)
	}
	first, last := f.bounds()
	sum := crc32.NewIEEE()
	for index := max(first, 1); index <= last; index++ {
		var entry raft.Log
		f.must(f.GetLog(index, &entry))
		sum.Write(append(entryHead(&entry), entry.Data...))
	}
	fmt.Fprintf(&text, ", entries %d to %d with checksum %x", first, last, sum.Sum32())
	return text.String()
}

// distinctEntries returns entries of many sizes, each with data of its own.
func distinctEntries(from, through, term uint64) (entries []*raft.Log) {
	for index := from; index <= through; index++ {
		entries = append(entries, &raft.Log{Index: index, Term: term, Data: bytes.Repeat(fmt.Append(nil, index, term), int(index*index%997))})
	}
	return entries
}

// change is one call of Raft's or of the node's. It is acknowledged if it returns nil.
type change struct {
	name string
	make func(poweredFixture) error
}

func appending(from, through, term uint64) func(poweredFixture) error {
	return func(f poweredFixture) error { return f.StoreLogs(distinctEntries(from, through, term)) }
}

func staging(from, through, term uint64) func(poweredFixture) error {
	return func(f poweredFixture) error {
		return cmp.Or(f.Stage(distinctEntries(from, through, term), func() {}), f.AwaitDurable(through))
	}
}

func settingTerm(term uint64) func(poweredFixture) error {
	return func(f poweredFixture) error { return f.SetUint64([]byte("CurrentTerm"), term) }
}

func voting(term uint64, candidate string) func(poweredFixture) error {
	return func(f poweredFixture) error {
		return cmp.Or(f.SetUint64([]byte(voteTermKey), term), f.Set([]byte(voteCandidateKey), []byte(candidate)))
	}
}

func snapshotting(index, term uint64) func(poweredFixture) error {
	return func(f poweredFixture) error {
		f.state.applied = index
		return f.snapshotAt(index, term)
	}
}

// changes has every kind of write that the store makes.
var changes = []change{
	{"the first term", settingTerm(1)},
	{"the first vote", voting(1, "n1")},
	{"the first entries", appending(1, 20, 1)},
	{"a staged write", staging(21, 30, 1)},
	{"a later term", settingTerm(2)},
	{"a later vote", voting(2, "n2")},
	{"the removal of a conflicting tail", func(f poweredFixture) error { return f.DeleteRange(25, 30) }},
	{"the entries in its place", appending(25, 40, 2)},
	{"a snapshot inside the log", snapshotting(35, 2)},
	{"a cut", func(f poweredFixture) error { return f.CutBefore(30) }},
	{"a staged write into freed pages", staging(41, 50, 2)},
	{"a snapshot that conflicts with the log", snapshotting(45, 3)},
	{"the entries after it", appending(46, 55, 3)},
	{"a snapshot beyond the log", snapshotting(90, 4)},
	{"a single entry", appending(91, 91, 4)},
}

// contentsByChange returns what a store holds before each change, and after the last, if the power stays on.
func contentsByChange(t *testing.T) []string {
	f := openPowered(t)
	all := []string{f.contents()}
	for _, c := range changes {
		f.must(c.make(f))
		if slices.Contains(all, f.contents()) {
			t.Fatalf("%s has changed nothing", c.name)
		}
		all = append(all, f.contents())
	}
	return all
}

func TestPowerFailureKeepsEveryAcknowledgedChange(t *testing.T) {
	want, f := contentsByChange(t), openPowered(t)
	for i, c := range changes {
		f.must(c.make(f))
		f.file.CutPower(powerloss.Survival{})
		if f.restart(); f.contents() != want[i+1] {
			t.Fatalf("an acknowledged write was lost: after %s the store holds\n%s, want\n%s", c.name, f.contents(), want[i+1])
		}
	}
}

// The power fails in each sync of each change, and none, all or a seeded part of the unsynced sectors survive.
func TestPowerFailureDuringAChangeKeepsAllOfItOrNone(t *testing.T) {
	want := contentsByChange(t)
	survivals := []powerloss.Survival{{}, {Share: 1}}
	for seed := range uint64(6) {
		survivals = append(survivals, powerloss.Survival{Share: float64(seed+1) / 7, Seed: seed})
	}
	for i, c := range changes {
		var undone, done bool
		for sync, interrupted := 1, true; interrupted && !t.Failed(); sync++ {
			for _, survival := range survivals {
				t.Run(fmt.Sprintf("%s/sync %d/%.2f survives", c.name, sync, survival.Share), func(t *testing.T) {
					f := openPowered(t)
					for _, earlier := range changes[:i] {
						f.must(earlier.make(f))
					}
					f.file.CutPowerAtSync(sync, survival)
					err := c.make(f)
					if interrupted = f.file.Off(); !interrupted { // The change has fewer syncs.
						f.must(err)
						return
					}
					if err == nil {
						t.Fatal("the change was acknowledged although its sync failed")
					}
					f.restart()
					switch got := f.contents(); got {
					case want[i]:
						undone = true
						f.must(c.make(f))
					case want[i+1]:
						done = true
					default:
						t.Fatalf("the store holds\n%s, want\n%s or\n%s", got, want[i], want[i+1])
					}
					for _, later := range changes[i+1:] {
						f.must(later.make(f))
					}
					if f.reopen(); f.contents() != want[len(changes)] {
						t.Fatalf("after the remaining changes the store holds\n%s, want\n%s", f.contents(), want[len(changes)])
					}
				})
			}
		}
		if !undone || !done {
			t.Fatalf("the power did not fail on both sides of %s: before it %v, after it %v", c.name, undone, done)
		}
	}
}

func TestPowerFailureTakesAStagedWriteThatWasNeverCalledDurable(t *testing.T) {
	f := openPowered(t)
	f.must(appending(1, 5, 1)(f))
	before := f.contents()
	f.file.HoldSyncs()
	f.must(f.Stage(distinctEntries(6, 9, 1), func() {}))
	durable, termSaved := make(chan error, 1), make(chan error, 1)
	go func() { durable <- f.AwaitDurable(6) }()
	go func() { termSaved <- settingTerm(2)(f) }()
	for f.file.HeldSyncs() == 0 && len(durable) == 0 {
		runtime.Gosched()
	}
	f.must(f.AwaitDurable(5))
	f.must(f.GetLog(9, &raft.Log{}))
	f.file.CutPower(powerloss.Survival{})
	if entryErr, termErr := <-durable, <-termSaved; entryErr == nil || termErr == nil {
		t.Fatalf("without a sync, the staged write gave %v, and a term after it gave %v", entryErr, termErr)
	}
	if f.restart(); f.contents() != before {
		t.Fatalf("the store holds\n%s, want\n%s", f.contents(), before)
	}
}
