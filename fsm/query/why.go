package query

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Trace says what became of a key. It has neither a Record nor a Removal if the key holds nothing and the feed has
// no event for it.
type Trace struct {
	// Record is the record under the key, live or due, without its body.
	Record *pb.Record
	// Removal is the event that removed the record: the key's last event, or a later drop of its collection.
	Removal *Event
	// The feed has every event after the revision FeedAfter. FeedSince is the time of its oldest event, or
	// ttl.Never if it has none.
	FeedAfter uint64
	FeedSince ttl.Time
	FeedOff   bool
	// FeedRedacted is set if there is neither a Record nor a Removal, and the feed has an event that an erase has
	// redacted.
	FeedRedacted bool
	// These are set only with a Removal. BodyInFeed says whether the feed still keeps a body of the key. If it does
	// not, ReleasedBy is a time by which the last copy of the body had left the feed and the stored replies, or
	// ttl.Never if that is not known.
	BodyInFeed bool
	ReleasedBy ttl.Time
}

// Why says what became of a key. If the key holds no record, it searches the feed backwards from its end, and
// reads only the segments whose filters may have the key.
func (r *Reader) Why(ctx context.Context, collection string, key []byte) (Trace, error) {
	c := r.catalog.ByName[collection]
	stats, err := r.view.LoadStats(collection)
	trace := Trace{FeedAfter: stats.FeedAfter, FeedSince: ttl.Never, FeedOff: c.GetFeed() == pb.Feed_FEED_OFF}
	feed := keys.FeedSpan(collection, stats.FeedAfter, r.Revision())
	if err == nil {
		err = storage.Walk(r.view.Snapshot, feed, state.VisitChunks(func(oldest *pb.Chunk) error {
			trace.FeedSince = ttl.Time(oldest.Time)
			return storage.ErrStop
		}))
	}
	if err == nil && c != nil {
		trace.Record, err = r.describeStored(c, key)
	}
	if err == nil && trace.Record == nil {
		err = trace.findRemoval(ctx, r.view, collection, key)
	}
	if err == nil && trace.Removal != nil {
		err = trace.findBody(ctx, r.view, stats, collection, key)
	}
	if err == nil && c == nil && state.FeedBytes(stats) == 0 {
		err = state.CollectionNotFound(collection)
	}
	return trace, err
}

func (r *Reader) describeStored(c *pb.Collection, key []byte) (*pb.Record, error) {
	record, err := r.resolver.LoadRecord(c.Id, key)
	if record == nil {
		return nil, err
	}
	eff, err := r.resolver.Resolve(c.Id, record)
	// A problem quotes a value, so it must not come from a field or a record that is due.
	r.hideDueFields(record, eff)
	described := r.resolver.Describe(c.Id, key, record, eff, r.now)
	if described.Expired, described.FieldDeadlines = r.hides(eff.DueAt), r.futureFieldDeadlines(eff); described.Expired {
		described.Problem = ""
	}
	return described, err
}

// findRemoval sets Removal, or else FeedRedacted.
func (t *Trace) findRemoval(ctx context.Context, v *state.View, collection string, key []byte) error {
	var drop *Event
	query := FeedQuery{Collection: collection}
	hidden, err := hiddenImages(v, query)
	if err != nil {
		return err
	}
	skippedRedacted, err := keyfilter.Search(ctx, v, collection, key, func(chunk *pb.Chunk) error {
		events := chunkReader{view: v, query: query, chunk: chunk, hidden: hidden}
		for i, stored := range slices.Backward(chunk.Events) {
			if stored.Cause == pb.Cause_CAUSE_DROPPED && !stored.Existed {
				continue // A collection was renamed to this name, and replaced none.
			}
			if t.FeedRedacted = t.FeedRedacted || stored.Redacted; stored.Cause != pb.Cause_CAUSE_DROPPED && !bytes.Equal(stored.Key, key) {
				continue
			}
			e, err := events.read(i)
			switch stored.Cause {
			case pb.Cause_CAUSE_DROPPED:
				drop = &e
				continue
			case pb.Cause_CAUSE_PUT, pb.Cause_CAUSE_TOUCHED, pb.Cause_CAUSE_EXPIRING, pb.Cause_CAUSE_UNSET:
				t.Removal = drop
			default:
				t.Removal = &e
			}
			return cmp.Or(err, storage.ErrStop)
		}
		return nil
	})
	t.FeedRedacted = (t.FeedRedacted || skippedRedacted) && t.Removal == nil
	return err
}

// findBody sets BodyInFeed and ReleasedBy.
func (t *Trace) findBody(ctx context.Context, v *state.View, stats *pb.CollectionStats, collection string, key []byte) error {
	t.ReleasedBy = max(reply.BodiesEvictedBy(v.Meta, t.Removal.Time), ttl.Time(stats.ImagesDiscardedAt))
	if v.Format() < 2 && stats.BodiesEnd > 0 {
		t.ReleasedBy = ttl.Never // Format 1 does not record when it has discarded images.
	}
	if t.BodyInFeed = t.Removal.Old != nil; t.BodyInFeed || !state.HasImages(stats) {
		return nil
	}
	_, err := keyfilter.Search(ctx, v, collection, key, func(chunk *pb.Chunk) error {
		return visitEventsWithImages(v, collection, chunk, func(e Event) error {
			if t.BodyInFeed = bytes.Equal(e.Key, key); t.BodyInFeed {
				return storage.ErrStop
			}
			return nil
		})
	})
	return err
}
