package node

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
)

// catchUpTimeout is how long members have to apply what was committed before a muster.
const catchUpTimeout = 2 * probeTimeout

// checkQuorumHealth waits until enough of some members could help to make a majority. If
// they do not come to that, it says what is wrong with the others.
func (t *term) checkQuorumHealth(ctx context.Context, members consensus.Members, enough int) string {
	committed, giveUp := t.Raft.CommitIndex(), time.Now().Add(catchUpTimeout)
	for {
		fit := 0
		var problems []string
		for s := range t.node.probeAll(ctx, members, probeTimeout) {
			if problem := t.healthProblem(s, committed); problem != "" {
				problems = append(problems, problem)
			} else if fit++; fit == enough {
				return ""
			}
		}
		if time.Now().After(giveUp) || !wait.For(ctx, retryPause) || t.ctx.Err() != nil {
			slices.Sort(problems)
			return strings.Join(problems, ", ")
		}
	}
}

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

// refuseChange is the error of a failed muster. One that was cut short has found nothing out.
func (t *term) refuseChange(ctx context.Context, format string, args ...any) error {
	if ctx.Err() != nil || t.ctx.Err() != nil {
		return errNotLeading
	}
	return errcode.New(errcode.ConditionFailed, format, args...)
}
