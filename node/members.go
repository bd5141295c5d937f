package node

import (
	"context"

	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// ChangeMembers makes an operator's change. Each names the state to reach, and
// succeeds at once if that is so already. One that ends as Unavailable may have
// been made.
func (n *Node) ChangeMembers(ctx context.Context, change *pb.MemberChange) error {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := checkName(change.Name); err != nil {
		return err
	}
	_, err = atLeader(ctx, n, leaderCall[*pb.MemberChanged]{
		local: func(ctx context.Context, t *term) (*pb.MemberChanged, error) { return t.changeMembers(ctx, change) },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.MemberChanged, error) {
			return leader.ChangeMembers(ctx, change)
		},
	})
	if change.Kind == pb.MemberChange_KIND_REMOVE && change.Name == n.name && n.removed.Load() {
		return nil
	}
	return err
}

// memberRecord is what the cluster holds under a name. The id is empty if no member has it.
type memberRecord struct {
	consensus.Member
	replica, removed bool
}

func (n *Node) standings() (map[string]*pb.Standing, error) {
	view, err := n.machine.View()
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return view.Standings()
}

// lockMembers keeps the members and the format as they are until unlock is called.
func (t *term) lockMembers(ctx context.Context) (unlock func(), _ error) {
	select {
	case t.membersLock <- struct{}{}:
		return func() { <-t.membersLock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// beginChange excludes other changes until done is called. It reads as a client
// would, so that a deposed leader turns nobody away by what it used to know.
func (t *term) beginChange(ctx context.Context, name string) (_ memberRecord, done func(), err error) {
	// The term may need the lock in order to open, and the read below waits for that.
	if err := t.Wait(ctx, t.opened); err != nil {
		return memberRecord{}, nil, err
	}
	if done, err = t.lockMembers(ctx); err != nil {
		return memberRecord{}, nil, err
	}
	standing, err := t.standing(ctx, name)
	if err != nil {
		done()
		return memberRecord{}, nil, err
	}
	p := memberRecord{Member: t.Raft.Members().Named(name), replica: standing.GetReplica(), removed: standing.GetRemoved()}
	p.Name = name
	return p, done, nil
}

func (t *term) standing(ctx context.Context, name string) (*pb.Standing, error) {
	point, err := t.readPoint(ctx)
	if err != nil {
		return nil, err
	}
	view, err := t.node.awaitView(ctx, point.Index)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	standings, err := view.Standings()
	return standings[name], err
}

func (t *term) changeMembers(ctx context.Context, change *pb.MemberChange) (*pb.MemberChanged, error) {
	p, done, err := t.beginChange(ctx, change.Name)
	if err != nil {
		return nil, err
	}
	defer done()
	switch kind := change.Kind; {
	case kind == pb.MemberChange_KIND_ADD:
		if p.removed {
			err = t.setStanding(&pb.Standing{Name: p.Name, Replica: p.replica && p.ID != ""})
		}
	case p.ID == "" && p.removed && kind == pb.MemberChange_KIND_REMOVE:
	case p.ID == "":
		err = errcode.New(errcode.NotFound, "the cluster has no member named %s; see: lapse member list", p.Name)
	case kind == pb.MemberChange_KIND_REMOVE:
		err = t.remove(ctx, p)
	case kind == pb.MemberChange_KIND_PROMOTE:
		err = t.promote(ctx, p)
	case kind == pb.MemberChange_KIND_TRANSFER:
		err = t.transferLead(ctx, p)
	default:
		err = errcode.New(errcode.Invalid, "the leader, %s, does not know this change of the members; run a newer lapse there", t.node.name)
	}
	return &pb.MemberChanged{}, err
}

func (t *term) remove(ctx context.Context, p memberRecord) error {
	if p.Voter {
		rest := t.Raft.Voters().Without(p.ID)
		if len(rest) == 0 {
			return errcode.New(errcode.ConditionFailed, "%s is the last voter, and cannot be removed; add or promote another first", p.Name)
		}
		if problems := t.checkQuorumHealth(ctx, rest, rest.Majority()); problems != "" {
			return t.refuseChange(ctx, "without %s the cluster would have no working majority of voters: %s; mend or remove those first", p.Name, problems)
		}
	}
	if p.ID == t.node.id {
		_ = t.handOver(ctx) // Whoever leads next is asked again.
		return errNotLeading
	}
	// The name is barred first, or the member could find itself out and join again.
	if err := t.setStanding(&pb.Standing{Name: p.Name, Replica: p.replica, Removed: true}); err != nil {
		return err
	}
	return t.reconfigure("removed a member", p.Member, t.Remove)
}

func (t *term) promote(ctx context.Context, p memberRecord) error {
	if p.Voter {
		return nil
	}
	if problem := t.checkQuorumHealth(ctx, consensus.Members{p.Member}, 1); problem != "" {
		return t.refuseChange(ctx, "%s cannot be given a vote now: %s", p.Name, problem)
	}
	voters := append(t.Raft.Voters(), p.Member)
	if problems := t.checkQuorumHealth(ctx, voters, voters.Majority()); problems != "" {
		return t.refuseChange(ctx, "with %s the cluster would have no working majority of voters: %s; mend or remove those first", p.Name, problems)
	}
	return t.reconfigure("made a member a voter", p.Member, t.AddVoter)
}

func (t *term) transferLead(ctx context.Context, to memberRecord) error {
	switch {
	case to.ID == t.node.id:
		return nil
	case !to.Voter:
		return errcode.New(errcode.ConditionFailed, "%s has no vote, so it cannot lead; see: lapse member promote", to.Name)
	}
	if problem := t.checkQuorumHealth(ctx, consensus.Members{to.Member}, 1); problem != "" {
		return t.refuseChange(ctx, "%s cannot take the lead now: %s", to.Name, problem)
	}
	t.node.log.Info("handing over the lead", "to", to.Name)
	if err := t.Transfer(ctx, to.Member); err != nil {
		return errcode.New(errcode.Unavailable, "%s has not taken the lead: %v", to.Name, err)
	}
	return errNotLeading // Only the next leader can tell who has won.
}

// setStanding and reconfigure outlast a caller that gives up, so that the next
// change is not judged while this one is still on its way.
func (t *term) setStanding(standing *pb.Standing) error {
	if t.do(t.ctx, &pb.Command{Kind: &pb.Command_SetStanding{SetStanding: standing}}) != nil {
		return errNotLeading
	}
	return nil
}

func (t *term) reconfigure(done string, m consensus.Member, change func(consensus.Member) error) error {
	err := change(m)
	t.node.stepFilter.SetLone(t.Raft.IsLoneVoter())
	if err != nil {
		return errcode.New(errcode.Unavailable, "the members could not be changed: %v", err)
	}
	t.node.log.Info(done, "name", m.Name, "id", m.ID)
	return nil
}
