package redaction

import (
	"context"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// maxRedactions is how many events or replies one command names.
const maxRedactions = 512

// Redact passes to propose the commands that redact the plan's events after a revision, and its stored replies. The
// view may be later than the plan's. It also redacts the events that any erase has left for the actions that delete
// objects, because such an event has no key by which to tell which erase it belongs to.
func (p *Plan) Redact(ctx context.Context, v *state.View, after uint64, propose func(*pb.Redact) error) error {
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
	// The replies come first, because if the erase is interrupted, the next attempt needs the unredacted events
	// to find the removed records again.
	for _, subjects := range []*reply.Subjects{p.subjects, p.earlier, p.renamed} {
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
		err := eachEvent(ctx, v, feed, after, func(e *pb.Event) error {
			if !e.AwaitsDeletion && !p.isSubject(feed, e.Key, e.Revision) && !p.events[e.Revision] && !p.created[e.CreatedRevision] {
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
