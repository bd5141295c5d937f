package apply

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keyfilter"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// staleFilter is a stored filter whose segment has a chunk that the entry has redacted.
type staleFilter struct {
	feed string
	*pb.KeyFilter
}

// extendKeyFilters adds a filter to a feed if the entry's events have taken its end past a multiple of
// keyfilter.SegmentBytes. oldEnd is where it ended before. The filter is of chunks that earlier entries have stored. It
// may cover more than the feed has grown by, so that the filters catch up with a feed from format 1.
func (t *Txn) extendKeyFilters(b *storage.Batch, feed string, stats *pb.CollectionStats, oldEnd uint64) error {
	if !t.hasFormat(2) || oldEnd/keyfilter.SegmentBytes == stats.FeedEnd/keyfilter.SegmentBytes {
		return nil
	}
	filter, err := keyfilter.Next(t.db, feed, stats, t.meta.Revision, int(stats.FeedEnd-oldEnd)+2*keyfilter.SegmentBytes)
	if filter != nil {
		b.Put(keys.KeyFilter(feed, filter.After), filter)
	}
	return err
}

// noteStaleFilter has writeRedactions rebuild the filter, if there is one, of the chunk that ends at a revision.
func (t *Txn) noteStaleFilter(feed string, revision uint64) error {
	stats, err := t.loadStats(feed)
	if err != nil {
		return err
	}
	filter, err := keyfilter.Covering(t.db, feed, stats, revision)
	// A command names its events in order, so the chunks of one segment come one after another.
	if last := len(t.staleFilters) - 1; filter != nil && (last < 0 || t.staleFilters[last].After != filter.After) {
		t.staleFilters = append(t.staleFilters, staleFilter{feed, filter})
		t.Work += keyfilter.SegmentBytes
	}
	return err
}

// writeRedactions adds the redacted chunks and images to a batch, with the filters that they change.
func (t *Txn) writeRedactions(b *storage.Batch) error {
	if len(t.redactedChunks) == 0 {
		return nil
	}
	redacted := storage.OverlayOf(t.db)
	for _, m := range t.redactedChunks {
		value, err := proto.MarshalOptions{Deterministic: true}.Marshal(m.message)
		if err != nil {
			return err
		}
		b.PutBytes(m.key, value)
		redacted.Set(m.key, value)
	}
	for _, stale := range t.staleFilters {
		filter, err := keyfilter.Rebuild(redacted, stale.feed, stale.KeyFilter)
		if err != nil {
			return err
		}
		b.Put(keys.KeyFilter(stale.feed, stale.After), filter)
	}
	return nil
}
