package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A lone voter has no majority to check its clock against, so it doubts a large forward step of its wall clock
// (see ttl.StepFilter). While the step is in doubt, the cluster's clock leaves it out. A request is served if its
// result would be the same with the step, and is otherwise refused as unavailable.

func describeDoubt(step time.Duration) string {
	return fmt.Sprintf("the only voter's clock has stepped forward by %v, which it believes only after %v; "+
		"correct the clock or, if it is right, run: lapse clock accept", step.Round(time.Second), ttl.DoubtTime)
}

// dependsOnDoubt begins the message of errDependsOnDoubt. After the error has come from another member, only this
// text distinguishes it from other Unavailable errors.
const dependsOnDoubt = "the result depends on the time"

func errDependsOnDoubt(step time.Duration) error {
	return errcode.New(errcode.Unavailable, "%s, and %s", dependsOnDoubt, describeDoubt(step))
}

// mustReportDoubt reports whether err is errDependsOnDoubt and the caller's deadline is near. Such a request is
// normally retried, in case the step ends soon. But it must fail before its deadline, because a caller that times
// out cannot tell that nothing was written.
func mustReportDoubt(ctx context.Context, err error) bool {
	const timeToAnswer = 500 * time.Millisecond
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < timeToAnswer && strings.HasPrefix(errcode.As(err).Message, dependsOnDoubt)
}

// checkIndependentOfDoubt refuses a command whose result would differ if the doubted step were real. The command
// must be about to be logged in an entry of its own, stamped with now.
func (n *Node) checkIndependentOfDoubt(command *pb.Command, now ttl.Time, step time.Duration) error {
	if len(command.Chain) > 0 {
		// Each write is then planned again, and proposed alone.
		return errcode.New(errcode.Conflict, "a step of the clock has come into doubt since the write was planned")
	}
	view, err := n.machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	// A retry gets its stored reply, whatever the time is.
	if answered, _, err := query.At(view, now).HasReply(command); answered || err != nil {
		return err
	}
	depends, err := apply.DependsOnDoubt(view, command, now, step.Milliseconds())
	if err == nil && depends {
		err = errDependsOnDoubt(step)
	}
	return err
}

// watchDoubt logs when a doubt begins and ends. It also saves the time at which the machine started, so that after a
// restart the member can tell that a step is still in doubt. It polls, because nothing signals a step of the wall
// clock.
func (t *term) watchDoubt() {
	n, bootID := t.node, t.node.stepFilter.Boot().ID
	saved, doubting := n.dir.BootedAt(bootID), false
	for {
		step := n.stepFilter.Doubted()
		if step > 0 && !doubting {
			n.log.Error(describeDoubt(step))
		} else if step == 0 && doubting {
			n.log.Info("the clock is no longer in doubt")
		}
		doubting = step > 0
		if at := n.stepFilter.BootedAt(); bootID != "" && at.Sub(saved).Abs() > time.Second && n.Format() >= 2 && t.Raft.IsLoneVoter() {
			if err := n.dir.SaveBootedAt(bootID, at); err != nil {
				n.log.Warn("could not save the time at which the machine started", "error", err)
			}
			saved = at
		}
		if !wait.For(t.ctx, stepCheckInterval) {
			return
		}
	}
}

// AcceptClock makes a lone voter believe the step that it doubts. It returns the step's size in milliseconds, or 0
// if no step was in doubt.
func (n *Node) AcceptClock(ctx context.Context) (int64, error) {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	requester := newRequester(ctx)
	accepted, err := atLeader(ctx, n, leaderCall[*pb.AcceptClockResponse]{
		local: func(_ context.Context, t *term) (*pb.AcceptClockResponse, error) { return t.acceptClock(requester) },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.AcceptClockResponse, error) {
			return leader.AcceptClock(ctx, &pb.AcceptClockRequest{Requester: requester})
		},
	})
	return accepted.GetStep(), err
}

func (t *term) acceptClock(requester *pb.Requester) (*pb.AcceptClockResponse, error) {
	doubted := t.node.stepFilter.Doubted()
	if doubted == 0 {
		return &pb.AcceptClockResponse{}, nil
	}
	if err := t.recordInAuditLog(requester, auditlog.ClockAccept, "", fmt.Sprintf("forward by %v", doubted.Round(time.Second))); err != nil {
		return nil, err
	}
	step := t.node.stepFilter.Accept()
	t.node.log.Info("accepted a step of the clock", "step", step)
	return &pb.AcceptClockResponse{Step: step.Milliseconds()}, nil
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// WallTimeNear returns this machine's wall clock, for comparison with a time t that a client's clock gave. The
// cluster's time cannot be used for that comparison, since it stays ahead after the machines' clocks are set back.
// While a step is in doubt, the wall clock can be read with or without the step, and the reading nearer to t is
// returned. With a test clock, the choice is likewise between the test clock and the machine's clock.
func (n *Node) WallTimeNear(t time.Time) time.Time {
	without, with := n.clock.Read().Wall, n.config.Time.Read().Wall
	if with.Sub(t).Abs() < without.Sub(t).Abs() {
		return with
	}
	return without
}
