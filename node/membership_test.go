package node

import (
	"slices"
	"testing"
	"time"

	"github.com/lapse/lapse/model/errcode"
)

func voterIDs(s *testMember) (ids []string) {
	for _, m := range s.leaderState.Load().Raft.Voters() {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestFoundersWaitForAllOfThem(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	n1, n2, n3 := r.members[0], r.members[1], r.members[2]
	n1.launch()
	n2.launch()
	n1.awaitLog("waiting for the founding members n3")
	if _, err := n1.Do(within(t, 50*time.Millisecond), writeOf(putOp("a", nil, nil))); !errcode.Is(err, errcode.Unavailable) || n1.status().ClusterID != "" {
		t.Fatalf("two of three founders made cluster %q, and a write gave %v", n1.status().ClusterID, err)
	}
	n3.launch()
	r.awaitReady(n1, n2, n3)
	for _, s := range r.members {
		if s.status().ClusterID != n1.status().ClusterID || len(voterIDs(s)) != 3 {
			t.Fatalf("%s is in %+v, and n1 in %+v", s.name, s.status(), n1.status())
		}
	}
}

func TestFoundersThatDisagreeSaySo(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 2)
	r.members[1].config.Cluster.Voters = []string{"n1", "n2", "n3"}
	r.members[0].launch()
	r.members[1].launch()
	r.members[0].awaitLog("make them the same")
	if id := r.members[0].status().ClusterID; id != "" {
		t.Fatalf("they founded cluster %s", id)
	}
}

func TestSlowFounderIsKnownByItsID(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	slow := r.members[2]
	// It answers the others, but cannot ask them, so they found without it.
	r.isolate(slow)
	r.members[0].network.Set(nil)
	r.members[1].network.Set(nil)
	slow.launch()
	r.start(r.members[0], r.members[1])
	r.members[0].put("ada", nil)
	r.isolate()
	r.awaitReady(slow)
	if slow.get("ada") == nil || slow.logged("founded") > 0 || r.leader().logged("added a member") > 0 {
		t.Fatal("the slow founder did not simply take its place")
	}
	r.verify()
}

func TestLaterMemberVotesOnlyOnceCaughtUp(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1, shortLog)
	first := r.members[0]
	first.fill("old", 500, 200, nil)
	second, third := r.add("n2"), r.add("n3")
	r.start(second, third)
	if first.logged("added a member") != 2 || first.logged("made a member a voter") != 2 || len(voterIDs(r.leader())) != 3 {
		t.Fatalf("the voters are %v", voterIDs(r.leader()))
	}
	r.verify()
	first.halt()
	if records := third.summary().Records; records != 500 {
		t.Fatalf("the later members hold %d records, want 500", records)
	}
}

func TestNameInUseIsRefused(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	before := voterIDs(r.leader())
	twin := r.add("n2")
	twin.launch()
	twin.awaitFailure("has a running member named n2")
	if after := voterIDs(r.leader()); !slices.Equal(before, after) {
		t.Fatalf("the voters went from %v to %v", before, after)
	}
}

func TestWipedMemberReturnsAsANewOne(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	r.leader().put("ada", nil)
	wiped := r.others(r.leader())[0]
	oldID := wiped.id
	wiped.wipe()
	r.start(wiped)
	if voters := voterIDs(r.leader()); len(voters) != 3 || slices.Contains(voters, oldID) || !slices.Contains(voters, wiped.id) {
		t.Fatalf("the voters are %v; the old id was %s and the new one is %s", voters, oldID, wiped.id)
	}
	r.verify()
}

// A write is on the leader and one follower. That follower is wiped and the
// leader dies. If the empty member could vote, the third would win without the write.
func TestWipedMemberCannotVoteAWriteAway(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	wiped, behind := r.others(leader)[0], r.others(leader)[1]
	behind.halt()
	leader.put("ada", nil)
	leader.halt()
	wiped.wipe()
	wiped.launch()
	behind.launch()
	wiped.awaitLog("found the cluster")
	if _, err := behind.Do(t.Context(), writeOf(putOp("bob", nil, nil))); !errcode.Is(err, errcode.Unavailable) {
		t.Fatalf("a write without a true majority gave %v", err)
	}
	leader.launch()
	r.awaitReady(r.members...)
	if behind.get("ada") == nil {
		t.Fatal("an acknowledged write is lost")
	}
	r.verify()
}

func TestClusterReturnsOnOtherAddresses(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	r.leader().put("ada", lasting(time.Hour))
	// The members swap ports, as containers do addresses.
	first := r.members[0].config.Cluster
	for i, s := range r.members {
		s.halt()
		next := first
		if i < 2 {
			next = r.members[i+1].config.Cluster
		}
		s.config.Cluster.Peer, s.config.Cluster.Gossip = next.Peer, next.Gossip
	}
	r.start(r.members...)
	if r.members[0].get("ada") == nil {
		t.Fatal("the record is lost")
	}

	// One moves while the others still take it for alive at its old address.
	moved := r.others(r.leader())[0]
	moved.halt()
	moved.move()
	r.start(moved)
	r.verify()
}

func TestMemberFindsTheOthersWithoutJoin(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	for _, s := range r.members {
		s.halt()
		s.config.Cluster.Join, s.config.Cluster.Voters = nil, nil
	}
	r.start(r.members...)
	r.verify()
}

func TestDirectoryOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	ours, theirs := startTestCluster(t, 3), startTestCluster(t, 1)
	ours.leader().put("ada", nil)
	stray := theirs.members[0]
	stray.halt()
	stray.config.Cluster.Join = ours.gossipAddresses()
	stray.launch()
	stray.awaitFailure("belongs to another cluster")
	for _, s := range ours.members {
		if s.Err() != nil || s.get("ada") == nil || len(s.status().Members) != 3 {
			t.Fatalf("%s has suffered from the stray member: %v", s.name, s.Err())
		}
	}
}

func TestStrayAtAMembersAddressDoesNotStopTheOthers(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1)
	first, second, third := r.members[0], r.add("n2"), r.add("n3")
	r.start(second, third)
	first.put("ada", nil)
	second.halt()
	third.halt()
	first.wipe()
	r.start(first)
	second.launch()
	second.awaitLog("met a member of another cluster")
	first.awaitLog("met a member of another cluster")
	r.start(third)
	if second.get("ada") == nil {
		t.Fatal("the record is lost")
	}
}
