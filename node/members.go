package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// ChangeMembers makes an operator's change to the members. Each change names the state to reach, and succeeds at
// once if the cluster is already in that state. A change that fails as Unavailable may still have been made.
func (n *Node) ChangeMembers(ctx context.Context, change *pb.MemberChange) error {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := checkName(change.Name); err != nil {
		return err
	}
	change = &pb.MemberChange{Kind: change.Kind, Name: change.Name, Requester: newRequester(ctx)}
	_, err = atLeader(ctx, n, leaderCall[*pb.MemberChanged]{
		local: func(ctx context.Context, t *term) (*pb.MemberChanged, error) { return t.changeMembers(ctx, change) },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.MemberChanged, error) {
			return leader.ChangeMembers(ctx, change)
		},
	})
	// A member that has removed itself may learn of the removal before it gets the leader's answer. The call then
	// fails, although the change has been made.
	if change.Kind == pb.MemberChange_KIND_REMOVE && change.Name == n.name && n.removed.Load() {
		return nil
	}
	return err
}

// memberInfo is all that the cluster knows about a member's name: the entry in Raft's configuration, and the
// pb.MemberRecord in the state. ID is empty if the configuration has no member of that name.
type memberInfo struct {
	consensus.Member
	replica, removed bool
}

// memberRecords returns, by name, which members joined as replicas and which are removed, from this member's own copy.
// A replica keeps that mark after an operator has promoted it.
func (n *Node) memberRecords() (map[string]*pb.MemberRecord, error) {
	view, err := n.machine.View()
	if err != nil {
		return nil, err
	}
	defer view.Release()
	return view.MemberRecords()
}

