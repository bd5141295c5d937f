//go:build powerloss

package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	"go.uber.org/goleak"

	"github.com/lapse/lapse/internal/base/inject/powerloss"
	"github.com/lapse/lapse/node/proposer"
)

func init() {
	// It answers the syncs of the whole process, which cannot be undone.
	lastingGoroutines = append(lastingGoroutines, goleak.IgnoreAnyFunction("github.com/lapse/lapse/internal/base/inject/powerloss.listen"))
}

// poweredCluster is a cluster whose logs and states both lose their unsynced writes when the power fails.
type poweredCluster struct {
	*testCluster
	logFiles map[*testMember]*powerloss.File
}

func startPoweredCluster(t *testing.T, tune ...func(*Config)) poweredCluster {
	r := poweredCluster{newTestCluster(t, 3, tune...), map[*testMember]*powerloss.File{}}
	for _, s := range r.members {
		must(t, os.MkdirAll(s.config.Dir, 0o700))
		file, err := powerloss.Track(filepath.Join(s.config.Dir, "raft.db"))
		must(t, err)
		t.Cleanup(file.Close)
		r.logFiles[s], s.config.StateFS = file, vfs.NewCrashableMem()
	}
	r.start(r.members...)
	return r
}

// cutPower makes every later sync of the members' logs fail, and with that stops the members.
func (r poweredCluster) cutPower(survival powerloss.Survival, members ...*testMember) {
	for _, s := range members {
		r.logFiles[s].CutPower(survival)
	}
}

// restorePower leaves the members down, with only what their disks had kept.
func (r poweredCluster) restorePower(members ...*testMember) {
	for _, s := range members {
		s.losePower()
		must(r.t, r.logFiles[s].RestorePower())
	}
}

func (s *testMember) lastEntryHolds(text string) bool {
	var entry raft.Log
	return s.store.GetLog(s.lastIndex(), &entry) == nil && bytes.Contains(entry.Data, []byte(text))
}

func TestPowerFailureFindsNoWriteAcknowledgedBeforeTheFollowersSync(t *testing.T) {
	t.Parallel()
	writeWhileSyncsAreHeld(t, func(_, follower *testMember) *testMember { return follower })
}

func TestPowerFailureFindsNoWriteAcknowledgedBeforeTheLeadersSync(t *testing.T) {
	t.Parallel()
	writeWhileSyncsAreHeld(t, func(leader, _ *testMember) *testMember { return leader })
}

// writeWhileSyncsAreHeld has one of three members down, and holds the syncs of
// another. A write can then become durable on one member only. After a power
// failure the other two elect a leader, and must have every acknowledged write.
//
// No timing decides the outcome. The sync is held until the write has its answer,
// which in a correct cluster is a failure, when the leader gives up its term.
func writeWhileSyncsAreHeld(t *testing.T, choose func(leader, follower *testMember) *testMember) {
	r := startPoweredCluster(t, func(c *Config) { c.ElectionTimeout = 500 * time.Millisecond })
	absent := r.others(r.leader())[0]
	absent.halt()
	var held *testMember
	var key string
	var writeErr error
	// An election or an entry of the leader's own may come first. That round proves nothing, and is repeated.
	for round := 1; ; round++ {
		leader := r.leader()
		follower := r.others(leader, absent)[0]
		leader.put("before", nil)
		term := r.makeLeader(leader)
		held, key = choose(leader, follower), fmt.Sprint("held in round ", round)
		r.logFiles[held].HoldSyncs()
		_, writeErr = term.proposer.Submit(within(t, forever), writeOf(putOp(key, nil, nil)), proposer.Ordinary)
		eventually(t, "a sync is held", func() bool { return r.logFiles[held].HeldSyncs() > 0 })
		reached := writeErr == nil || r.others(held, absent)[0].lastEntryHolds(key)
		r.cutPower(powerloss.Survival{}, leader, follower)
		r.restorePower(leader, follower)
		if reached {
			break
		}
		if round == 5 {
			t.Fatalf("the write never reached the log, and last gave %v", writeErr)
		}
		r.start(leader, follower)
	}
	r.start(held, absent)
	switch survived := held.get(key) != nil; {
	case held.get("before") == nil:
		t.Fatal("an acknowledged write was lost: the one before the syncs were held")
	case survived:
		t.Fatal("a write has survived that neither member had synced")
	case writeErr == nil:
		t.Fatalf("an acknowledged write was lost: it was acknowledged before the sync of %s", held.name)
	}
	r.start(r.others(held, absent)...)
	r.verify()
}

func TestPowerFailureUnderLoadLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	r := startPoweredCluster(t, shortLog)
	var acknowledged sync.Map // revisions by key
	for round, c := range []struct {
		// spared is how many followers keep their power. They are down while the others recover.
		spared int
		share  float64
	}{{0, 0}, {1, 0}, {0, 0.5}, {1, 0.9}} {
		leader := r.leader()
		spared := r.others(leader)[:c.spared]
		failing, before := r.others(spared...), leader.lastIndex()
		ctx, stop := context.WithCancel(t.Context())
		var writers sync.WaitGroup
		var count atomic.Int64
		for writer := range 6 {
			through := r.members[writer%3].Node
			writers.Go(func() {
				for i := 0; ctx.Err() == nil; i++ {
					key := fmt.Sprintf("%d/%d/%d", round, writer, i)
					if result, err := through.Do(ctx, writeOf(putOp(key, bytes.Repeat([]byte(key), 50), nil))); err == nil {
						acknowledged.Store(key, result.Records[0].Revision)
						count.Add(1)
					}
				}
			})
		}
		eventually(t, "writes have been acknowledged", func() bool { return count.Load() >= 100 })
		leader.awaitCutPast(before)
		r.cutPower(powerloss.Survival{Share: c.share, Seed: uint64(round)}, failing...)
		stop()
		writers.Wait()
		r.restorePower(failing...)
		for _, s := range spared {
			s.halt()
		}
		r.start(failing...)
		leader = r.leader()
		for key, revision := range acknowledged.Range {
			if got := leader.get(key.(string)); got.GetRevision() != revision {
				t.Fatalf("an acknowledged write was lost: after round %d, %s has revision %d, want %d", round, key, got.GetRevision(), revision)
			}
		}
		r.start(spared...)
		r.verify()
	}
}
