package node

import (
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// ChangeMembers makes an operator's change. Each names the state to reach, and
// succeeds at once if that is so already. One that ends as Unavailable may have
// been made.
func (n *Node) ChangeMembers(ctx context.Context, change *pb.MemberChange) error {
	done, err := n.beginChore(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := checkName(change.Name); err != nil {
		return err
	}
	_, err = atLeader(ctx, n, errand[*pb.MemberChanged]{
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

// place is what the cluster holds under a name. The id is empty if no member has it.
type place struct {
	member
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
	case t.changing <- struct{}{}:
		return func() { <-t.changing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// beginChange excludes other changes until done is called. It reads as a client
// would, so that a deposed leader turns nobody away by what it used to know.
func (t *term) beginChange(ctx context.Context, name string) (_ place, done func(), err error) {
	// The term may need the lock in order to open, and the read below waits for that.
	if err := t.wait(ctx, t.opened); err != nil {
		return place{}, nil, err
	}
	if done, err = t.lockMembers(ctx); err != nil {
		return place{}, nil, err
	}
	standing, err := t.standing(ctx, name)
	if err != nil {
		done()
		return place{}, nil, err
	}
	p := place{member: named(t.engine.members(), name), replica: standing.GetReplica(), removed: standing.GetRemoved()}
	p.name = name
	return p, done, nil
}

func (t *term) standing(ctx context.Context, name string) (*pb.Standing, error) {
	point, err := t.readPoint(ctx)
	if err != nil {
		return nil, err
	}
	view, err := t.node.await(ctx, point.Index)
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
			err = t.setStanding(&pb.Standing{Name: p.name, Replica: p.replica && p.id != ""})
		}
	case p.id == "" && p.removed && kind == pb.MemberChange_KIND_REMOVE:
	case p.id == "":
		err = errcode.New(errcode.NotFound, "the cluster has no member named %s; see: lapse member list", p.name)
	case kind == pb.MemberChange_KIND_REMOVE:
		err = t.remove(ctx, p)
	case kind == pb.MemberChange_KIND_PROMOTE:
		err = t.promote(ctx, p)
	case kind == pb.MemberChange_KIND_TRANSFER:
		err = t.passLead(ctx, p)
	default:
		err = errcode.New(errcode.Invalid, "the leader, %s, does not know this change of the members; run a newer lapse there", t.node.name)
	}
	return &pb.MemberChanged{}, err
}

func (t *term) remove(ctx context.Context, p place) error {
	if p.voter {
		rest := slices.DeleteFunc(t.engine.voters(), func(m member) bool { return m.id == p.id })
		if len(rest) == 0 {
			return errcode.New(errcode.ConditionFailed, "%s is the last voter, and cannot be removed; add or promote another first", p.name)
		}
		if problems := t.muster(ctx, rest, majority(rest)); problems != "" {
			return t.refuse(ctx, "without %s the cluster would have no working majority of voters: %s; mend or remove those first", p.name, problems)
		}
	}
	if p.id == t.node.id {
		_ = t.handOver(ctx) // Whoever leads next is asked again.
		return errNotLeading
	}
	// The name is barred first, or the member could find itself out and join again.
	if err := t.setStanding(&pb.Standing{Name: p.name, Replica: p.replica, Removed: true}); err != nil {
		return err
	}
	return t.reconfigure("removed a member", p.member, t.engine.raft.RemoveServer(raft.ServerID(p.id), 0, sightingTimeout))
}

func (t *term) promote(ctx context.Context, p place) error {
	if p.voter {
		return nil
	}
	if problem := t.muster(ctx, []member{p.member}, 1); problem != "" {
		return t.refuse(ctx, "%s cannot be given a vote now: %s", p.name, problem)
	}
	voters := append(t.engine.voters(), p.member)
	if problems := t.muster(ctx, voters, majority(voters)); problems != "" {
		return t.refuse(ctx, "with %s the cluster would have no working majority of voters: %s; mend or remove those first", p.name, problems)
	}
	return t.reconfigure("made a member a voter", p.member,
		t.engine.raft.AddVoter(raft.ServerID(p.id), raft.ServerAddress(p.name), 0, sightingTimeout))
}

func (t *term) passLead(ctx context.Context, to place) error {
	switch {
	case to.id == t.node.id:
		return nil
	case !to.voter:
		return errcode.New(errcode.ConditionFailed, "%s has no vote, so it cannot lead; see: lapse member promote", to.name)
	}
	if problem := t.muster(ctx, []member{to.member}, 1); problem != "" {
		return t.refuse(ctx, "%s cannot take the lead now: %s", to.name, problem)
	}
	t.node.log.Info("handing over the lead", "to", to.name)
	if err := t.transfer(ctx, to.member); err != nil {
		return errcode.New(errcode.Unavailable, "%s has not taken the lead: %v", to.name, err)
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

func (t *term) reconfigure(done string, m member, change raft.Future) error {
	err := t.engine.await(t.ctx, change)
	t.confirmer.recount()
	t.node.stepFilter.SetLone(t.engine.isLoneVoter())
	if err != nil {
		return errcode.New(errcode.Unavailable, "the members could not be changed: %v", err)
	}
	t.node.log.Info(done, "name", m.name, "id", m.id)
	return nil
}