// lockMembers prevents other changes to the members and the format until unlock is called.
func (t *term) lockMembers(ctx context.Context) (unlock func(), _ error) {
	select {
	case t.membersLock <- struct{}{}:
		return func() { <-t.membersLock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// beginChange locks the members until done is called, and returns what is known about a name. It makes a linearizable
// read, so that a deposed leader does not refuse a node because of what it used to know.
func (t *term) beginChange(ctx context.Context, name string) (_ memberInfo, done func(), err error) {
	// Wait before taking the lock. The read below waits for the term to open, and opening may need the lock to
	// raise the format.
	if err := t.Wait(ctx, t.opened); err != nil {
		return memberInfo{}, nil, err
	}
	if done, err = t.lockMembers(ctx); err != nil {
		return memberInfo{}, nil, err
	}
	record, err := t.memberRecord(ctx, name)
	if err != nil {
		done()
		return memberInfo{}, nil, err
	}
	p := memberInfo{Member: t.Raft.Members().Named(name), replica: record.GetReplica(), removed: record.GetRemoved()}
	p.Name = name
	return p, done, nil
}

func (t *term) memberRecord(ctx context.Context, name string) (*pb.MemberRecord, error) {
	point, err := t.readPoint(ctx)
	if err != nil {
		return nil, err
	}
	view, err := t.node.awaitView(ctx, point.Index)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	memberRecords, err := view.MemberRecords()
	return memberRecords[name], err
}

func (t *term) changeMembers(ctx context.Context, change *pb.MemberChange) (*pb.MemberChanged, error) {
	p, done, err := t.beginChange(ctx, change.Name)
	if err != nil {
		return nil, err
	}
	defer done()
	switch kind := change.Kind; {
	case kind == pb.MemberChange_KIND_ADD:
		err = t.readmit(p, change.Requester)
	case p.ID == "" && p.removed && kind == pb.MemberChange_KIND_REMOVE:
	case p.ID == "":
		err = errcode.New(errcode.NotFound, "the cluster has no member named %s; see: lapse member list", p.Name)
	case kind == pb.MemberChange_KIND_REMOVE:
		err = t.remove(ctx, p, change.Requester)
	case kind == pb.MemberChange_KIND_PROMOTE:
		err = t.promote(ctx, p, change.Requester)
	case kind == pb.MemberChange_KIND_TRANSFER:
		err = t.transferLead(ctx, p, change.Requester)
	default:
		err = errcode.New(errcode.Invalid, "the leader, %s, does not know this change of the members; run a newer lapse there", t.node.name)
	}
	return &pb.MemberChanged{}, err
}

// readmit lets a node join under a name that has been removed.
func (t *term) readmit(p memberInfo, by *pb.Requester) error {
	if !p.removed {
		return nil
	}
	if err := t.recordInAuditLog(by, auditlog.MemberAdd, p.Name, ""); err != nil {
		return err
	}
	// A member that is still in the configuration, because its removal was cut short, stays a replica if it was one.
	// A new node says for itself whether it is one when it joins.
	return t.storeMemberRecord(&pb.MemberRecord{Name: p.Name, Replica: p.replica && p.ID != ""})
}

func (t *term) remove(ctx context.Context, p memberInfo, by *pb.Requester) error {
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
		_ = t.handOver(ctx) // The request is retried on the next leader, which removes this member.
		return errNotLeading
	}
	if err := t.recordInAuditLog(by, auditlog.MemberRemove, p.Name, ""); err != nil {
		return err
	}
	// The name is marked as removed first. Otherwise the member could notice that it has left the configuration,
	// and join again.
	if err := t.storeMemberRecord(&pb.MemberRecord{Name: p.Name, Replica: p.replica, Removed: true}); err != nil {
		return err
	}
	return t.reconfigure("removed a member", p.Member, t.Remove)
}

func (t *term) promote(ctx context.Context, p memberInfo, by *pb.Requester) error {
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
	if err := t.recordInAuditLog(by, auditlog.MemberPromote, p.Name, ""); err != nil {
		return err
	}
	return t.reconfigure("made a member a voter", p.Member, t.AddVoter)
}

func (t *term) transferLead(ctx context.Context, to memberInfo, by *pb.Requester) error {
	switch {
	case to.ID == t.node.id:
		return nil
	case !to.Voter:
		return errcode.New(errcode.ConditionFailed, "%s has no vote, so it cannot lead; see: lapse member promote", to.Name)
	}
	if problem := t.checkQuorumHealth(ctx, consensus.Members{to.Member}, 1); problem != "" {
		return t.refuseChange(ctx, "%s cannot take the lead now: %s", to.Name, problem)
	}
	if err := t.recordInAuditLog(by, auditlog.MemberTransfer, to.Name, ""); err != nil {
		return err
	}
	t.node.log.Info("handing over the lead", "to", to.Name)
	if err := t.Transfer(ctx, to.Member); err != nil {
		return errcode.New(errcode.Unavailable, "%s has not taken the lead: %v", to.Name, err)
	}
	return errNotLeading // The request is retried on the next leader, which checks whether it is the member that was asked for.
}

// storeMemberRecord stores whether the member with a name joined as a replica, and whether it has been removed.
// Like reconfigure, it ignores the caller's context and waits for the outcome, so that the lock is not released while
// the change is in flight.
func (t *term) storeMemberRecord(record *pb.MemberRecord) error {
	if t.do(t.ctx, &pb.Command{Kind: &pb.Command_SetMember{SetMember: record}}) != nil {
		return errNotLeading
	}
	return nil
}

// reconfigure applies a change to Raft's configuration, and logs the message done if that succeeds.
func (t *term) reconfigure(done string, m consensus.Member, change func(consensus.Member) error) error {
	err := change(m)
	t.node.stepFilter.SetLone(t.Raft.IsLoneVoter())
	if err != nil {
		return errcode.New(errcode.Unavailable, "the members could not be changed: %v", err)
	}
	t.node.log.Info(done, "name", m.Name, "id", m.ID)
	return nil
}

// catchUpTimeout is how long checkQuorumHealth gives members to apply what was committed before it began.
const catchUpTimeout = 2 * probeTimeout

// checkQuorumHealth waits until at least enough of the given members are healthy, and then returns "". If that does not
// happen within catchUpTimeout, it returns a description of what is wrong with the unhealthy ones.
func (t *term) checkQuorumHealth(ctx context.Context, members consensus.Members, enough int) string {
	committed, giveUp := t.Raft.CommitIndex(), time.Now().Add(catchUpTimeout)
	for {
		healthy := 0
		var problems []string
		for s := range t.node.probeAll(ctx, members, probeTimeout) {
			if problem := t.healthProblem(s, committed); problem != "" {
				problems = append(problems, problem)
			} else if healthy++; healthy == enough {
				return ""
			}
		}
		if time.Now().After(giveUp) || !wait.For(ctx, retryPause) || t.ctx.Err() != nil {
			slices.Sort(problems)
			return strings.Join(problems, ", ")
		}
	}
}

// healthProblem returns the reason why a probed member could not help to form a majority, or "" if it could.
func (t *term) healthProblem(s probeResult, committed uint64) string {
	switch {
	case s.response == nil:
		return s.Name + " does not answer"
	case s.response.Stopping:
		return s.Name + " is stopping"
	case s.response.Applied < committed:
		return s.Name + " has not caught up with the log"
	case s.offset.Beyond(t.node.config.MaxClockOffset):
		// A leader stamps nothing unless a majority of voters agrees with its clock.
		return "the clock of " + describeOffset(s)
	}
	return ""
}

// refuseChange returns the error for a change that checkQuorumHealth has objected to. If the request or the term
// has ended, the check was cut short and proves nothing, so the error is errNotLeading.
func (t *term) refuseChange(ctx context.Context, format string, args ...any) error {
	if ctx.Err() != nil || t.ctx.Err() != nil {
		return errNotLeading
	}
	return errcode.New(errcode.ConditionFailed, format, args...)
}

var errNoSuccessor = errors.New("no other voter can take the lead")

// handOver transfers the lead to the best voter that answers and is not stopping. It prefers a voter whose clock a
// majority agrees with, and then the one that has applied most. Raft would choose by the length of the log alone,
// and might pick a voter that is dead or stopping.
func (t *term) handOver(ctx context.Context) error {
	n := t.node
	voters := t.Raft.Voters()
	var candidates []probeResult
	for s := range n.probeAll(ctx, voters, n.config.ElectionTimeout) {
		if s.response != nil && !s.response.Stopping && s.ID != n.id {
			candidates = append(candidates, s)
		}
	}
	if len(candidates) == 0 {
		return errNoSuccessor
	}
	agreeing := func(s probeResult) (count int) {
		for _, other := range append(candidates, probeResult{}) { // The zero result stands for this member.
			if (other.offset.Estimate - s.offset.Estimate).Abs() <= n.config.MaxClockOffset {
				count++
			}
		}
		return min(count, voters.Majority())
	}
	successor := slices.MaxFunc(candidates, func(a, b probeResult) int {
		return cmp.Or(cmp.Compare(agreeing(a), agreeing(b)), cmp.Compare(a.response.Applied, b.response.Applied))
	})
	n.log.Info("handing over the lead", "to", successor.Name)
	return t.Transfer(ctx, successor.Member)
}

// forgetRemoved drops the addresses of former members.
func (n *Node) forgetRemoved() {
	r := n.leaderState.Load()
	if !r.caughtUp.Load() {
		return
	}
	var ids []string
	for _, m := range r.Raft.Members() {
		ids = append(ids, m.ID)
	}
	n.cluster.Forget(ids)
}
