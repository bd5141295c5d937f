package node

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/node/health"
)

func (s *testMember) awaitExpiryHealth(state health.State, text string) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.name+" says of expiry: "+text, func() bool {
		v := s.status().Expiry
		return v.State == state && strings.Contains(v.Summary, text)
	})
}

func TestExpiryHealthFollowsClocksAndLeaders(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	leader.put("ada", lasting(30*time.Minute))
	s, other := r.others(leader)[0], r.others(leader)[1]
	s.awaitExpiryHealth(health.KeepingUp, "keeping up")

	s.wall.Set(time.Hour)
	s.awaitExpiryHealth(health.ClockTrouble, "working, but the clocks disagree")
	if status := s.status(); status.evidence.Confirmed && status.Backlog > 0 {
		t.Fatalf("a member whose clock is ahead finds %q", status.Expiry.Summary)
	}
	other.wall.Set(2 * time.Hour)
	s.awaitExpiryHealth(health.ClockTrouble, "stopped: ")
	r.passTime(0)
	s.awaitExpiryHealth(health.KeepingUp, "keeping up")

	r.isolate(s)
	s.awaitExpiryHealth(health.NoLeader, "as far as "+s.name+" can tell: it knows no leader, and reaches 1 of 3 voters")
	other.awaitExpiryHealth(health.KeepingUp, "keeping up")
}

func TestExpiryHealthOfALoneMember(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	s.put("ada", nil)
	s.wall.Set(-time.Hour)
	s.awaitExpiryHealth(health.ClockTrouble, "lapse clock reset")

	founder := newTestCluster(t, 3).members[0]
	founder.launch()
	founder.awaitExpiryHealth(health.NoLeader, "not yet in a cluster")
}

func TestMembersAreListedOnceTheClusterHasFormed(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	first := r.members[0]
	first.launch()
	if s, err := first.Members(t.Context()); !errcode.Is(err, errcode.Unavailable) {
		t.Fatalf("a founder that is alone lists %v, %v", s.Members, err)
	}
	r.start(r.others(first)...)
	r.awaitReady(first)
	for _, other := range r.others(first) {
		other.halt()
	}
	eventually(t, "it has no leader", func() bool { return first.Leader() == "" })
	if s, err := first.Members(t.Context()); err != nil || len(s.Members) != 3 {
		t.Errorf("a member without a leader lists %v, %v", s.Members, err)
	}
}
