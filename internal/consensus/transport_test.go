package consensus

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/datadir"
	"github.com/lapse/lapse/testkit/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair is two members that have founded a cluster, with a transport each.
type pair struct {
	leader, follower *cluster.Cluster
	out, in          *transport
	to               raft.ServerID
	deposed          atomic.Bool
	// disk, if set, is the leader's own write.
	disk func(index uint64) error
}

func (p *pair) replicatesTo(uint64, string) bool                { return !p.deposed.Load() }
func (p *pair) stalled() bool                                   { return false }
func (p *pair) sendState(context.Context, string, uint64) error { return nil }

func (p *pair) awaitDurable(index uint64) error {
	if p.disk == nil {
		return nil
	}
	return p.disk(index)
}

// startMember runs the gossip and the peer port of a member with an empty data directory.
func startMember(t *testing.T, name string, config cluster.Config) *cluster.Cluster {
	dir, err := datadir.Open(t.TempDir())
	must(t, err)
	self, err := dir.Member()
	must(t, err)
	self.Name = name
	c, err := cluster.Start(config, dir, self, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
		must(t, dir.Close())
	})
	return c
}

func (p *pair) openTransport(c *cluster.Cluster) *transport {
	return newTransport(c, p, time.Millisecond, slog.New(slog.DiscardHandler), hclog.NewNullLogger())
}

func startPair(t *testing.T) *pair {
	ports, err := testcluster.ClaimPorts()
	must(t, err)
	t.Cleanup(func() { must(t, ports.Release()) })
	names, gossip := []string{"n1", "n2"}, []string{ports.Next(), ports.Next()}
	var members []*cluster.Cluster
	for i, name := range names {
		members = append(members, startMember(t, name, cluster.Config{Peer: ports.Next(), Gossip: gossip[i], Join: gossip, Voters: names}))
	}
	p := &pair{leader: members[0], follower: members[1], to: raft.ServerID(members[1].Self().ID)}
	<-p.leader.Established()
	<-p.follower.Established()
	p.out, p.in = p.openTransport(p.leader), p.openTransport(p.follower)
	t.Cleanup(func() {
		must(t, p.out.Close())
		must(t, p.in.Close())
	})
	return p
}

func (p *pair) send(req raft.AppendEntriesRequest) <-chan error {
	done := make(chan error, 1)
	req.Addr = []byte("n1")
	go func() { done <- p.out.AppendEntries(p.to, "n2", &req, &raft.AppendEntriesResponse{}) }()
	return done
}

// accept plays the follower's main loop for one append.
func (p *pair) accept() *raft.AppendEntriesRequest {
	rpc := <-p.in.Consumer()
	rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
	return rpc.Command.(*raft.AppendEntriesRequest)
}

func entries(from, through uint64, size int) (all []*raft.Log) {
	for index := from; index <= through; index++ {
		all = append(all, &raft.Log{Index: index, Term: 3, Data: make([]byte, size)})
	}
	return all
}

func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	p := startPair(t)
	p.in.SetHeartbeatHandler(func(rpc raft.RPC) {
		t.Error("a heartbeat took the fast path")
		rpc.Respond(&raft.AppendEntriesResponse{}, nil)
	})
	done := p.send(raft.AppendEntriesRequest{Term: 3})
	select {
	case rpc := <-p.in.Consumer():
		rpc.Respond(&raft.AppendEntriesResponse{}, nil)
		must(t, <-done)
	case err := <-done:
		t.Fatalf("the heartbeat ended with %v", err)
	}
}

func TestLargeAppendGoesInPiecesThatCommitNoFurtherThanTheyReach(t *testing.T) {
	p := startPair(t)
	done := p.send(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 10, PrevLogTerm: 2, Entries: entries(11, 15, appendBytes*2/5), LeaderCommitIndex: 99})
	for _, want := range []struct{ prev, prevTerm, count, commit uint64 }{{10, 2, 2, 12}, {12, 3, 2, 14}, {14, 3, 1, 15}} {
		got := p.accept()
		if got.PrevLogEntry != want.prev || got.PrevLogTerm != want.prevTerm || len(got.Entries) != int(want.count) || got.LeaderCommitIndex != want.commit {
			t.Fatalf("a piece has %d entries after %d and commits %d, want %+v", len(got.Entries), got.PrevLogEntry, got.LeaderCommitIndex, want)
		}
	}
	must(t, <-done)
	if needed := p.out.oldestNeeded(3); needed != 15 {
		t.Fatalf("the follower needs the log from %d", needed)
	}
}

