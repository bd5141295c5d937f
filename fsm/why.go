package fsm

import (
	"bytes"
	"cmp"
	"context"
	"slices"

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
	c := r.catalog.byName[collection]
	tally, err := loadTally(r.view.snapshot, r.view.meta, collection)
	trace := Trace{FeedAfter: tally.FeedAfter, FeedSince: ttl.Never, FeedOff: c.GetFeed() == pb.Feed_FEED_OFF}
	feed := feedSpan(collection, tally.FeedAfter, r.Revision())
	if err == nil {
		err = walk(r.view.snapshot, feed, chunks(func(oldest *pb.Chunk) error {
			trace.FeedSince = ttl.Time(oldest.Time)
			return errEnough
		}))
	}
	if err == nil && c != nil {
		trace.Record, err = r.stored(c, key)
	}
	if err == nil && trace.Record == nil {
		trace.Removal, err = r.view.removal(ctx, feed, collection, key)
	}
	if err == nil && c == nil && feedBytes(tally) == 0 {
		err = collectionNotFound(collection)
	}
	return trace, err
}

func (r *Reader) stored(c *pb.Collection, key []byte) (*pb.Record, error) {
	record, err := r.load(c.Id, key)
	if record == nil {
		return nil, err
	}
	f, err := r.fate(c.Id, record)
	answer := r.describe(c.Id, key, record, f, r.now)
	answer.Expired = r.hides(f.due)
	return answer, err
}

func (v *View) removal(ctx context.Context, feed span, collection string, key []byte) (found *Event, _ error) {
	var drop *Event
	query := FeedQuery{Collection: collection}
	hidden, err := v.hiddenImages(query)
	if err != nil {
		return nil, err
	}
	err = walkBack(v.snapshot, feed, chunks(func(chunk *pb.Chunk) error {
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
			return cmp.Or(err, errEnough)
		}
		return ctx.Err()
	}))
	return found, err
}
