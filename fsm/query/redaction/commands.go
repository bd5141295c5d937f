package redaction

import (
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/action"
	"github.com/lapse/lapse/model/pb"
)

// maxRedactions is how many events or replies one command names.
const maxRedactions = 512

// Redact passes to propose the commands that redact the plan's stored replies and events. The view is the plan's. The
// clues come last, starting with those that were found last.
func (p *Plan) Redact(ctx context.Context, v *state.View, propose func(*pb.Redact) error) error {
	if err := p.RedactAfter(ctx, v, 0, propose); err != nil {
		return err
	}
	for _, batch := range slices.Backward(p.clues) {
		if err := propose(&pb.Redact{Collection: p.selection.Collection, Feed: batch.feed, Events: batch.revisions}); err != nil {
			return err
		}
	}
	return nil
}

// RedactAfter is like Redact, but only for the events after a revision, and leaves out the clues. The view may be later
// than the plan's.
func (p *Plan) RedactAfter(ctx context.Context, v *state.View, after uint64, propose func(*pb.Redact) error) error {
	next := &pb.Redact{Collection: p.selection.Collection}
	// flush proposes the next command if the number of events and replies in it has reached least.
	flush := func(least int) error {
		full := next
		if len(full.Events)+len(full.Replies) < least {
			return ctx.Err()
		}
		next = &pb.Redact{Collection: full.Collection}
		return propose(full)
	}
	for _, subjects := range []*reply.Subjects{p.subjects, p.reusedKeys, p.renamed} {
		if subjects.Empty() {
			continue
		}
		err := subjects.FindReplies(v, func(r *pb.Redact_Reply) error {
			next.Replies = append(next.Replies, r)
			return flush(maxRedactions)
		})
		if err != nil {
			return err
		}
	}
	for _, feed := range p.feeds {
		if err := flush(1); err != nil {
			return err
		}
		redactsLeftover, err := p.leftovers(v, feed)
		if err != nil {
			return err
		}
		err = eachEvent(ctx, v, feed, after, func(e *pb.Event) error {
			if e.AwaitsDeletion && !redactsLeftover(e.Revision) || !e.AwaitsDeletion && (!p.selects(feed, e) || p.isClue[e.Revision]) {
				return nil
			}
			next.Feed, next.Events = feed, append(next.Events, e.Revision)
			return flush(maxRedactions)
		})
		if err != nil {
			return err
		}
	}
	return flush(1)
}

// leftovers returns a test for the events of a feed that an erase has left for the actions that delete objects. Such an
// event has no key by which to tell which erase it belongs to. So the plan redacts all of them in a feed where it may have
// left one. In any other feed it redacts only those that the actions have finished, so that it never waits for the action
// of an unrelated collection.
func (p *Plan) leftovers(v *state.View, feed string) (redacts func(revision uint64) bool, _ error) {
	if p.ownFeeds[feed] || p.subjects.HasCollection(feed) {
		return func(uint64) bool { return true }, nil
	}
	actions, err := state.Actions(v.Snapshot, feed, nil)
	return func(revision uint64) bool {
		return !slices.ContainsFunc(actions, func(a state.StoredAction) bool {
			return a.Action.Definition.GetDeleteObject() != "" && !action.Finished(a.Action, revision)
		})
	}, err
}

// eachEvent visits the events of a feed that have a key, or that keep one in an image, in the chunks that end after
// a revision.
func eachEvent(ctx context.Context, v *state.View, feed string, after uint64, visit func(*pb.Event) error) error {
	return storage.Walk(v.Snapshot, keys.FeedSpan(feed, after, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		for _, e := range chunk.Events {
			if len(e.Key) == 0 && !e.AwaitsDeletion {
				continue
			}
			if err := visit(e); err != nil {
				return err
			}
		}
		return ctx.Err()
	}))
}
