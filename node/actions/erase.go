package actions

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// In one request, an erase waits for up to deletionWait for the actions that delete objects, and checks them every
// deletionPoll. If they have not finished by then, the request fails as Unavailable, and the client repeats it.
const deletionWait, deletionPoll = 3 * time.Second, 20 * time.Millisecond

// CheckDeletionsCanRun refuses an erase of some records if an action that deletes their objects is paused or has stopped.
// The error names the action and its collection only if mayRead accepts that collection.
func CheckDeletionsCanRun(m *fsm.Machine, records []*pb.Erase_Record, mayRead func(collection string) bool) error {
	checked := map[string]bool{}
	for _, r := range records {
		if collection := r.Name.Collection; !checked[collection] {
			checked[collection] = true
			if err := checkDeletions(m, collection, nil, mayRead(collection)); err != nil {
				return err
			}
		}
	}
	return nil
}

// AwaitDeletions waits until every action that deletes a collection's objects has finished the events with the given
// revisions, so that an erase can redact them. It fails at once if such an action is paused or has stopped. It works on
// any member. mayRead is as for CheckDeletionsCanRun.
func AwaitDeletions(ctx context.Context, m *fsm.Machine, collection string, revisions []uint64, mayRead func(collection string) bool) error {
	if len(revisions) == 0 {
		return nil
	}
	for giveUp := time.Now().Add(deletionWait); ; {
		err := checkDeletions(m, collection, revisions, mayRead(collection))
		if !errcode.Is(err, errcode.Unavailable) || time.Now().After(giveUp) || !wait.For(ctx, deletionPoll) {
			return err
		}
	}
}

// checkDeletions looks at the actions that delete a collection's objects, and returns an error for the first that holds
// up an erase: ConditionFailed if it is paused or has stopped, and Unavailable if it has yet to finish one of the
// revisions. An action that has finished all of them is ignored. If no revisions are given, any such action that is
// paused or has stopped is an error. The error has the action's name, collection and last error only if detailed is set.
func checkDeletions(m *fsm.Machine, collection string, revisions []uint64, detailed bool) error {
	view, err := m.View()
	if err != nil {
		return err
	}
	defer view.Release()
	if view.Meta.Actions == 0 {
		return nil
	}
	stats, err := view.LoadStats(collection)
	if err != nil {
		return err
	}
	all, err := state.Actions(view.Snapshot, collection, nil)
	for _, a := range all {
		const why = "the erase must first let %s delete the records' objects, and "
		name := "an action of a collection that this token may not read"
		if detailed {
			name = fmt.Sprintf("the action %.80q of %s", a.Name, collection)
		}
		switch unfinished := slices.ContainsFunc(revisions, func(revision uint64) bool { return !action.Finished(a.Action, revision) }); {
		case a.Action.Definition.GetDeleteObject() == "" || len(revisions) > 0 && !unfinished:
		case a.Action.Paused != "" || a.Position < stats.FeedAfter:
			return errcode.New(errcode.ConditionFailed, why+"it is paused or has stopped; resume it or remove it, and erase again", name)
		case unfinished && a.Action.FailingSince != 0 && detailed:
			return errcode.New(errcode.Unavailable, why+"it is failing: %s", name, a.Action.LastError)
		case unfinished:
			return errcode.New(errcode.Unavailable, why+"it is behind", name)
		}
	}
	return err
}
