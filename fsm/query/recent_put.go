package query

import (
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// maxSearchedEvents bounds the work of MayHaveBeenPut.
const maxSearchedEvents = 50_000

// MayHaveBeenPut reports whether any of some keys may have been put after a revision. since has that revision for each
// key, and is not empty. The result is also true if the feed cannot tell: the events have been trimmed or redacted, or are
// too many to search. It is false while the collection's feed is off.
func (r *Reader) MayHaveBeenPut(collection string, since map[string]uint64) (bool, error) {
	earliest := slices.Min(slices.Collect(maps.Values(since)))
	if earliest >= r.Revision() || r.Settings(collection).GetFeed() == pb.Feed_FEED_OFF {
		return false, nil
	}
	stats, err := r.view.LoadStats(collection)
	if err != nil || stats.FeedAfter > earliest {
		return err == nil, err
	}
	mayBePut := func(e *pb.Event) bool {
		revision, given := since[string(e.Key)]
		return e.Cause == pb.Cause_CAUSE_PUT && (given && e.Revision > revision || e.Redacted && e.Revision > earliest)
	}
	found, searched := false, 0
	err = storage.Walk(r.view.Snapshot, keys.FeedSpan(collection, earliest, r.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		searched += len(chunk.Events)
		if found = searched > maxSearchedEvents || slices.ContainsFunc(chunk.Events, mayBePut); found {
			return storage.ErrStop
		}
		return nil
	}))
	return found, err
}
