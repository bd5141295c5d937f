package node

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func (s *testMember) awaitExpiryHealth(state ExpiryState, text string) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, s.name+" says of expiry: "+text, func() bool {
		v := s.status().Expiry
		return v.State == state && strings.Contains(v.Summary, text)
	})
}

func TestExpiryHealthFollowsClocksAndLeaders(t *testing.T) {
	r := startTestCluster(t, 3)
	leader := r.leader()
	leader.put("ada", lasting(30*time.Minute))
	s, other := r.others(leader)[0], r.others(leader)[1]
	s.awaitExpiryHealth(KeepingUp, "keeping up")

	s.wall.Set(time.Hour)
	s.awaitExpiryHealth(ClockTrouble, "working, but the clocks disagree")
	if status := s.status(); status.evidence.confirmed && status.Backlog > 0 {
		t.Fatalf("a member whose clock is ahead finds %q", status.Expiry.Summary)
	}
	other.wall.Set(2 * time.Hour)
	s.awaitExpiryHealth(ClockTrouble, "stopped: ")
	r.passTime(0)
	s.awaitExpiryHealth(KeepingUp, "keeping up")

	r.isolate(s)
	s.awaitExpiryHealth(NoLeader, "as far as "+s.name+" can tell: it knows no leader, and reaches 1 of 3 voters")
	other.awaitExpiryHealth(KeepingUp, "keeping up")
}

func TestExpiryHealthOfALoneMember(t *testing.T) {
	s := startTestCluster(t, 1).members[0]
	s.put("ada", nil)
	s.wall.Set(-time.Hour)
	s.awaitExpiryHealth(ClockTrouble, "lapse clock reset")

	founder := newTestCluster(t, 3).members[0]
	founder.launch()
	founder.awaitExpiryHealth(NoLeader, "not yet in a cluster")
}

func TestVerdictTellsAllThatItFindsGravestFirst(t *testing.T) {
	const now ttl.Time = 100_000
	busy := fsm.Summary{Settings: &pb.Collection{Name: "busy"}, Backlog: 7, BacklogSince: now - 1}
	paused := func(name string) fsm.Summary {
		return fsm.Summary{Settings: &pb.Collection{Name: name, Paused: true, SweepRate: 1}, Paced: true, Backlog: 10, Invalid: 1}
	}
	cascade := fsm.Summary{Settings: &pb.Collection{Name: "lines", SweepRate: 10}, Paced: true, Backlog: 51, BacklogSince: ttl.Never}
	confirmed := func(collections ...fsm.Summary) evidence {
		return evidence{self: "n1", confirmed: true, now: now, collections: collections}
	}
	for _, test := range []struct {
		status Status
		want   Verdict
	}{
		{Status{Backlog: 7, evidence: confirmed(busy)}, Verdict{KeepingUp, "working, with 7 due and being removed"}},
		{Status{evidence: confirmed(cascade)}, Verdict{RateLimited, "working, but a sweep rate holds back 51 due in lines"}},
		{Status{BacklogAge: time.Minute, evidence: confirmed(paused("a"), paused("b"), busy)}, Verdict{Behind,
			"working, but the sweeper is 1m0s behind, with 7 due; the sweep is paused in a and 1 more, with 20 due; " +
				"a rule cannot expire 2 with an invalid value, in a and 1 more (lapse policy invalid a)"}},
		// Its own backlog says nothing of a cluster whose other members serve.
		{Status{BacklogAge: time.Minute, Members: []MemberStatus{{Voter: true, Reachable: true, Healthy: true}}, evidence: evidence{self: "n1"}},
			Verdict{Unknown, "unknown: n1 could not confirm with a leader that it is up to date; ask again, or ask another member"}},
	} {
		if got := test.status.verdict(); got != test.want {
			t.Errorf("got %v, want %v", got, test.want)
		}
	}
}
