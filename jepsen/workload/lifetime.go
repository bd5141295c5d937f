package workload

import (
	"maps"
	"slices"

	"github.com/lapse/lapse/jepsen/history"
)

// lifetime is what is known of one record, whose operations follow one another.
type lifetime struct {
	// earliest and latest bound its deadline.
	earliest, latest int64
	held, seenGone   bool
}

// checkLifetimes checks that each record of a collection is there until its deadline, and never after. A hold puts the
// deadline off and refuses a removal, a delete ends the record, and a rescue of a due record begins its life again.
func checkLifetimes(checker string, ops []history.Op, collection string, timeline *history.Timeline) history.Verdict {
	v := &history.Verdict{Checker: checker}
	c := &deadlineChecker{timeline: timeline, late: v, early: v, back: v}
	groups, changes := history.ByKey(ops, collection), 0
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		var l lifetime
		for i, op := range groups[key] {
			if op.Outcome == history.Unknown || op.Kind == history.Put && op.Outcome != history.OK {
				break
			}
			if op.Outcome.Answered() {
				l.step(c, groups[key][:i+1])
			}
			if op.Outcome == history.OK && op.Kind != history.Put && !op.Kind.Reads() {
				changes++
			}
		}
	}
	return v.Conclude(min(c.timely, c.overdue) >= minEvidence && 2*changes >= minEvidence,
		"%d changes; %d reads while it had to be there, and %d while it had to be gone; tolerance %s", changes, c.timely, c.overdue, history.Tolerance)
}

// step checks the last operation of a trace, and applies it.
func (l *lifetime) step(c *deadlineChecker, trace []history.Op) {
	op := trace[len(trace)-1]
	succeeded := op.Outcome == history.OK
	switch {
	case op.Kind == history.Put, op.Kind == history.Rescue && succeeded:
		if _, latestTime := c.timeline.Bounds(op.Call, op.Return); op.Kind == history.Rescue && latestTime < l.earliest {
			history.Fail(c.early, trace, "a record was rescued before it was due")
		}
		*l = lifetime{}
		l.earliest, l.latest = deadlineRange(op, c.timeline)
		return
	case op.Kind == history.Rescue:
		if l.seenGone {
			history.Fail(c.early, trace, "a due record was not rescued, although its collection is paused")
		}
		return
	case l.held && op.Kind.Removes():
		if op.Outcome != history.Refused {
			history.Fail(c.early, trace, "the removal of a held record was not refused")
		}
		return
	case op.Kind.Removes():
		// A token can be revoked even after it has expired.
	case l.held:
		c.checkLastOp(trace, l.seenGone, never)
	case succeeded:
		c.checkLastOp(trace, l.seenGone, l.latest)
	default:
		c.checkLastOp(trace, l.seenGone, l.earliest)
	}
	switch {
	case !succeeded:
		// A refusal of a token commits no tick, so the next leader may accept it for as long as its clock is behind.
		l.seenGone = l.seenGone || op.Collection != tokenCollection
	case op.Kind.Removes():
		*l = lifetime{seenGone: true}
	case op.Kind == history.Hold, op.Kind == history.Release:
		l.held = op.Kind == history.Hold
	}
}
