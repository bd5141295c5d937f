package node

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
)

// musterPatience is how long members have to apply what was committed before a muster.
const musterPatience = 2 * sightingTimeout

// muster waits until enough of some members could help to make a majority. If
// they do not come to that, it says what is wrong with the others.
func (t *term) muster(ctx context.Context, members []member, enough int) string {
	committed, giveUp := t.engine.raft.CommitIndex(), time.Now().Add(musterPatience)
	for {
		fit := 0
		var problems []string
		for s := range t.node.survey(ctx, members, sightingTimeout) {
			if problem := t.unfit(s, committed); problem != "" {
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

func (t *term) unfit(s sighting, committed uint64) string {
	switch {
	case s.answer == nil:
		return s.name + " does not answer"
	case s.answer.Stopping:
		return s.name + " is stopping"
	case s.answer.Applied < committed:
		return s.name + " has not caught up with the log"
	case s.offset.Beyond(t.node.config.MaxClockOffset):
		// A leader stamps nothing unless a majority of voters agrees with its clock.
		return "the clock of " + describeOffset(s)
	}
	return ""
}

// refuse is the error of a failed muster. One that was cut short has found nothing out.
func (t *term) refuse(ctx context.Context, format string, args ...any) error {
	if ctx.Err() != nil || t.ctx.Err() != nil {
		return errNotLeading
	}
	return errcode.New(errcode.ConditionFailed, format, args...)
}
