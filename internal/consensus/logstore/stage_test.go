package logstore

import (
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
)

func TestStagedEntryIsReadAtOnceAndWrittenBeforeAnythingElse(t *testing.T) {
	f := open(t)
	var index uint64
	for name, next := range map[string]func() error{
		"a wait":   func() error { return f.AwaitDurable(index) },
		"a term":   func() error { return f.SetUint64([]byte("CurrentTerm"), 2) },
		"a cut":    func() error { return f.CutBefore(1) },
		"an entry": func() error { index++; return f.StoreLog(&raft.Log{Index: index, Term: 1}) },
		"a close":  func() error { f.reopen(); return nil },
	} {
		for _, size := range []int{1, cacheBytes} {
			index++
			staged := index
			var written atomic.Bool
			var read raft.Log
			f.must(f.Stage([]*raft.Log{{Index: staged, Term: 1, Data: make([]byte, size)}}, func() { written.Store(true) }))
			f.must(f.GetLog(staged, &read))
			f.must(next())
			if _, err := f.readEntry(staged, &read); err != nil || !written.Load() || len(read.Data) != size {
				t.Fatalf("after %s, an entry of %d bytes is not on the disk: %v", name, size, err)
			}
		}
	}
}

func TestNothingFollowsAStagedWriteThatFailed(t *testing.T) {
	f := open(t)
	f.must(f.bolt.Close())
	f.must(f.Stage([]*raft.Log{{Index: 1, Term: 1}}, func() {}))
	if f.AwaitDurable(1) == nil || f.Err() == nil || f.Stage([]*raft.Log{{Index: 2, Term: 1}}, func() {}) == nil {
		t.Fatal("the failure is not reported")
	}
}
