package query

import (
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// FeedRetention says how much of each collection's feed is kept.
type FeedRetention struct {
	Age   time.Duration
	Bytes uint64
	// UnreadBytes is the size up to which a feed is kept, however old, for a consumer that has yet to read it.
	UnreadBytes uint64
}

// retentionSlack lets a feed exceed its retention by a sixteenth before it is trimmed, so that steady traffic
// causes few trims.
const retentionSlack = 16

// Trims returns the commands that bring every feed back within keep.
func Trims(v *state.View, keep FeedRetention, now ttl.Time) ([]*pb.TrimFeed, error) {
	var trims []*pb.TrimFeed
	err := storage.Walk(v.Snapshot, keys.SpaceSpan(keys.StatsSpace), storage.Decoding(func(key []byte, stats *pb.CollectionStats) error {
		if stats.FeedStart == stats.FeedEnd {
			return nil
		}
		name := string(key[1:])
		trim, err := trimPoint(v, name, stats, keep, now)
		if trim.GetThrough() > 0 {
			trims = append(trims, trim)
		}
		return err
	}))
	return trims, err
}

func trimPoint(v *state.View, name string, stats *pb.CollectionStats, keep FeedRetention, now ttl.Time) (*pb.TrimFeed, error) {
	read, err := state.MinConsumerPosition(v.Snapshot, name, stats, nil)
	if err != nil {
		return nil, err
	}
	trim, age, kept := &pb.TrimFeed{Collection: name}, keep.Age.Milliseconds(), state.FeedBytes(stats)
	maxAge, maxBytes := age+age/retentionSlack, keep.Bytes+keep.Bytes/retentionSlack
	// A collection is paused so that it can be inspected, so its feed is trimmed only by size and not by age.
	paused := v.Catalog.ByName[name].GetPaused()
	return trim, storage.Walk(v.Snapshot, keys.FeedSpan(name, stats.FeedAfter, v.Revision()), state.VisitChunks(func(chunk *pb.Chunk) error {
		newest, unread := chunk.End == stats.FeedEnd, state.LastRevision(chunk) > read
		young := paused || int64(now)-state.WrittenAt(v.Meta, chunk) <= maxAge
		// The newest chunk is never trimmed for its size alone.
		if young && (kept <= maxBytes || newest) || unread && (kept <= max(keep.UnreadBytes, keep.Bytes) || newest) {
			return storage.ErrStop
		}
		trim.Through, trim.Forced, kept = state.LastRevision(chunk), unread, state.BytesAfter(stats, chunk)
		// The slack only delays the start of a trim. Once one has begun, it goes on down to the retention itself.
		maxAge, maxBytes = age, keep.Bytes
		return nil
	}))
}

// ImageReleases returns the commands that end expired image requests, and that discard the images of dropped
// collections, and of actions, once they have been read. There are none in format 1.
func ImageReleases(v *state.View, keep FeedRetention, now ttl.Time) (releases []*pb.ReleaseImages, _ error) {
	age := keep.Age.Milliseconds()
	err := storage.Walk(v.Snapshot, keys.SpaceSpan(keys.StatsSpace), storage.Decoding(func(key []byte, stats *pb.CollectionStats) error {
		name := string(key[1:])
		c := v.Catalog.ByName[name]
		due, err := hasDroppedImagesToDiscard(v, name, stats, now)
		if !due && err == nil && !state.InDropGrace(stats, now) {
			due, err = hasActionImagesToDiscard(v, c, stats)
		}
		if due || !c.GetPaused() && slices.ContainsFunc(c.GetImageRequests(), func(r *pb.ImageRequest) bool {
			// A request's time is in the future after the clock has been lowered, and the command then moves that time
			// back.
			return state.ImageRequestExpired(r, age, now) || r.Time > max(int64(now), v.Meta.Clock)
		}) {
			releases = append(releases, &pb.ReleaseImages{Collection: name, Age: age})
		}
		return err
	}))
	return releases, err
}

func hasDroppedImagesToDiscard(v *state.View, name string, stats *pb.CollectionStats, now ttl.Time) (bool, error) {
	if stats.DroppedRevision == 0 || state.InDropGrace(stats, now) {
		return false, nil
	}
	if stats.DropGraceUntil != 0 {
		return true, nil // Nothing has been discarded during the grace. The command clears this time.
	}
	read, err := state.DroppedAndRead(v.Snapshot, name, stats, nil)
	if err != nil || read == stats.DroppedRevision {
		return true, err
	}
	last, err := state.LastChunk(v.Snapshot, name, stats, read)
	return last.GetBodiesEnd() > stats.BodiesStart || last.GetNewBodiesEnd() > stats.NewBodiesStart, err
}
