package diskspace

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// Usage is an estimate of what a member's data directory holds, in bytes.
type Usage struct {
	// Indexes are the expiry index, the secondary indexes, and the links to parents. Replies are the replies that are
	// stored for retries.
	Records, Indexes, Feed, Replies uint64
	// Unflushed is the data that has been applied and is still only in memory. It is in none of the other figures.
	Unflushed uint64
	// Reclaimable is the data that has been removed, and whose space a compaction will free.
	Reclaimable  uint64
	Log, Ballast uint64
}

// OnDisk is the sum of all but Unflushed.
func (u Usage) OnDisk() uint64 {
	return u.Records + u.Indexes + u.Feed + u.Replies + u.Reclaimable + u.Log + u.Ballast
}

// Advice returns a message that names what takes the most space on the disk, and says how to free it. used is the
// number of bytes in use on the whole disk.
func (u Usage) Advice(used uint64) string {
	type part struct {
		bytes        uint64
		name, remedy string
	}
	largest := slices.MaxFunc([]part{
		{u.Records, "records take", "delete records, let them expire"},
		{u.Indexes, "indexes take", "drop an index, delete records"},
		{u.Feed, "the feed takes", "lower --feed-size, keep no values in it, remove a consumer that lags"},
		{u.Replies, "replies that are stored for retries take", "wait up to 15 minutes for them to lapse"},
		{u.Reclaimable, "removed data takes", "wait for it to be compacted away, end any long backup or scan"},
		{u.Log, "the log takes", "lower --trailing-log and restart the member"},
	}, func(a, b part) int { return cmp.Compare(a.bytes, b.bytes) })
	finding := fmt.Sprintf("%s %s of the %s in use", largest.name, humanize.IBytes(largest.bytes), humanize.IBytes(used))
	switch other := used - min(used, u.OnDisk()); {
	// Other files take over eight times as much as the data directory, so the advice leaves out the directory's
	// contents.
	case other/8 > u.OnDisk():
		return fmt.Sprintf("files outside its data directory take %s of the %s in use; remove some of those, or give it more space",
			humanize.IBytes(other), humanize.IBytes(used))
	case other > largest.bytes:
		return fmt.Sprintf("%s, and files outside its data directory %s; remove some of those, %s, or give it more space",
			finding, humanize.IBytes(other), largest.remedy)
	}
	return fmt.Sprintf("%s; %s, or give it more space", finding, largest.remedy)
}
