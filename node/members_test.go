package node

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func (s *testMember) change(kind pb.MemberChange_Kind, name string) (err error) {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, "a change through "+s.name+" is answered", func() bool {
		err = s.ChangeMembers(s.testCluster.t.Context(), &pb.MemberChange{Kind: kind, Name: name})
		return !passing(err)
	})
	return err
}

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if !errcode.Is(err, errcode.ConditionFailed) || !strings.Contains(err.Error(), why) {
		t.Fatalf("the change gave %v, want a refusal with %q", err, why)
	}
}

// With two voters whose clocks disagree, neither could lead.
func TestMemberWithAWrongClockGetsNoVote(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1)
	first, second := r.members[0], r.add("n2")
	second.wall.Set(time.Hour)
	second.launch()
	first.awaitLog("added a member")
	var refusal error
	eventually(t, "n2 has started and caught up", func() bool {
		refusal = first.change(pb.MemberChange_KIND_PROMOTE, "n2")
		return refusal == nil || !strings.Contains(refusal.Error(), "does not answer") && !strings.Contains(refusal.Error(), "has not caught up")
	})
	refused(t, refusal, "the clock of n2 is")
	if first.put("ada", nil); len(voterIDs(first)) != 1 || second.Ready() {
		t.Fatalf("the voters are %v", voterIDs(first))
	}
	second.wall.Set(0)
	r.awaitReady(second)
}

func TestVoterWithAWrongClockIsNotReliedOn(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	wrong, right := r.others(leader)[0], r.others(leader)[1]
	wrong.wall.Set(-time.Hour)
	refused(t, leader.change(pb.MemberChange_KIND_REMOVE, right.name), "the clock of "+wrong.name)
	must(t, right.change(pb.MemberChange_KIND_REMOVE, wrong.name))
}

func TestVoterThatLagsIsUnhealthy(t *testing.T) {
	t.Parallel()
	term := &term{node: &Node{config: Defaults()}}
	behind := probeResult{Member: consensus.Member{Name: "n2"}, response: &pb.ProbeResponse{Applied: 9}}
	if problem := term.healthProblem(behind, 10); problem != "n2 has not caught up with the log" || term.healthProblem(behind, 9) != "" {
		t.Fatalf("one entry behind, the problem is %q", problem)
	}
}

func TestReadThatWaitsForAVoterEndsWithItsRemoval(t *testing.T) {
	r := startTestCluster(t, 2, longElectionTimeout)
	leader := r.leader()
	other, term := r.others(leader)[0], leader.leaderState.Load().term
	leader.put("ada", nil)
	leader.network.Set(map[string]inject.Link{other.name: inject.Cut()})
	ctx, read := within(t, forever), make(chan error, 1)
	go func() {
		_, err := term.readPoint(ctx)
		read <- err
	}()
	eventually(t, "the read waits", func() bool { return anyGoroutineIn("consensus.(*Leadership).Confirm") })
	must(t, term.reconfigure("removed", consensus.Member{ID: other.id}, term.Remove))
	must(t, <-read)
}

func TestLeaderThatWasRemovedWhileCutOffServesNothing(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	old := r.leader()
	old.put("ada", nil)
	r.isolate(old)
	successor := r.leader(r.others(old)...)
	must(t, successor.change(pb.MemberChange_KIND_REMOVE, old.name))
	r.isolate()
	old.awaitLog("has been removed from the cluster")
	for _, consistency := range []Consistency{Linearizable, Stale} {
		if _, err := old.Read(t.Context(), consistency, access.Need{}, func(*query.Reader) error { return nil }); !errcode.Is(err, errcode.Unavailable) || old.Ready() {
			t.Fatalf("a read of the removed member gave %v", err)
		}
	}
	// An operator who has no other address can still repeat the removal.
	must(t, old.change(pb.MemberChange_KIND_REMOVE, old.name))
}

func TestMemberThatIsAddedAsSoonAsRemovedGetsItsVoteBack(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	for _, s := range r.members {
		via := r.others(s)[0]
		must(t, via.change(pb.MemberChange_KIND_REMOVE, s.name))
		must(t, via.change(pb.MemberChange_KIND_ADD, s.name))
		eventually(t, s.name+" votes again", func() bool { return len(voterIDs(r.leader())) == 3 })
		r.awaitReady(s)
	}
	r.verify()
}