func TestFollowerBusyWithALargeAppendKeepsTheLease(t *testing.T) {
	p := startPair(t)
	appended := p.send(raft.AppendEntriesRequest{Term: 3, Entries: entries(1, 1, largeAppend)})
	writing := <-p.in.Consumer()
	// The follower's main loop takes nothing more until it has answered.
	must(t, <-p.send(raft.AppendEntriesRequest{Term: 3}))
	writing.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
	must(t, <-appended)
	if got := p.accept(); len(got.Entries) != 0 {
		t.Fatalf("in place of the heartbeat came %+v", got)
	}
}

func TestCommitIsAnnouncedOnlyInItsOwnTerm(t *testing.T) {
	p := startPair(t)
	done := p.send(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 10, PrevLogTerm: 3, Entries: entries(11, 12, 1), LeaderCommitIndex: 10})
	p.accept()
	must(t, <-done)

	p.out.announceCommit(4, 12, false)
	f := p.out.follower(p.to)
	f.mu.Lock()
	_, due := f.announcement()
	f.mu.Unlock()
	if due {
		t.Fatal("a commit of term 4 would be announced for the entries of term 3")
	}
	p.out.announceCommit(3, 20, true)
	if got := p.accept(); got.Term != 3 || got.PrevLogEntry != 12 || got.LeaderCommitIndex != 12 || len(got.Entries) != 0 {
		t.Fatalf("the announcement is %+v", got)
	}
}

// Raft sees no failure, so it has nothing to back off from.
func TestAppendWaitsForAFollowerToReturn(t *testing.T) {
	p := startPair(t)
	must(t, p.in.Close())
	if <-p.send(raft.AppendEntriesRequest{Term: 3}) == nil {
		t.Fatal("a heartbeat reached a follower that is away")
	}
	done := p.send(raft.AppendEntriesRequest{Term: 3, Entries: entries(1, 1, 1)})
	select {
	case err := <-done:
		t.Fatalf("the append gave up with %v", err)
	case <-time.After(10 * appendRetryPause):
	}
	p.in = p.openTransport(p.follower)
	p.accept()
	must(t, <-done)

	must(t, p.in.Close())
	p.deposed.Store(true)
	if <-p.send(raft.AppendEntriesRequest{Term: 3, Entries: entries(1, 1, 1)}) == nil {
		t.Fatal("an append of a deposed leader succeeded")
	}
}

func TestPreVoteSurvivesARestartOfTheVoter(t *testing.T) {
	p := startPair(t)
	for range 2 {
		go func(in *transport) {
			rpc := <-in.Consumer()
			rpc.Respond(&raft.RequestPreVoteResponse{Granted: true}, nil)
		}(p.in)
		var response raft.RequestPreVoteResponse
		if err := p.out.RequestPreVote(p.to, "n2", &raft.RequestPreVoteRequest{Term: 4}, &response); err != nil || !response.Granted {
			t.Fatalf("the pre-vote gave %+v, %v", response, err)
		}
		must(t, p.in.Close())
		p.in = p.openTransport(p.follower)
	}
}

func TestCloseEndsACallToAFrozenMember(t *testing.T) {
	p := startPair(t)
	done := p.send(raft.AppendEntriesRequest{Term: 3, Entries: entries(1, 1, 1)})
	<-p.in.Consumer()
	must(t, p.out.Close())
	if err := <-done; err == nil || strings.Contains(err.Error(), "timeout") {
		t.Fatalf("the call ended with %v", err)
	}
}

func TestFollowersAnswerCountsOnlyOnceTheLeaderHasWritten(t *testing.T) {
	p := startPair(t)
	p.deposed.Store(true) // So that a failure is not tried again.
	for _, written := range []error{errors.New("the disk failed"), nil} {
		var awaited uint64
		p.disk = func(index uint64) error {
			awaited = index
			return written
		}
		done := p.send(raft.AppendEntriesRequest{Term: 3, PrevLogEntry: 10, PrevLogTerm: 3, Entries: entries(11, 12, 1)})
		p.accept()
		if err := <-done; !errors.Is(err, written) || awaited != 12 {
			t.Fatalf("the append gave %v after a wait for entry %d, which gave %v", err, awaited, written)
		}
	}
}

func TestRefusedPreVoteIsAskedForAgain(t *testing.T) {
	p := startPair(t)
	var resp raft.RequestPreVoteResponse
	done := make(chan error, 1)
	go func() { done <- p.out.RequestPreVote(p.to, "n2", &raft.RequestPreVoteRequest{Term: 4}, &resp) }()
	for _, granted := range []bool{false, true} {
		select {
		case rpc := <-p.in.Consumer():
			rpc.Respond(&raft.RequestPreVoteResponse{Term: 3, Granted: granted}, nil)
		case err := <-done:
			t.Fatalf("it ended with %+v, %v", resp, err)
		}
	}
	if must(t, <-done); !resp.Granted {
		t.Fatal("Raft is told of the first answer")
	}
}
