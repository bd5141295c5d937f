package node

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
)

func TestFollowerThatCannotSaveATermStopsWithTheReason(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	victim := r.others(leader)[0]
	leader.put("ada", nil)
	victim.get("ada")
	must(t, victim.store.Close())
	r.makeLeader(r.others(leader, victim)[0])
	victim.awaitFailure("the Raft log failed")
	victim.halt()
	r.start(victim)
	r.verify()
}

func TestLeaderThatCannotSaveATermStopsThoughAWriteWaitsForRaft(t *testing.T) {
	r := startTestCluster(t, 3)
	victim := r.leader()
	victim.put("ada", nil)
	term, candidate := r.makeLeader(victim), r.others(victim)[0]
	var calls sync.WaitGroup
	defer calls.Wait()
	// A filter runs in Raft's main loop. This one holds the loop just before it takes up the next term.
	var held atomic.Bool
	holding, release := context.WithCancel(t.Context())
	defer release()
	library(term).RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.RequestVoteRequest); ok {
			held.Store(true)
			<-holding.Done()
		}
		return false
	}))
	// The test sends the request itself, so that nothing else tells the leader of the term first.
	transport, to := private[raft.Transport](candidate.leaderState.Load().Raft, "transport"), raft.ServerID(victim.id)
	request := &raft.RequestVoteRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(candidate.id), Addr: []byte(candidate.name)},
		Term:      term.OwnTerm + 1, LeadershipTransfer: true,
	}
	calls.Go(func() { _ = transport.RequestVote(to, "", request, &raft.RequestVoteResponse{}) }) // The leader stops instead of voting.
	eventually(t, "Raft's main loop is held", held.Load)
	calls.Go(func() { _ = term.do(holding, tick()) }) // It cannot succeed.
	eventually(t, "a write waits for Raft", func() bool { return anyGoroutineIn("raft.(*Raft).ApplyLog") })
	must(t, victim.store.Close())
	release()
	victim.awaitFailure("the Raft log failed")
	eventually(t, "the write no longer waits", func() bool { return !anyGoroutineIn("raft.(*Raft).ApplyLog") })
	victim.halt()
	r.start(victim)
	r.verify()
}
