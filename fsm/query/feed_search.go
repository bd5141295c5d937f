package query

import (
	"context"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// FeedTest reports whether an event, given by its time and its revision, is at or after some point. The time is 0 if it
// is not known.
type FeedTest func(millis int64, revision uint64) bool

var errBeforeFeed = errcode.New(errcode.Trimmed, "the feed may no longer hold every event since that time; read the collection again")

// SearchFeed finds the first event in a query's feeds for which reached is true. It returns the revision just before
// that event, to be passed to ReadFeed as after. It fails with errcode.Trimmed if reached may be true of an event that
// has been discarded.
func (r *Reader) SearchFeed(ctx context.Context, q FeedQuery, reached FeedTest) (after uint64, _ error) {
	if meta := r.view.Meta; q.Group != nil && meta.FeedFloor > 0 && reached(meta.FeedFloorTime, meta.FeedFloor) {
		return 0, errBeforeFeed
	}
	names, err := feedNames(r.view, q)
	if err != nil {
		return 0, err
	}
	after = r.Revision()
	for _, name := range names {
		stats, err := r.view.LoadStats(name)
		if err != nil {
			return 0, err
		}
		first, passedAny, err := r.searchChunks(name, stats.FeedAfter, reached)
		if err != nil {
			return 0, err
		}
		if stats.FeedAfter > 0 && !passedAny && reached(stats.FeedAfterTime, stats.FeedAfter) {
			return 0, errBeforeFeed
		}
		if after = min(after, first-1); ctx.Err() != nil {
			return 0, ctx.Err()
		}
	}
	return after, nil
}

// searchChunks returns the revision of a feed's first event for which reached is true, or else the next revision to be
// given out. passedAny is set if the feed has an earlier event. It is a binary search over the revisions after low.
func (r *Reader) searchChunks(name string, low uint64, reached FeedTest) (first uint64, passedAny bool, err error) {
	first = r.Revision() + 1
	for high := r.Revision(); low < high && err == nil; {
		// Each step reads the first chunk that ends in the upper half.
		middle, upTo := low+(high-low)/2, high
		high = middle
		err = storage.Walk(r.view.Snapshot, keys.FeedSpan(name, middle, upTo), state.VisitChunks(func(chunk *pb.Chunk) error {
			for _, e := range chunk.Events {
				if reached(chunk.Time, e.Revision) {
					first = e.Revision
					return storage.ErrStop
				}
				low, passedAny = max(low, e.Revision), true
			}
			high = upTo
			return storage.ErrStop
		}))
	}
	return first, passedAny, err
}
