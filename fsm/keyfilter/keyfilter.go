// Package keyfilter lets a search for one key skip nearly all of a feed. From format 2, a feed is divided into segments of
// whole chunks, and each segment has a Bloom filter of the keys of its events. An index by key would make the search
// quicker still, but would cost every write and every removal another scattered key in Pebble.
//
// Its invariants are:
//
//   - A filter is a function of the chunks of its segment, as they are stored now. So it is deleted when one of them is
//     trimmed, and built again when one is redacted, and it keeps no trace of a key that the feed has lost.
//   - Segments do not overlap. Chunks that are in no segment are always searched. They are the newest ones, those of a
//     partly trimmed segment, and those from format 1 that the filters have yet to reach.
//
// Package apply writes the filters. Start with BuildNext, and then Search.
package keyfilter

import (
	"cmp"
	"context"
	"hash/crc32"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// SegmentBytes is how much a feed grows between two filters. A segment is larger if its chunks are.
const SegmentBytes = 64 << 10

// IsDue reports whether a feed needs another filter, now that the offset of its end has gone from oldEnd to end. The
// offsets at which a filter falls due depend on the feed's name, so that feeds which grow together do not all need a
// filter in the same log entry.
func IsDue(feed string, oldEnd, end uint64) bool {
	shift := uint64(crc32.ChecksumIEEE([]byte(feed)))
	return (oldEnd+shift)/SegmentBytes != (end+shift)/SegmentBytes
}

// policy builds the Bloom filters. It uses 14 bits for each key, which gives about 0.3% of false positives. Its
// output is part of format 2, and a test checks that the output does not change.
const policy = bloom.FilterPolicy(14)

// BuildNext builds the filter of the oldest stored chunks of a feed that come after all its segments. It stops once it
// has read maxBytes, and returns nil if there is no such chunk.
func BuildNext(r pebble.Reader, feed string, stats *pb.CollectionStats, through uint64, maxBytes uint64) (*pb.KeyFilter, error) {
	last, err := loadLatest(r, feed, stats, through)
	if err != nil {
		return nil, err
	}
	return build(r, feed, max(last.GetThrough(), stats.FeedAfter), through, maxBytes)
}

// LoadCovering returns the stored filter of the segment that has a revision, or nil.
func LoadCovering(r pebble.Reader, feed string, stats *pb.CollectionStats, revision uint64) (*pb.KeyFilter, error) {
	filter, err := loadLatest(r, feed, stats, revision)
	if filter.GetThrough() < revision {
		return nil, err
	}
	return filter, err
}

// loadLatest returns the filter of the last segment that starts at or before a revision, or nil.
func loadLatest(r pebble.Reader, feed string, stats *pb.CollectionStats, revision uint64) (last *pb.KeyFilter, _ error) {
	err := storage.WalkBack(r, keys.KeyFilterSpan(feed, stats.FeedAfter, revision), storage.Decoding(func(_ []byte, f *pb.KeyFilter) error {
		last = f
		return storage.ErrStop
	}))
	return last, err
}

// Rebuild builds the filter of the same segment as old, from the chunks that r has. It returns nil if r has none.
func Rebuild(r pebble.Reader, feed string, old *pb.KeyFilter) (*pb.KeyFilter, error) {
	return build(r, feed, old.After, old.Through, 0)
}

// build builds a filter of the chunks that end later than after and no later than through. A maxBytes of 0 is no limit.
func build(r pebble.Reader, feed string, after, through uint64, maxBytes uint64) (*pb.KeyFilter, error) {
	filter, bits := &pb.KeyFilter{After: after}, policy.NewWriter(pebble.TableFilter)
	err := storage.Walk(r, keys.FeedSpan(feed, after, through), func(key, chunk []byte) error {
		filter.Through = keys.ParseFeed(key)
		err := eachEvent(chunk, func(e event) {
			if len(e.key) > 0 {
				bits.AddKey(e.key)
			}
			filter.Redacted = filter.Redacted || e.redacted
			filter.Dropped = filter.Dropped || e.cause == pb.Cause_CAUSE_DROPPED
		})
		if filter.Bytes += uint64(len(key) + len(chunk)); err == nil && maxBytes > 0 && filter.Bytes >= maxBytes {
			return storage.ErrStop
		}
		return err
	})
	if err != nil || filter.Bytes == 0 {
		return nil, err
	}
	filter.Bits = bits.Finish(nil)
	return filter, nil
}

// Search visits, from the newest to the oldest, the chunks of a feed that may concern a key, until visit returns an
// error. It skips only chunks that have neither an event of the key nor a drop. It reports whether it has skipped a
// redacted event.
func Search(ctx context.Context, v *state.View, feed string, key []byte, visit func(*pb.Chunk) error) (skippedRedacted bool, _ error) {
	stats, err := v.LoadStats(feed)
	if err != nil {
		return false, err
	}
	// The chunks that end later than through have been visited or skipped.
	through, visitErr := v.Revision(), error(nil)
	visitDownTo := func(after uint64) error {
		err := storage.WalkBack(v.Snapshot, keys.FeedSpan(feed, after, through), state.VisitChunks(func(chunk *pb.Chunk) error {
			visitErr = cmp.Or(ctx.Err(), visit(chunk))
			return visitErr
		}))
		return cmp.Or(err, visitErr)
	}
	err = storage.WalkBack(v.Snapshot, keys.KeyFilterSpan(feed, stats.FeedAfter, through), storage.Decoding(func(_ []byte, f *pb.KeyFilter) error {
		start, skipped := f.After, !f.Dropped && !policy.MayContain(pebble.TableFilter, f.Bits, key)
		if skipped {
			start = f.Through
		}
		if err := visitDownTo(start); err != nil {
			return err
		}
		through, skippedRedacted = f.After, skippedRedacted || skipped && f.Redacted
		return ctx.Err()
	}))
	if err == nil && visitErr == nil {
		err = storage.IgnoreStop(visitDownTo(stats.FeedAfter))
	}
	return skippedRedacted, err
}
