package node

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/consensus"
)

func TestDrainHandsOverToAVoterThatAnswers(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 5, longElectionTimeout)
	leader := r.leader()
	dead, stopping := r.others(leader)[0], r.others(leader)[1]
	dead.halt()
	stopping.Drain(t.Context())
	leader.Drain(t.Context())
	successor := leader.Leader()
	if successor == "" || successor == leader.name || successor == stopping.name || leader.Ready() {
		t.Fatalf("after draining, %s follows %q", leader.name, successor)
	}
	leader.put("ada", nil)
}

func TestLoneMemberDrainsAtOnce(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	s.Drain(t.Context())
	if s.logged("stopping before") > 0 || s.Ready() {
		t.Fatal("it has waited for a successor, or is still ready")
	}
}

// Transfers to a dead follower leave one blocked inside Raft, which then refuses every write.
func TestWedgedTransferIsRecoveredFrom(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, func(c *Config) { c.ElectionTimeout = time.Second })
	leader := r.leader()
	dead := r.others(leader)[0]
	to := consensus.Member{ID: dead.id, Name: dead.name}
	dead.halt()
	leader.put("ada", nil)
	term := r.makeLeader(leader)
	eventually(t, "Raft is wedged", func() bool {
		return errors.Is(term.Transfer(t.Context(), to), raft.ErrLeadershipTransferInProgress) &&
			errors.Is(library(term).Barrier(0).Error(), raft.ErrLeadershipTransferInProgress)
	})
	leader.put("bob", nil)
	if leader.logged("a transfer of the lead has not ended") != 1 {
		t.Fatal("the write went through without Raft being restarted")
	}
	r.start(dead)
	r.makeLeader(leader)
	leader.put("cy", nil)
	r.verify()
}

func TestRapidChangesOfLeaderLeaveOneTermRunning(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	var terms []*term
	for i := range 15 {
		terms = append(terms, r.makeLeader(r.members[i%3]))
	}
	for _, old := range terms[:len(terms)-1] {
		eventually(t, "an old term has ended", func() bool { return old.ctx.Err() != nil })
	}
	r.members[0].put("code", lasting(time.Millisecond))
	r.members[1].awaitExpiry("code")
}
