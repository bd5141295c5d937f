package state

import (
	"cmp"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
)

// NewStats returns the statistics of a name that has none stored. The name may have had a feed that has since been
// forgotten, so its feed counts as complete only after Meta.FeedFloor.
func NewStats(meta *pb.Meta) *pb.CollectionStats {
	return &pb.CollectionStats{FeedAfter: meta.FeedFloor, FeedAfterTime: meta.FeedFloorTime}
}

// LoadStats returns the statistics that are stored under a collection's name, or else those of NewStats.
func LoadStats(r pebble.Reader, meta *pb.Meta, name string) (*pb.CollectionStats, error) {
	stats := NewStats(meta)
	_, err := storage.Load(r, keys.Stats(name), stats)
	return stats, err
}

// LoadStats returns the statistics that are stored under a collection's name, or empty ones.
func (v *View) LoadStats(collection string) (*pb.CollectionStats, error) {
	return LoadStats(v.Snapshot, v.Meta, collection)
}

// AddToStats adds a record to a collection's statistics, or subtracts it if sign is -1. A nil record counts
// nothing.
func AddToStats(stats *pb.CollectionStats, key []byte, r *pb.StoredRecord, sign int) {
	if r == nil {
		return
	}
	stats.Records += uint64(sign)
	stats.Bytes += uint64(sign * RecordSize(key, r))
	if r.Held {
		stats.Held += uint64(sign)
	}
	for _, hold := range r.KeyHolds {
		countMatter(stats, hold, sign)
	}
	if sign > 0 {
		stats.RetainedUntil, stats.RebuiltRetainedUntil = max(stats.RetainedUntil, r.RetainedUntil), max(stats.RebuiltRetainedUntil, r.RetainedUntil)
	} else if stats.Records == 0 {
		stats.RetainedUntil, stats.RebuiltRetainedUntil = 0, 0
	}
	if len(r.OwnFieldDeadlines) > 0 {
		stats.WithOwnFieldDeadlines += uint64(sign)
	}
	if r.Invalid {
		stats.Invalid += uint64(sign)
	}
}

// RecordCharge and entryCharge are what a record and an index entry count towards a maximum size beyond their
// contents. They are part of format 2.
const RecordCharge, entryCharge = 64, 32

// Charge returns what a record and its index entries count towards its collection's maximum size. It is 0 for a
// nil record.
func (c *Catalog) Charge(collection uint64, key []byte, r *pb.StoredRecord) int64 {
	if r == nil {
		return 0
	}
	size := RecordCharge + RecordSize(key, r) + len(r.Parent.GetKey())
	for _, x := range c.ByID[collection].Indexes {
		if x.State == pb.Index_STATE_FAILED {
			continue
		}
		for _, value := range c.IndexEntries(x.Id, key, r).Values {
			size += entryCharge + len(value) + len(key)
		}
	}
	return int64(size)
}

// MeasuredBytes returns the exact size, as Catalog.Charge counts it, of the records that have been measured so
// far. Once a measurement has ended, that is all of them.
func MeasuredBytes(usage *pb.Usage) int64 {
	if usage.GetMeasuring() {
		return usage.Measured
	}
	return usage.GetBytes()
}

// StoredBytes returns the size of all stored records and of all feeds, according to the collections' statistics.
func StoredBytes(r pebble.Reader) (records, feeds uint64, err error) {
	err = storage.Walk(r, keys.SpaceSpan(keys.StatsSpace), storage.Decoding(func(_ []byte, stats *pb.CollectionStats) error {
		records, feeds = records+stats.Bytes+stats.Records*RecordOverhead, feeds+FeedBytes(stats)
		return nil
	}))
	return records, feeds, err
}

// EstimateGarbage estimates the bytes that have been deleted and are still on disk. That is the size of the store
// less its records, feeds, key filters, secondary indexes and stored replies.
func EstimateGarbage(s *storage.Store) (uint64, error) {
	size, sizeErr := s.Size(keys.All())
	others, othersErr := s.SpacesSize(append([]byte{keys.IndexSpace, keys.KeyFilterSpace}, keys.ReplySpaces...)...)
	records, feeds, err := StoredBytes(s.DB)
	return size - min(size, others+records+feeds), cmp.Or(sizeErr, othersErr, err)
}

// DiskBytes estimates how much disk the state takes. It leaves out what has not been flushed, and what
// EstimateGarbage finds.
func (v *View) DiskBytes() (uint64, error) {
	size, err := v.Store.Size(keys.All())
	if err != nil {
		return 0, err
	}
	deleted, err := EstimateGarbage(v.Store)
	return size - min(size, deleted), err
}
