package nemesis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/workload"
	"github.com/lapse/lapse/testkit/sample"
)

const (
	// After a healing, writes have to resume within writeBound. Every member has
	// to be ready, and the backlog swept, within recoveryBound.
	writeBound, recoveryBound = 10 * time.Second, 30 * time.Second
	// freshBacklog is the age of the backlog up to which the sweeper counts as keeping up with the workloads.
	freshBacklog       = 250 * time.Millisecond
	pauseBetweenRounds = 500 * time.Millisecond
)

// Campaign injects the faults of one run, and records how the cluster recovered from them.
type Campaign struct {
	Target   Target
	Schedule *Schedule
	Clients  *workload.Clients
	// Upgrade, if set, adds its steps to the rounds.
	Upgrade *Upgrade
	// Pause, if set, is the time between two rounds.
	Pause time.Duration
	// OnHealed, if set, is called with each fault once it has been healed.
	OnHealed func(Fault)

	Faults             []Fault
	recovery, replicas history.Verdict
	resumptions        sample.Durations
	compared           int
}

// Run runs rounds for about the given time, and until any upgrade has finished. It stops early, and returns false, once
// the cluster has failed to recover.
func (c *Campaign) Run(ctx context.Context, duration time.Duration) (recovered bool) {
	for start := time.Now(); (time.Since(start) < duration || !c.Upgrade.finished()) && ctx.Err() == nil; {
		wait.For(ctx, max(c.Pause, pauseBetweenRounds))
		round := c.Schedule.Next()
		round.Clients = c.Clients
		round.Kinds = append(slices.DeleteFunc(round.Kinds, c.Upgrade.leavesOut), c.Upgrade.dueStep(time.Since(start).Seconds()/duration.Seconds())...)
		faults, err := runRound(ctx, c.Target, round)
		for _, fault := range faults {
			if c.Faults = append(c.Faults, fault); c.OnHealed != nil {
				c.OnHealed(fault)
			}
		}
		if err == nil {
			err = c.recover(ctx, faults)
		}
		if err == nil {
			err = c.Upgrade.check(ctx, c.Clients.Any.DB, faults)
		}
		if err = errors.Join(err, c.Target.CheckNoCrash(ctx)); err != nil && ctx.Err() == nil {
			history.Fail(&c.recovery, faults, "%v", err)
			return false
		}
	}
	return ctx.Err() == nil
}

// recover waits for a healed cluster to accept writes, regain its original members and sweep its backlog. It also
// compares the members' states.
func (c *Campaign) recover(ctx context.Context, faults []Fault) error {
	db, healed := c.Clients.Any.DB, time.Now()
	ctx, cancel := context.WithTimeout(ctx, recoveryBound)
	defer cancel()
	if err := awaitWrite(ctx, db); err != nil {
		return fmt.Errorf("writes have not resumed: %w", err)
	}
	took := time.Since(healed)
	if c.resumptions = append(c.resumptions, took); took > writeBound {
		history.Fail(&c.recovery, faults, "writes resumed only after %v", took)
	}
	if err := c.Target.RestoreMembers(ctx, db); err != nil {
		return fmt.Errorf("the members cannot be changed back: %w", err)
	}
	members := c.Target.Endpoints()
	for i, address := range members.GRPC {
		if !await(ctx, recoveryBound, func() bool { ready, _ := members.Ping(ctx, address); return ready }) {
			return fmt.Errorf("%s is not ready after %v", members.Names[i], recoveryBound)
		}
	}
	var status client.Status
	var verification client.Verification
	var err error
	if !await(ctx, recoveryBound, func() bool {
		if verification, err = db.Verify(ctx); err != nil || !verification.Complete() {
			return false
		}
		status, err = db.Status(ctx)
		return verification.Differs() || err == nil && status.BacklogAge <= freshBacklog &&
			len(verification.Audits) == len(members.Names) && allVote(status, members.Names)
	}) {
		return fmt.Errorf("after %v, the backlog is %d records, the members are %+v, the verifications gave %+v, and the last error is: %w",
			recoveryBound, status.Backlog, status.Members, verification.Audits, err)
	}
	if c.compared++; verification.Differs() {
		history.Fail(&c.replicas, faults, "at log index %d the members hold %+v", verification.Index, verification.Audits)
	}
	return nil
}

// awaitWrite commits a batch that only checks, which goes through the log and leaves no event. The client repeats a
// write through an election by itself, but not one that is refused because the leader has yet to hear that a disk has room.
func awaitWrite(ctx context.Context, db *client.DB) (err error) {
	await(ctx, writeBound, func() bool {
		_, err = db.Batch().Check("probes", "probe", client.IfAbsent()).Commit(ctx)
		return !errors.Is(err, client.ErrNoSpace)
	})
	return err
}

// allVote reports whether the members are exactly the named ones, and all healthy voters.
func allVote(status client.Status, names []string) bool {
	return slices.EqualFunc(status.Members, names, func(m client.Member, name string) bool { return m.Name == name && m.Voter && m.Healthy })
}

func (f Fault) String() string {
	return fmt.Sprintf("%s – %s %s: %s", history.Clock(f.Start.UnixMilli()), history.Clock(f.End.UnixMilli()), f.Name, f.Detail)
}

// Verdicts reports whether enough faults landed, whether the cluster recovered from each round, and whether the
// members' states were equal afterwards. Enough means more than half of all the faults, and at least one of each kind
// that was tried three times or more. The verdict of any upgrade comes last.
func (c *Campaign) Verdicts() []history.Verdict {
	landed, tried, hit := 0, map[string]int{}, map[string]bool{}
	for _, fault := range c.Faults {
		if tried[fault.Name]++; fault.Landed {
			landed, hit[fault.Name] = landed+1, true
		}
	}
	neverLanded := ""
	for _, name := range slices.Sorted(maps.Keys(tried)) {
		if tried[name] >= 3 && !hit[name] {
			neverLanded += "; " + name + " never did"
		}
	}
	faults := history.Verdict{Checker: "faults"}
	c.recovery.Checker, c.replicas.Checker = "recovery", "replicas"
	return append([]history.Verdict{
		faults.Conclude(2*landed > len(c.Faults) && neverLanded == "", "%d of %d landed, of %d kinds%s", landed, len(c.Faults), len(hit), neverLanded),
		c.recovery.Conclude(len(c.resumptions) > 0,
			"after %d healings, writes resumed within %v (bound %v), and members and backlog recovered (bound %v)",
			len(c.resumptions), c.resumptions.Percentile(100).Round(time.Millisecond), writeBound, recoveryBound),
		c.replicas.Conclude(c.compared > 0, "every member's state was hashed and verified %d times", c.compared),
	}, c.Upgrade.verdicts()...)
}
