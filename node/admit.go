package node

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/internal/fault"
	"github.com/lapse/lapse/internal/pb"
)

const (
	admissionPause = 100 * time.Millisecond
	// promotionLag is how many entries behind a member may be to count as caught up.
	promotionLag = 64
	// sightingTimeout is how long a member has to answer before it counts as unreachable.
	sightingTimeout = time.Second
)

// seekAdmission asks, at every start, until a leader confirms that this member
// votes. A founder or a returning member is confirmed at once.
func (n *Node) seekAdmission() {
	reported := time.Now()
	for n.ctx.Err() == nil {
		r := n.regime.Load()
		err := n.askAdmission(r)
		switch {
		case err == nil:
			n.admitted.Store(true)
			return
		case fault.Is(err, fault.Invalid):
			n.failure.Fail(err)
			return
		case r.engine != nil && time.Since(reported) > 10*time.Second:
			n.log.Warn("not yet serving", "reason", err)
			reported = time.Now()
		}
		r.await(n.ctx, admissionPause)
	}
}

func (n *Node) askAdmission(r *regime) error {
	ctx, cancel := context.WithTimeout(n.ctx, 5*sightingTimeout)
	defer cancel()
	switch {
	case r.term != nil:
		return nil
	case r.leader.id != "":
		defer context.AfterFunc(r.ctx, cancel)()
		return n.askToJoin(ctx, r.leader.id)
	case r.engine == nil:
		return errNoLeader
	}
	// One who is not a member hears from no leader, and has to ask around.
	ids := n.cluster.Known()
	answers := make(chan error, len(ids))
	defer context.AfterFunc(r.ctx, cancel)()
	for _, id := range ids {
		go func() { answers <- n.askToJoin(ctx, id) }()
	}
	best := errNoLeader
	for range ids {
		if err := <-answers; best != nil && !fault.Is(err, fault.Unavailable) {
			best = err
			cancel()
		}
	}
	return best
}

func (n *Node) askToJoin(ctx context.Context, id string) error {
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return errStopping
	}
	_, err = peer.Join(ctx, &pb.JoinRequest{Id: n.id, Name: n.name})
	return fromPeer(err)
}

// admit takes a member one step towards voting, and returns nil once it does.
// It comes in without a vote, so that it never counts towards a majority that
// it cannot yet help to make.
func (t *term) admit(ctx context.Context, id, name string) error {
	t.admitting.Lock()
	defer t.admitting.Unlock()
	n, r := t.node, t.engine.raft
	members := t.engine.members()
	holder := member{}
	if i := slices.IndexFunc(members, func(m member) bool { return m.name == name }); i >= 0 {
		holder = members[i]
	}
	if holder.id == id && holder.voter {
		return nil
	}
	answer, err := n.probe(ctx, id)
	if err != nil {
		return fault.New(fault.Unavailable, "the leader cannot reach %s; check its --advertise-peer: %v", name, err)
	}
	serverID, address := raft.ServerID(id), raft.ServerAddress(name)
	switch {
	case holder.id == "":
		err = t.reconfigure(ctx, "added a member", name, id, r.AddNonvoter(serverID, address, 0, sightingTimeout))
	case holder.id != id:
		err = t.evict(ctx, holder)
	case answer.Applied > 0 && answer.Applied+promotionLag >= r.CommitIndex():
		return t.reconfigure(ctx, "made a member a voter", name, id, r.AddVoter(serverID, address, 0, sightingTimeout))
	}
	if err != nil {
		return err
	}
	return fault.New(fault.Unavailable, "%s is catching up", name)
}

// evict removes a member whose name another has taken, as after a wiped disk.
func (t *term) evict(ctx context.Context, old member) error {
	for s := range t.node.survey(ctx, []member{old}, sightingTimeout) {
		if s.answer != nil {
			return fault.New(fault.Invalid, "the cluster has a running member named %s, at %s; give this one another --name",
				old.name, t.node.cluster.Address(old.id))
		}
	}
	if ctx.Err() != nil {
		return errNotLeading
	}
	return t.reconfigure(ctx, "removed a member that has been replaced", old.name, old.id,
		t.engine.raft.RemoveServer(raft.ServerID(old.id), 0, sightingTimeout))
}

func (t *term) reconfigure(ctx context.Context, done, name, id string, change raft.Future) error {
	if err := t.engine.await(ctx, change); err != nil {
		return fault.New(fault.Unavailable, "the members could not be changed: %v", err)
	}
	t.node.log.Info(done, "name", name, "id", id)
	return nil
}
