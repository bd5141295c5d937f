package node

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

func TestWorkThatIsNeitherReadNorWriteIsBounded(t *testing.T) {
	t.Parallel()
	key, err := access.ParseKey(access.NewKeyText())
	must(t, err)
	_, secret, err := key.Root()
	must(t, err)
	config := Defaults()
	config.Dir, config.Key, config.Cluster.Peer, config.Cluster.Gossip = t.TempDir(), key, "127.0.0.1:0", "127.0.0.1:0"
	n, err := Start(config)
	must(t, err)
	defer func() { must(t, n.Close()) }()
	eventually(t, "it is ready", n.Ready)
	ctx, err := n.Authenticate(t.Context(), access.Bearer("Bearer root:"+secret))
	must(t, err)
	for name, c := range map[string]struct {
		limiter *limiter
		do      func() error
	}{
		"status":  {n.limiters.status, func() error { _, err := n.Status(ctx); return err }},
		"members": {n.limiters.status, func() error { _, err := n.Members(ctx); return err }},
		"verify":  {n.limiters.admin, func() error { _, _, err := n.Verify(ctx); return err }},
		"reset":   {n.limiters.admin, func() error { return failure(n.ResetClock(ctx)) }},
		"change": {n.limiters.admin, func() error {
			return n.ChangeMembers(ctx, &pb.MemberChange{Kind: pb.MemberChange_KIND_ADD, Name: "n2"})
		}},
		"rescue": {n.limiters.requests, func() error { _, err := n.AwaitRescue(ctx, collection, &pb.Result{}); return err }},
		"unknown token": {n.limiters.unknownTokens, func() error {
			if _, err := n.Authenticate(ctx, access.Bearer("Bearer nobody:secret")); !errors.Is(err, state.ErrBadToken) {
				return err
			}
			return nil
		}},
	} {
		c.limiter.count.Add(c.limiter.limit)
		if err := c.do(); !errcode.Is(err, errcode.Overloaded) {
			t.Errorf("%s, at a full limiter, gave %v", name, err)
		}
		c.limiter.count.Add(-c.limiter.limit)
		if err := c.do(); err != nil || c.limiter.count.Load() != 0 {
			t.Errorf("%s gave %v, and %d are still counted", name, err, c.limiter.count.Load())
		}
	}
}

func TestFloodOfWritesIsShedAndTheLeaderStays(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader := r.leader()
	term := r.makeLeader(leader)
	// One member admits few large writes at once, so these stand for those of many.
	body := make([]byte, limit.Body/4)
	writers := 2 * queueBytes / len(body)
	var flood sync.WaitGroup
	var written atomic.Uint64
	// The queue cannot drain until the flood has filled it.
	stalled := stall(t, r, leader)
	heal := sync.OnceFunc(func() { r.isolate() })
	for i := range writers {
		flood.Go(func() {
			switch err := failure(leader.proposeAdmitted(t.Context(), writeOf(putOp(fmt.Sprint(i), body, nil)))); {
			case err == nil:
				written.Add(1)
			case errcode.Is(err, errcode.Overloaded):
				heal()
			default:
				t.Errorf("a write gave %v", err)
			}
		})
	}
	flood.Wait()
	must(t, <-stalled)
	if records := leader.summary().Records - 1; records != written.Load() || records == uint64(writers) {
		t.Errorf("of %d writes %d were acknowledged, and %d are there", writers, written.Load(), records)
	}
	if leader.leaderState.Load().term != term {
		t.Error("the leader has lost its term")
	}
}
