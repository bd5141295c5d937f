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

const (
	// catchUpBytes is how much more than a feed has grown in an entry its next filter may cover. It is over a segment, so that the
	// filters catch up with a feed from format 1, or with one that an entry has passed over.
	catchUpBytes = 2 * keyfilter.SegmentBytes
	// maxFilterWork is the bytes of chunks after which an entry builds no more filters.
	maxFilterWork = 1 << 20
)

// extendKeyFilters adds a filter to a feed if one is due. oldEnd is where the feed ended before the entry. The filter is of
// chunks as earlier entries have stored them, which is safe because a redaction is alone in its entry. Feeds must be given
// in the same order on every replica, since they share maxFilterWork.
func (t *Txn) extendKeyFilters(b *storage.Batch, feed string, stats *pb.CollectionStats, oldEnd uint64) error {
	if !t.hasFormat(2) || t.filterWork >= maxFilterWork || !keyfilter.IsDue(feed, oldEnd, stats.FeedEnd) {
		return nil
	}
	filter, err := keyfilter.BuildNext(t.db, feed, stats, t.meta.Revision, stats.FeedEnd-oldEnd+catchUpBytes)
	if filter != nil {
		b.Put(keys.KeyFilter(feed, filter.After), filter)
		t.filterWork += filter.Bytes
	}
	return err
}

// noteStaleFilter has writeRedactions rebuild the filter, if there is one, of the chunk that ends at a revision.
func (t *Txn) noteStaleFilter(feed string, revision uint64) error {
	stats, err := t.loadStats(feed)
	if err != nil {
		return err
	}
	filter, err := keyfilter.LoadCovering(t.db, feed, stats, revision)
	// A command names its events in order, so the chunks of one segment come one after another.
	if last := len(t.staleFilters) - 1; filter != nil && (last < 0 || t.staleFilters[last].After != filter.After) {
		t.staleFilters = append(t.staleFilters, staleFilter{feed, filter})
		t.Work += int(filter.Bytes)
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
