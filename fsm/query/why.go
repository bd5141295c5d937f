package query

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Trace is what became of a key. It has neither a Record nor a Removal if the
// key holds nothing and the feed has no event of it.
type Trace struct {
	// Record is stored, live or due. It has no body.
	Record *pb.Record
	// Removal is the key's own last event, or the drop of its collection after that.
	Removal *Event
	// The feed holds every event after FeedAfter. Its oldest happened at FeedSince, or that is ttl.Never.
	FeedAfter uint64
	FeedSince ttl.Time
	FeedOff   bool
}

// Why traces a key. For one that is not stored, it reads the feed from its end back.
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
		trace.Removal, err = findRemoval(ctx, r.view, feed, collection, key)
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
	described := r.resolver.Describe(c.Id, key, record, eff, r.now)
	described.Expired = r.hides(eff.At)
	return described, err
}

func findRemoval(ctx context.Context, v *state.View, feed keys.Span, collection string, key []byte) (found *Event, _ error) {
	var drop *Event
	query := FeedQuery{Collection: collection}
	hidden, err := hiddenImages(v, query)
	if err != nil {
		return nil, err
	}
	err = storage.WalkBack(v.Snapshot, feed, state.VisitChunks(func(chunk *pb.Chunk) error {
		events := chunkReader{view: v, query: query, chunk: chunk, hidden: hidden}
		for i, stored := range slices.Backward(chunk.Events) {
			if stored.Cause != pb.Cause_CAUSE_DROPPED && !bytes.Equal(stored.Key, key) {
				continue
			}
			e, err := events.read(i)
			switch stored.Cause {
			case pb.Cause_CAUSE_DROPPED:
				drop = &e
				continue
			case pb.Cause_CAUSE_PUT, pb.Cause_CAUSE_TOUCHED:
				found = drop
			default:
				found = &e
			}
			return cmp.Or(err, storage.ErrStop)
		}
		return ctx.Err()
	}))
	return found, err
}
