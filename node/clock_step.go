package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// While a lone voter doubts a forward step of its wall clock (see ttl.StepFilter),
// the cluster's clock leaves the step out. A request is served if its result would
// be the same with the step, and is otherwise refused as unavailable.

func describeDoubt(step time.Duration) string {
	return fmt.Sprintf("the only voter's clock has stepped forward by %v, which it believes only after %v; "+
		"correct the clock or, if it is right, run: lapse clock accept", step.Round(time.Second), ttl.DoubtLasts)
}

// dependsOnDoubt begins the message of the refusal. Nothing else tells it from others once it has been forwarded.
const dependsOnDoubt = "the result depends on the time"

func errDependsOnDoubt(step time.Duration) error {
	return errcode.New(errcode.Unavailable, "%s, and %s", dependsOnDoubt, describeDoubt(step))
}

// mustReportDoubt reports whether err is that refusal, and the caller is about to give up. A request
// waits for a short step to end, but a caller that gets no answer cannot tell that nothing was written.
func mustReportDoubt(ctx context.Context, err error) bool {
	const timeToAnswer = 500 * time.Millisecond
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) < timeToAnswer && strings.HasPrefix(errcode.As(err).Message, dependsOnDoubt)
}

// checkIndependentOfDoubt is for the command that is about to be logged, alone, with the stamp now.
func (n *Node) checkIndependentOfDoubt(command *pb.Command, now ttl.Time, step time.Duration) error {
	view, err := n.machine.View()
	if err != nil {
		return err
	}
	defer view.Release()
	// A retry gets its stored answer, whatever the time.
	if answered, _, err := query.At(view, now).HasReply(command); answered || err != nil {
		return err
	}
	depends, err := fsm.DependsOnDoubt(view, command, now, step.Milliseconds())
	if err == nil && depends {
		err = errDependsOnDoubt(step)
	}
	return err
}

// watchDoubt logs when a doubt begins and ends, and saves what the next process needs to go on doubting.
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

// AcceptClock has a lone voter believe the step that it doubts, and returns its size in milliseconds; 0 if there is none.
func (n *Node) AcceptClock(ctx context.Context) (int64, error) {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	accepted, err := atLeader(ctx, n, leaderCall[*pb.AcceptClockResponse]{
		local: func(_ context.Context, t *term) (*pb.AcceptClockResponse, error) { return t.acceptClock() },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.AcceptClockResponse, error) {
			return leader.AcceptClock(ctx, &pb.AcceptClockRequest{})
		},
	})
	return accepted.GetStep(), err
}

func (t *term) acceptClock() (*pb.AcceptClockResponse, error) {
	if t.node.stepFilter.Doubted() == 0 {
		return &pb.AcceptClockResponse{}, nil
	}
	step := t.node.stepFilter.Accept()
	t.node.log.Info("accepted a step of the clock", "step", step)
	return &pb.AcceptClockResponse{Step: step.Milliseconds()}, nil
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// WallTimeNear is this machine's time of day, which a client's own clock can be compared
// with. The cluster's time cannot: it stays ahead after the machines' clocks are set back.
// While a step is in doubt there are two readings, and it returns the one nearer to t.
func (n *Node) WallTimeNear(t time.Time) time.Time {
	without, with := n.clock.Read().Wall, n.config.Time.Read().Wall
	if with.Sub(t).Abs() < without.Sub(t).Abs() {
		return with
	}
	return without
}
