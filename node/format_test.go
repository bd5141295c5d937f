package node

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/proposer"
)

func keepFormat(c *Config) { c.KeepFormat = true }

// wantFormat demands a format of the state and of the data directory of each running member.
func (r *testCluster) wantFormat(format uint32) {
	r.t.Helper()
	for _, s := range r.members {
		if s.Node == nil {
			continue
		}
		must(r.t, s.catchUp(r.t.Context()))
		saved, err := s.dir.Member()
		if must(r.t, err); s.machine.Format() != format || saved.Format != format || s.status().Format != format {
			r.t.Fatalf("%s has format %d in its state and %d in its directory, want %d", s.name, s.machine.Format(), saved.Format, format)
		}
	}
}

// wantFormatKept has the leader try to raise the format, and demands that status says why it did not.
func (r *testCluster) wantFormatKept(reason string) {
	r.t.Helper()
	leader := r.leader()
	r.makeLeader(leader).raiseFormat()
	r.wantFormat(pb.FirstFormat)
	if warnings := strings.Join(leader.status().Warnings, "\n"); !strings.Contains(warnings, "stays at format 1, without the features of format 2, because "+reason) {
		r.t.Fatalf("the warnings are %q, want %q", warnings, reason)
	}
}

func (r *testCluster) awaitFormatRaised() {
	r.t.Helper()
	eventually(r.t, "the format is raised", func() bool { return r.leader().machine.Format() == pb.MaxFormat })
	r.wantFormat(pb.MaxFormat)
}

func (s *testMember) restartWithoutKeepFormat() {
	s.halt()
	s.config.KeepFormat = false
	s.testCluster.start(s)
}

func TestNewClusterHasTheNewestFormatBeforeItIsReady(t *testing.T) {
	t.Parallel()
	for _, founders := range []int{1, 3} {
		r := newTestCluster(t, founders)
		for _, s := range r.members {
			s.launch()
		}
		for _, s := range r.members {
			if eventually(t, s.name+" is ready", s.Ready); s.machine.Format() != pb.MaxFormat {
				t.Fatalf("%s of %d is ready at format %d", s.name, founders, s.machine.Format())
			}
		}
		r.wantFormat(pb.MaxFormat)
	}
}

func TestLoneMemberRaisesTheFormatBeforeItIsReady(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1, keepFormat)
	r.members[0].put("ada", nil)
	r.wantFormatKept("n1 runs with --keep-format")
	r.members[0].restartWithoutKeepFormat()
	r.wantFormat(pb.MaxFormat)
}

func TestAnyMemberCanKeepTheFormat(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	voter := r.members[2]
	voter.config.KeepFormat = true
	r.start(r.members...)
	r.makeLeader(r.members[0])
	r.wantFormatKept("n3 runs with --keep-format")

	replica := r.add("r1")
	replica.config.Replica, replica.config.KeepFormat = true, true
	r.start(replica)
	voter.restartWithoutKeepFormat()
	r.wantFormatKept("r1 runs with --keep-format")

	// It might come back with an older release.
	replica.halt()
	r.wantFormatKept("r1 does not answer")
	must(t, voter.ChangeMembers(t.Context(), &pb.MemberChange{Kind: pb.MemberChange_KIND_REMOVE, Name: "r1"}))
	r.awaitFormatRaised()
}

func TestMemberThatJoinsBySnapshotRecordsTheFormat(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1, shortLog)
	first := r.members[0]
	raised := first.lastIndex()
	first.fill("code", 500, 200, nil)
	first.awaitCutPast(raised)
	joiner := r.add("n2")
	joiner.config.KeepFormat = true // It cannot lower the format.
	r.start(joiner)
	joiner.awaitLog("installed a snapshot")
	r.wantFormat(pb.MaxFormat)
}

func TestReleaseThatLacksTheFormatIsNotAdmitted(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	follower := r.others(leader)[0]
	for _, asked := range r.members {
		// It takes the name of a member, whom the leader would otherwise look at replacing.
		_, err := peerService{node: asked.Node}.Join(t.Context(), &pb.JoinRequest{Id: "old", Name: follower.name})
		if err = cluster.DecodeError(err); !errcode.Is(err, errcode.Invalid) || !strings.Contains(err.Error(), "runs lapse 1.0.0, which supports up to format 1; run lapse dev or later") {
			t.Errorf("%s answers %v", asked.name, err)
		}
	}
}

func TestCommandBeyondTheFormatIsRefusedAndStopsNobody(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, keepFormat)
	leader := r.leader()
	term, follower := r.makeLeader(leader), r.others(leader)[0]
	peer, err := follower.cluster.Peer(leader.id)
	must(t, err)
	unknown := writeOf(putOp("ada", nil, nil))
	unknown.GetWrite().Operations[0].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	tooNew := &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: 2}}}
	for _, c := range []struct {
		where string
		err   error
		want  string
	}{
		{"a follower", failure(follower.Do(t.Context(), unknown)), "field 99 of Operation, which " + follower.name + " does not know"},
		{"the leader, for a follower", failure(forward(t.Context(), peer, unknown)), "field 99 of Operation, which " + leader.name + " does not know"},
		{"the leader, for itself", term.do(t.Context(), unknown), "field 99 of Operation"},
		{"a follower", follower.awaitFormatFor(t.Context(), tooNew), "needs format 2, and the cluster has format 1"},
		{"the leader", failure(term.proposer.Submit(t.Context(), tooNew, proposer.Ordinary)), "needs format 2, and the cluster has format 1"},
	} {
		if !errcode.Is(c.err, errcode.Invalid) || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.where, c.err, c.want)
		}
	}
	follower.put("bob", nil)
	r.wantFormat(pb.FirstFormat)
	r.verify()
}

func TestFoundersThatRestartBeforeTheFirstElectionHaveTheNewestFormatWhenReady(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3)
	for _, s := range r.members {
		s.launch()
		s.halt()
	}
	r.start(r.members...)
	for _, s := range r.members {
		if s.machine.Format() != pb.MaxFormat {
			t.Fatalf("%s is ready at format %d", s.name, s.machine.Format())
		}
	}
}

func TestChangeOfMembersLeavesTheLockToATermThatHasNotOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		unopened := &term{Leadership: consensus.NotRunning(), ctx: ctx, opened: make(chan struct{}), membersLock: make(chan struct{}, 1)}
		go func() { _, _, _ = unopened.beginChange(ctx, "n2") }() // It ends with ctx.
		synctest.Wait()
		unlock, err := unopened.lockMembers(within(t, time.Second))
		must(t, err)
		unlock()
	})
}
