package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/testcluster"
)

// Upgrade takes a Local cluster from the last release to this checkout, one member at a time. It upgrades all three
// with --keep-format, rolls one back, upgrades that one again, this time without the flag, and then restarts the other
// two without the flag.
//
// Each step stops its member while a round's faults are in effect, and the
// healing starts it with its new program.
type Upgrade struct {
	local   *Local
	release testcluster.Release
	// A member runs one of three programs: the last release (old), this checkout with --keep-format (kept), or this
	// checkout without that flag (upgraded).
	old, kept, upgraded testcluster.Program

	steps []upgradeStep
	taken int
	// changed is the member of the last step, until it has been made the leader.
	changed *testcluster.Member

	verdict history.Verdict
	// Of the rounds that began with members of both releases, oldLeaders counts those in which the leader ran the old
	// release, and newLeaders the others.
	oldLeaders, newLeaders int
	// raisedChecks counts the healings after which the cluster had the new format.
	raisedChecks int
}

type upgradeStep struct {
	name   string
	member *testcluster.Member
	to     testcluster.Program
}

// NewUpgrade plans the steps for a cluster that runs oldBinary, which is a build of release.
func NewUpgrade(local *Local, seed uint64, release testcluster.Release, oldBinary, newBinary string) *Upgrade {
	u := &Upgrade{
		local: local, release: release, verdict: history.Verdict{Checker: "format"},
		old:      testcluster.Program{Binary: oldBinary},
		kept:     testcluster.Program{Binary: newBinary, Variables: []string{"LAPSE_KEEP_FORMAT=true"}},
		upgraded: testcluster.Program{Binary: newBinary},
	}
	rng := rand.New(rand.NewPCG(seed, 1))
	for _, i := range rng.Perm(len(local.Members)) {
		u.steps = append(u.steps, upgradeStep{"upgrade", local.Members[i], u.kept})
	}
	back := local.Members[rng.IntN(len(local.Members))]
	u.steps = append(u.steps, upgradeStep{"roll-back", back, u.old}, upgradeStep{"upgrade", back, u.upgraded})
	for _, m := range local.Others(back) {
		u.steps = append(u.steps, upgradeStep{"release-format", m, u.upgraded})
	}
	return u
}

// finished reports whether a round of faults has run at the new format. That takes two checks, because the first
// follows the round of the last step, which began at the old format. It is true for a nil Upgrade.
func (u *Upgrade) finished() bool { return u == nil || u.raisedChecks > 1 }

// leavesOut reports whether a fault has to be left out of the next round. It is false for a nil Upgrade.
//
// wipedFounder and loneStep are left out while any member runs the old release, which has the bugs that they look for.
// They are also left out while only some members run with --keep-format, since removing those members would raise the
// format.
func (u *Upgrade) leavesOut(kind Kind) bool {
	if u == nil || kind.Name != wipedFounder && kind.Name != loneStep {
		return false
	}
	first := u.local.Members[0].Program()
	return slices.ContainsFunc(u.local.Members, func(m *testcluster.Member) bool {
		return u.runsOld(m) || !slices.Equal(m.Program().Variables, first.Variables)
	})
}

// dueStep returns the next step as a fault, if its time has come. The steps are
// spread evenly over a run, of which progress is the share that has passed.
func (u *Upgrade) dueStep(progress float64) []Kind {
	if u == nil || u.taken == len(u.steps) || progress < float64(u.taken+1)/float64(len(u.steps)+2) {
		return nil
	}
	step := u.steps[u.taken]
	return []Kind{{step.name, OfMembers, Disables, func(ctx context.Context, r *Round) (string, error) {
		u.taken, u.changed = u.taken+1, step.member
		step.member.SetProgram(step.to)
		// A process that is frozen, or has only just started, would not stop cleanly at SIGTERM.
		if ready, _ := u.local.Ping(ctx, step.member.Address); r.Rand.IntN(2) == 0 || !ready {
			return step.member.Name + ", after SIGKILL", kill(step.member)
		}
		return step.member.Name + ", after SIGTERM", step.member.Terminate()
	}}}
}

// check checks the format of a cluster that has recovered. It then transfers the lead to the member that the last step
// changed, so that each release gets to lead members of the other. It does nothing for a nil Upgrade.
func (u *Upgrade) check(ctx context.Context, db *client.DB, faults []Fault) error {
	if u == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recoveryBound)
	defer cancel()
	if err := u.checkFormat(ctx, faults); err != nil {
		return err
	}
	if u.changed != nil {
		var err error
		if !await(ctx, recoveryBound, func() bool { err = db.TransferLead(ctx, u.changed.Name); return err == nil }) {
			return fmt.Errorf("%s cannot lead with its new program: %w", u.changed.Name, err)
		}
		u.changed = nil
	}
	leader, err := u.local.Leader(ctx)
	if err != nil {
		return err
	}
	if mixed := slices.ContainsFunc(u.local.Members, func(m *testcluster.Member) bool { return u.runsOld(m) != u.runsOld(leader) }); mixed && u.runsOld(leader) {
		u.oldLeaders++
	} else if mixed {
		u.newLeaders++
	}
	return nil
}

func (u *Upgrade) runsOld(m *testcluster.Member) bool { return m.Program().Binary == u.old.Binary }

// checkFormat asks an upgraded member, since only those report the format and the versions.
func (u *Upgrade) checkFormat(ctx context.Context, faults []Fault) error {
	i := slices.IndexFunc(u.local.Members, func(m *testcluster.Member) bool { return !u.runsOld(m) })
	if i < 0 {
		return nil
	}
	db, err := client.Dial(ctx, []string{u.local.Members[i].Address})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // It has only read.
	allTaken := u.taken == len(u.steps)
	var status client.Status
	if !await(ctx, 10*time.Second, func() bool {
		status, err = db.Status(ctx)
		return err == nil && allVote(status, u.local.Endpoints().Names) && (!allTaken || status.Format == pb.MaxFormat)
	}) {
		return errors.Join(fmt.Errorf("after step %d of %d the format is %d, and the members are %+v", u.taken, len(u.steps), status.Format, status.Members), err)
	}
	// Before the last step only one member keeps the format, and a fault that replaces it lets the format rise.
	if status.Format != u.release.Format && u.taken < len(u.steps)-1 {
		history.Fail(&u.verdict, faults, "the format is %d while members keep format %d", status.Format, u.release.Format)
	}
	for i, m := range status.Members {
		if old := u.runsOld(u.local.Members[i]); (m.Version == u.release.Version) != old || (m.MaxFormat == u.release.Format) != old {
			history.Fail(&u.verdict, faults, "%s runs %s, and is shown as %s with formats up to %d", m.Name, u.local.Members[i].Program().Binary, m.Version, m.MaxFormat)
		}
	}
	if allTaken {
		u.raisedChecks++
	}
	return nil
}

// verdicts returns the upgrade's verdict, and none for a nil Upgrade.
func (u *Upgrade) verdicts() []history.Verdict {
	if u == nil {
		return nil
	}
	return []history.Verdict{u.verdict.Conclude(u.finished() && u.oldLeaders > 0 && u.newLeaders > 0,
		"%d of %d steps from %s; the old release led the new in %d rounds, and the new the old in %d; %d rounds at format %d",
		u.taken, len(u.steps), u.release.Version, u.oldLeaders, u.newLeaders, max(u.raisedChecks-1, 0), pb.MaxFormat)}
}
