package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/model/pb"
)

// Pressure is the work that the state has yet to do on its disk.
type Pressure struct {
	// Unflushed is about what the memtables will take on disk, before compression.
	Unflushed uint64
	// Compacting is what the compaction in progress has written. About as much is freed when it ends.
	Compacting uint64
	// Garbage is the bytes that have been removed and that no Reclaim has finished with, before compression.
	Garbage uint64
	// Congested is set while the compactions of a small disk are behind the writes.
	Congested bool
	// Blocked is set while flushes or compactions fail for lack of space.
	Blocked bool
}

// Pressure waits neither for the disk nor for an entry.
func (m *Machine) Pressure() Pressure {
	v, err := m.View()
	if err != nil {
		return Pressure{}
	}
	defer v.Release()
	s := v.store
	return Pressure{
		Unflushed: s.unflushed.bytes(), Compacting: s.files.compacted.Load(), Garbage: m.garbageBytes.Load() + m.reclaimingBytes.Load(),
		Congested: s.congested.Load(), Blocked: s.files.flushBlocked.Load() || s.files.compactionBlocked.Load(),
	}
}

// Usage estimates what the state's files hold. It reads the tallies and the tables' indexes, and no record.
// Removed data counts as reclaimable only as far as it makes a key space larger on disk than its tallies.
func (m *Machine) Usage() (u diskspace.Usage, _ error) {
	v, err := m.View()
	if err != nil {
		return u, err
	}
	defer v.Release()
	var records, feed uint64
	err = walk(v.snapshot, space(tallySpace), func(_, value []byte) error {
		tally := &pb.Tally{}
		err := proto.Unmarshal(value, tally)
		records, feed = records+tally.Bytes+tally.Records*recordOverhead, feed+feedBytes(tally)
		return err
	})
	onDisk := func(spaces ...byte) (sum uint64) {
		for _, first := range spaces {
			if keys := space(first); err == nil {
				var size uint64
				size, err = v.store.db.EstimateDiskUsage(keys.start, append(keys.start, 0xff, 0xff))
				sum += size
			}
		}
		return sum
	}
	u.Records, u.Feed = onDisk(recordSpace), onDisk(feedSpace, bodySpace, newBodySpace)
	u.Indexes, u.Replies = onDisk(expirySpace, indexSpace, linkSpace), onDisk(replySpaces...)
	u.Reclaimable = u.Records - min(u.Records, records) + u.Feed - min(u.Feed, feed)
	u.Records, u.Feed = min(u.Records, records), min(u.Feed, feed)
	u.Unflushed = v.store.unflushed.bytes()
	return u, err
}
