package node

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/ttl"
)

func (s *testMember) lastIndex() uint64 {
	last, _ := s.store.LastIndex()
	return last
}

func (s *testMember) awaitCutPast(index uint64) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.name+" has cut its log", func() bool {
		first, _ := s.store.FirstIndex()
		return first > index+1
	})
}

func TestFollowerThatCaughtUpBySnapshotSweepsAsLeader(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortLog, func(c *Config) { c.MaxClockOffset = time.Minute })
	away := r.others(r.leader())[0]
	left := away.lastIndex()
	away.halt()
	r.leader().fill("code", 1000, 200, lasting(time.Minute/2))
	for _, s := range r.others(away) {
		s.awaitCutPast(left)
	}
	r.start(away)
	// It is ready once it has the state, which is before it says so.
	away.awaitLog("installed a snapshot")
	r.verify()
	if away.logged("installed a snapshot") != 1 {
		t.Fatal("the follower did not catch up by one snapshot")
	}

	// It starts again from what it was sent.
	away.halt()
	r.start(away)
	r.makeLeader(away)
	// A step this small keeps the clocks in agreement, and so keeps the leader.
	r.passTime(time.Minute / 2)
	away.awaitDrained()
	eachOnce(t, away.expiries(), 1000)
}

// A deposed leader's log runs on past the snapshot that it is sent.
func TestStaleTailDoesNotSurviveASnapshot(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortLog, func(c *Config) { c.ElectionTimeout = time.Second })
	deposed := r.leader()
	term := r.makeLeader(deposed)
	r.isolate(deposed)
	shared := deposed.lastIndex()
	for range 60 {
		library(term).Barrier(0)
	}
	eventually(t, "the tail is written", func() bool { return deposed.lastIndex() >= shared+60 })
	deposed.halt()
	r.isolate()

	r.leader().fill("code", 500, 200, nil)
	for _, s := range r.others(deposed) {
		s.awaitCutPast(shared)
		if s.lastIndex() >= shared+60 {
			t.Fatal("the tail does not reach past the snapshot")
		}
	}
	// The leader still offers an append from before the cut, which would trim the tail.
	r.makeLeader(r.others(deposed, r.leader())[0])
	r.start(deposed)
	// The state arrives before Raft's snapshot does, and is enough to be ready.
	deposed.awaitLog("restarting Raft")
	deposed.put("ada", nil)
	if deposed.get("ada") == nil || deposed.logged("restarting Raft") != 1 || deposed.logged("installed a snapshot") != 1 {
		t.Fatal("the member did not recover by one snapshot and one restart of Raft")
	}
	r.verify()
}

func TestLogOutlastsASlowInstall(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortLog, longElectionTimeout)
	leader := r.leader()
	away := r.others(leader)[0]
	left := away.lastIndex()
	away.halt()
	leader.fill("old", 2000, 2000, nil)
	leader.awaitCutPast(left)
	leader.network.Set(map[string]inject.Link{away.config.Name: {Delay: 150 * time.Millisecond}})
	away.launch()
	for i := 0; away.logged("installed a snapshot") == 0; i++ {
		leader.fill(fmt.Sprint("new", i), 100, 200, nil)
	}
	r.isolate()
	r.awaitReady(away)
	if sent := away.logged("receiving a snapshot"); sent != 1 {
		t.Fatalf("it took %d snapshots to catch up", sent)
	}
	r.verify()
}

func TestLargestEntriesReplicate(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader := r.leader()
	away := r.others(leader)[0]
	away.halt()
	for i := range 5 {
		leader.write(putOp(fmt.Sprint(i), make([]byte, limit.Body), nil))
	}
	r.start(away)
	if got := away.get("4"); len(got.GetBody()) != limit.Body || away.logged("snapshot") > 0 {
		t.Fatalf("the follower has a body of %d bytes", len(got.GetBody()))
	}
	r.verify()
}

func TestIdleMemberTakesASnapshot(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1, func(c *Config) { c.Time = ttl.NewManual(time.Now()) }).members[0]
	s.put("ada", nil)
	var snapshots []*raft.SnapshotMeta
	eventually(t, "there is a snapshot", func() bool {
		snapshots, _ = s.store.List()
		return len(snapshots) > 0
	})
	if snapshots[0].Index != s.machine.Applied() || snapshots[0].Size != 0 {
		t.Fatalf("the snapshot is %+v, and the state is at %d", snapshots[0], s.machine.Applied())
	}
}
