package query

import (
	"fmt"
	"time"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Action describes an action, and how far behind it is.
type Action struct {
	Consumer
	*pb.Action
}

// Actions describes the actions of a collection, or of all collections if the name is empty.
func (r *Reader) Actions(collection string) (all []Action, _ error) {
	if r.view.Meta.Actions == 0 {
		return nil, nil
	}
	stored, err := state.Actions(r.view.Snapshot, collection, nil)
	if err != nil {
		return nil, err
	}
	for _, s := range stored {
		a, err := describeAction(r.view, s)
		if err != nil {
			return nil, err
		}
		all = append(all, a)
	}
	return all, nil
}

// Action describes one action. It also returns an Event, without bodies, for each event that the action has set aside.
// If the feed no longer has that event, only its revision is set.
func (r *Reader) Action(collection, name string) (_ Action, setAside []Event, _ error) {
	stored, err := r.view.Action(collection, name)
	if err != nil {
		return Action{}, nil, err
	}
	for _, s := range stored.Action.SetAside {
		e, found, err := eventAt(r.view, FeedQuery{Collection: collection, Bodies: NoBodies}, s.Revision)
		if err != nil {
			return Action{}, nil, err
		}
		if !found {
			e = Event{Event: &pb.Event{Revision: s.Revision}, Time: ttl.Never}
		}
		setAside = append(setAside, e)
	}
	a, err := describeAction(r.view, stored)
	return a, setAside, err
}

func describeAction(v *state.View, s state.StoredAction) (Action, error) {
	a := Action{Consumer{Collection: s.Collection, Name: s.Name, Position: s.Position, BehindSince: ttl.Never}, s.Action}
	if err := measureLag(v, &a.Consumer); err != nil || len(a.SetAside) == 0 {
		return a, err
	}
	// Of the events between the action's position and its cursor, only those that are set aside are unfinished.
	// So the lag is those events, plus the events after the cursor.
	unread := Consumer{Collection: s.Collection, Position: a.Cursor}
	err := measureLag(v, &unread)
	a.Lag = unread.Lag + uint64(len(a.SetAside))
	return a, err
}

// failingFor is how long an action must have been failing before Warning reports it.
const failingFor = 5 * time.Second

// Warning returns what an operator should know about the action, or "".
func (a Action) Warning(now ttl.Time) string {
	switch failing := now.Std().Sub(ttl.Time(a.FailingSince).Std()); {
	case a.Lost:
		return action.LostError(a.Collection, a.Name).Error()
	case a.Paused != "":
		return action.PausedError(a.Collection, a.Name, a.Action).Error()
	case len(a.SetAside) > 0:
		return fmt.Sprintf("the action %.80q of %s has events set aside (%d): %s; see: lapse action show", a.Name, a.Collection, len(a.SetAside), a.LastError)
	case a.FailingSince != 0 && failing >= failingFor:
		return fmt.Sprintf("the action %.80q of %s has been failing for %v: %s", a.Name, a.Collection, failing.Round(time.Second), a.LastError)
	}
	return ""
}

func actionQuery(a state.StoredAction) FeedQuery {
	q := FeedQuery{Collection: a.Collection, deletesObjects: a.Action.Definition.GetDeleteObject() != ""}
	if a.Action.Definition.KeysOnly {
		q.Bodies = NoBodies
	}
	return q
}

// ReadForAction returns the next events that an action takes after a revision. The page's position is that of the last
// event examined, and not the view's revision, so it does not advance while this feed has no new events. It fails if
// the feed has dropped any event after the action's position.
func ReadForAction(v *state.View, a state.StoredAction, after uint64) (FeedPage, error) {
	page := FeedPage{Position: after}
	if start, err := v.FeedStart(a.Collection); err != nil {
		return page, err
	} else if a.Position < start {
		return page, action.LostError(a.Collection, a.Name)
	}
	q, examined := actionQuery(a), 0
	err := storage.Walk(v.Snapshot, keys.FeedSpan(a.Collection, after, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		events := chunkReader{view: v, query: q, chunk: chunk}
		for i, stored := range chunk.Events {
			if stored.Revision <= after {
				continue
			}
			if action.Takes(a.Action.Definition.Causes, stored) || q.deletesObjects && stored.AwaitsDeletion {
				e, err := events.read(i)
				if err != nil {
					return err
				}
				page.Events, page.Bytes = append(page.Events, e), page.Bytes+e.Size()
			}
			page.Position, examined = stored.Revision, examined+eventOverhead
			if max(page.Bytes, examined) >= state.FeedPageBytes {
				return storage.ErrStop
			}
		}
		return nil
	}))
	return page, err
}

// eventOverhead is about the memory of an event, beyond its keys and bodies.
const eventOverhead = 256

// Size returns about the memory that an event holds.
func (e Event) Size() int {
	return eventOverhead + len(e.Key) + len(e.Ancestor.GetKey()) + len(e.Old.GetBytes()) + len(e.New.GetBytes()) + len(e.Diff)
}

// EventForAction returns the event at a revision as ReadForAction would. It fails if the feed has dropped it.
func EventForAction(v *state.View, a state.StoredAction, revision uint64) (Event, error) {
	e, found, err := eventAt(v, actionQuery(a), revision)
	if err == nil && !found {
		err = action.LostError(a.Collection, a.Name)
	}
	return e, err
}

func eventAt(v *state.View, q FeedQuery, revision uint64) (e Event, found bool, _ error) {
	err := storage.Walk(v.Snapshot, keys.FeedSpan(q.Collection, revision-1, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) (err error) {
		for i, stored := range chunk.Events {
			if stored.Revision == revision {
				events := chunkReader{view: v, query: q, chunk: chunk}
				if e, err = events.read(i); err != nil {
					return err
				}
				found = true
			}
		}
		return storage.ErrStop
	}))
	return e, found, err
}

// hasActionImagesToDiscard reports whether a feed has images that its actions have finished with, and that nothing
// else wants. c may be nil.
func hasActionImagesToDiscard(v *state.View, c *pb.Collection, stats *pb.CollectionStats) (bool, error) {
	if !state.ActionsNeedImages(c) {
		return false, nil
	}
	for _, kind := range state.ImageKinds {
		through, err := state.ImagesWantedAfter(v.Snapshot, c, kind, v.Revision(), nil)
		if err != nil {
			return false, err
		}
		last, err := state.LastChunk(v.Snapshot, c.Name, stats, through)
		if start, _ := kind.Offsets(stats); err != nil || kind.OffsetAfter(last) > *start {
			return true, err
		}
	}
	return false, nil
}

// retainedByActions lists the actions for which a feed keeps bodies, or keeps events beyond its age.
func (r *Reader) retainedByActions(keep FeedRetention) (all []*pb.Retainer, _ error) {
	actions, err := r.Actions("")
	for _, a := range actions {
		if name := a.Collection + "/" + a.Name; a.Lag > 0 && !a.Definition.KeysOnly {
			all = append(all, newRetainer("action", name, a.BehindSince, "keeps the feed and the bodies of its events, with %d to finish", a.Lag))
		} else if a.BehindSince < r.now-ttl.Time(keep.Age.Milliseconds()) {
			all = append(all, newRetainer("action", name, a.BehindSince, "keeps the feed beyond --feed-age, with %d events to finish", a.Lag))
		}
	}
	return all, err
}
