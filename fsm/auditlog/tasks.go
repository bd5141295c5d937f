package auditlog

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
)

// A task is an erase or a rescue, which a client drives one step at a time. The steps of one action that have the same
// actor, collection and reason belong to one task. Each step adds its counts to the task's counts, in the same Pebble
// batch as the step's changes. The counts are written as an entry of the audit log at the first step that changes a
// record, at the last step, and otherwise within taskMillis, so that a client cannot keep a task out of the log by
// leaving it unfinished.
const (
	taskMillis = 60_000
	maxTasks   = 32
)

// TasksDue reports whether the counts of the unfinished tasks must be written as entries at the time now.
func TasksDue(meta *pb.Meta, now int64) bool {
	// The second comparison holds only after the clock has been lowered.
	return meta.AuditDue != 0 && (now >= meta.AuditDue || now < meta.AuditDue-taskMillis)
}

func (w *writer) addStep(step Change) {
	e := step.Entry
	i := slices.IndexFunc(w.state.Tasks, func(task *pb.AuditState_Task) bool {
		other := task.Unreported
		return shareOf(other) == shareOf(e) && other.Collection == e.Collection && other.Reason == e.Reason
	})
	task := &pb.AuditState_Task{}
	if i >= 0 {
		task = w.state.Tasks[i]
		sum, earlier := e.Counts, task.Unreported.Counts
		sum.Records, sum.Held = sum.Records+earlier.GetRecords(), sum.Held+earlier.GetHeld()
		sum.RedactedEvents, sum.RedactedReplies = sum.RedactedEvents+earlier.GetRedactedEvents(), sum.RedactedReplies+earlier.GetRedactedReplies()
		w.state.Tasks = slices.Delete(w.state.Tasks, i, i+1)
	} else if step.Continues && !changedAnything(e.Counts) {
		return // The task has ended. This empty step comes from a client that has retried the last one.
	}
	if !e.Unfinished {
		w.add(e)
		return
	}
	if !task.Announced && e.Counts.Records > 0 {
		w.add(proto.CloneOf(e))
		task.Announced, e.Counts = true, &pb.AuditCounts{}
	}
	task.Unreported = e
	if w.state.Tasks = append(w.state.Tasks, task); len(w.state.Tasks) > maxTasks {
		w.endTasks(1)
	}
}

func changedAnything(c *pb.AuditCounts) bool {
	return c.GetRecords()+c.GetRedactedEvents()+c.GetRedactedReplies() > 0
}

// endDueTasks ends all tasks if TasksDue reports true, and sets meta.AuditDue, the time by which any
// remaining tasks must be ended.
func (w *writer) endDueTasks() {
	if TasksDue(w.meta, w.meta.Clock) {
		w.endTasks(len(w.state.Tasks))
	}
	if len(w.state.Tasks) == 0 {
		w.meta.AuditDue = 0
	} else if w.meta.AuditDue == 0 {
		w.meta.AuditDue = w.meta.Clock + taskMillis
	}
}

// endTasks removes the first n tasks, and writes an entry for each that has none yet, or has new counts. A later step
// of one of them begins a new task.
func (w *writer) endTasks(n int) {
	for _, task := range w.state.Tasks[:n] {
		if e := task.Unreported; !task.Announced || proto.Size(e.Counts) > 0 {
			e.Revision, e.Time = w.meta.Revision, w.meta.Clock
			w.add(e)
		}
	}
	w.state.Tasks = w.state.Tasks[n:]
}
