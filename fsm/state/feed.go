package state

import (
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// FeedPageBytes is the default bound on a page of events, give or take one event.
const FeedPageBytes = 256 << 10

// FeedStart returns the revision after which a collection's feed has every event. It fails if the feed is off.
func (v *View) FeedStart(collection string) (uint64, error) {
	if v.Catalog.ByName[collection].GetFeed() == pb.Feed_FEED_OFF {
		return 0, FeedOffError(collection, v.Format())
	}
	stats, err := v.LoadStats(collection)
	return stats.FeedAfter, err
}

// FeedOffError returns the error for a collection whose feed is off.
func FeedOffError(collection string, format uint32) error {
	mode := "auto"
	if format < 2 {
		mode = "keys"
	}
	return invalid("the feed of %s is off; turn it on with: lapse collection set COLL --feed %s", collection, mode)
}

// VisitChunks returns a visitor for a walk of a feed, which decodes each chunk and passes it to visit.
func VisitChunks(visit func(*pb.Chunk) error) storage.Visitor {
	return storage.Decoding(func(_ []byte, chunk *pb.Chunk) error { return visit(chunk) })
}

// LastRevision returns the revision of a chunk's last event, under which the chunk is stored.
func LastRevision(chunk *pb.Chunk) uint64 { return chunk.Events[len(chunk.Events)-1].Revision }

// FeedBytes returns the size of a feed's events and images.
func FeedBytes(stats *pb.CollectionStats) uint64 {
	return stats.FeedEnd - stats.FeedStart + stats.BodiesEnd - stats.BodiesStart + stats.NewBodiesEnd - stats.NewBodiesStart
}

// HasImages reports whether a feed stores any image.
func HasImages(stats *pb.CollectionStats) bool {
	return stats.BodiesStart != stats.BodiesEnd || stats.NewBodiesStart != stats.NewBodiesEnd
}

// BytesAfter returns the size of the events and images that a feed has after one of its chunks.
func BytesAfter(stats *pb.CollectionStats, chunk *pb.Chunk) uint64 {
	return stats.FeedEnd - chunk.End + stats.BodiesEnd - max(chunk.BodiesEnd, stats.BodiesStart) +
		stats.NewBodiesEnd - max(chunk.NewBodiesEnd, stats.NewBodiesStart)
}

// LastChunk returns the last stored chunk that ends at or before a revision, or nil.
func LastChunk(r pebble.Reader, name string, stats *pb.CollectionStats, through uint64) (last *pb.Chunk, _ error) {
	if through <= stats.FeedAfter {
		return nil, nil
	}
	err := storage.WalkBack(r, keys.FeedSpan(name, stats.FeedAfter, through), VisitChunks(func(chunk *pb.Chunk) error {
		last = chunk
		return storage.ErrStop
	}))
	return last, err
}

// WrittenAt returns when a chunk of a feed was written, allowing for a lowering of the clock since. A chunk from
// before a lowering would otherwise be kept until the clock had caught up.
func WrittenAt(meta *pb.Meta, chunk *pb.Chunk) int64 {
	if l := meta.Lowering; l != nil && LastRevision(chunk) <= l.Revision && chunk.Time > l.To {
		return min(chunk.Time-l.By, l.To)
	}
	return chunk.Time
}

// ConsumerLease is the length of a holder's lease on a consumer, in milliseconds.
const ConsumerLease = int64(limit.ConsumerLease / time.Millisecond)

// LeaseActive reports whether a consumer's lease is running at now. A lease that ends more than ConsumerLease
// ahead dates from before a lowering of the clock, and counts as over.
func LeaseActive(c *pb.Consumer, now ttl.Time) bool {
	left := c.LeaseUntil - int64(now)
	return 0 < left && left <= ConsumerLease
}

// MinConsumerPosition returns the revision up to which every consumer has read a feed. That is the highest
// possible revision if the feed has no consumer. changed overrides the stored consumers, by Pebble key, with nil
// for one that has been removed. It may be nil.
func MinConsumerPosition(r pebble.Reader, collection string, stats *pb.CollectionStats, changed map[string]*pb.Consumer) (uint64, error) {
	least, span := uint64(math.MaxUint64), keys.PrefixSpan(keys.Consumer(collection, ""))
	if stats.Consumers == 0 {
		return least, nil
	}
	for key, c := range changed {
		if c != nil && span.Contains([]byte(key)) {
			least = min(least, c.Position)
		}
	}
	err := storage.Walk(r, span, storage.Decoding(func(key []byte, c *pb.Consumer) error {
		if _, ok := changed[string(key)]; !ok {
			least = min(least, c.Position)
		}
		return nil
	}))
	return least, err
}
