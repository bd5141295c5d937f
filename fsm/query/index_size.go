package query

import (
	"context"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
)

// maxCountedEntries is the most entries that one call of IndexSize reads.
const maxCountedEntries = 20_000

// sampleBytes is how much IndexSize reads of the records at each end of the collection.
const sampleBytes = 128 << 10

// IndexSize is the size of a secondary index as it is stored. It includes the entries of records that are due and
// not yet swept.
type IndexSize struct {
	// Bytes is the length of the entries' keys and values, before compression.
	Entries, Bytes uint64
	// Estimated is set if the index was too large to count.
	Estimated bool
}

// IndexSize measures an index, in a time that does not grow with the size of the index. The state keeps no counts for
// indexes, so IndexSize counts the first maxCountedEntries entries, and scales the result up. If the first and the
// last records of the collection have one entry each, it assumes that every record has one. Otherwise it scales by the
// fraction of the index's disk space that the counted entries take. That estimate leaves out later entries that have
// not been flushed.
func (r *Reader) IndexSize(ctx context.Context, collection, name string) (size IndexSize, _ error) {
	c := r.catalog.ByName[collection]
	if c == nil {
		return size, state.CollectionNotFound(collection)
	}
	i := slices.IndexFunc(c.Indexes, state.IndexNamed(name))
	if i < 0 {
		return size, errcode.New(errcode.NotFound, "%s has no index %.80q", collection, name)
	}
	whole := keys.PrefixSpan(keys.IndexEntry(c.Id, c.Indexes[i].Id, nil, nil))
	counted := whole
	err := storage.Walk(r.view.Snapshot, whole, func(key, value []byte) error {
		if size.Estimated = size.Entries == maxCountedEntries; size.Estimated {
			counted.End = slices.Clone(key)
			return storage.ErrStop
		}
		size.Entries, size.Bytes = size.Entries+1, size.Bytes+uint64(len(key)+len(value))
		return ctx.Err()
	})
	if err != nil || !size.Estimated {
		return size, err
	}
	scale, err := r.scaleByRecords(c, c.Indexes[i].Definition)
	if scale < 1 && err == nil {
		scale, err = r.scaleByDiskSpace(counted, whole)
	}
	size.Entries, size.Bytes = uint64(math.Round(float64(size.Entries)*scale)), uint64(float64(size.Bytes)*scale)
	return size, err
}

// scaleByRecords returns the number of a collection's records divided by maxCountedEntries. It returns 0 unless each
// record that it samples, at both ends of the collection, has exactly one entry in the index.
func (r *Reader) scaleByRecords(c *pb.Collection, definition *pb.IndexDefinition) (float64, error) {
	x, err := index.Compile(definition)
	if err != nil {
		return 0, err
	}
	for _, walk := range []func(pebble.Reader, keys.Span, storage.Visitor) error{storage.Walk, storage.WalkBack} {
		sampled, oneEach := 0, true
		if err := walk(r.view.Snapshot, keys.RecordSpan(c.Id), func(key, value []byte) error {
			record := &pb.StoredRecord{}
			if err := proto.Unmarshal(value, record); err != nil {
				return err
			}
			entries, _ := x.Entries(key[keys.RecordPrefixLen:], record) // A record that does not fit has none.
			if sampled, oneEach = sampled+len(key)+len(value), len(entries.Values) == 1; !oneEach || sampled >= sampleBytes {
				return storage.ErrStop
			}
			return nil
		}); err != nil || !oneEach {
			return 0, err
		}
	}
	stats, err := r.view.LoadStats(c.Name)
	return float64(stats.GetRecords()) / maxCountedEntries, err
}

// scaleByDiskSpace returns how many times larger on disk whole is than its part counted, and at least 1.
func (r *Reader) scaleByDiskSpace(counted, whole keys.Span) (float64, error) {
	countedOnDisk, err := r.view.Store.Size(counted)
	if err != nil || countedOnDisk == 0 {
		return 1, err
	}
	wholeOnDisk, err := r.view.Store.Size(whole)
	return max(1, float64(wholeOnDisk)/float64(countedOnDisk)), err
}

// StoredBytes returns the size of a collection's stored records, due or not. Unlike Collection it reads no record.
func (r *Reader) StoredBytes(collection string) (uint64, error) {
	stats, err := r.view.LoadStats(collection)
	return stats.GetBytes(), err
}
