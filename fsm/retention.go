package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Retention says how much of each collection's feed is kept.
type Retention struct {
	Age   time.Duration
	Bytes uint64
	// Hold is the size up to which it is kept, however old, for a consumer that has yet to read it.
	Hold uint64
}

// retentionSlack lets a feed run a sixteenth over before it is cut back, so
// that steady traffic causes few trims.
const retentionSlack = 16

// Trims returns the commands that bring every feed back within keep.
func (v *View) Trims(keep Retention, now ttl.Time) ([]*pb.TrimFeed, error) {
	var trims []*pb.TrimFeed
	err := walk(v.snapshot, space(tallySpace), func(key, value []byte) error {
		tally := &pb.Tally{}
		if err := proto.Unmarshal(value, tally); err != nil || tally.FeedStart == tally.FeedEnd {
			return err
		}
		name := string(key[1:])
		trim, err := v.trimPoint(name, tally, keep, now)
		if trim.GetThrough() > 0 {
			trims = append(trims, trim)
		}
		return err
	})
	return trims, err
}

func (v *View) trimPoint(name string, tally *pb.Tally, keep Retention, now ttl.Time) (*pb.TrimFeed, error) {
	read, err := leastPosition(v.snapshot, name, tally, nil)
	if err != nil {
		return nil, err
	}
	trim, age, kept := &pb.TrimFeed{Collection: name}, keep.Age.Milliseconds(), feedBytes(tally)
	mostAge, mostBytes := age+age/retentionSlack, keep.Bytes+keep.Bytes/retentionSlack
	// A pause keeps a collection as it is for inspection, so only size trims its feed.
	paused := v.catalog.byName[name].GetPaused()
	return trim, walk(v.snapshot, feedSpan(name, tally.FeedAfter, v.Revision()), chunks(func(chunk *pb.Chunk) error {
		newest, unread := chunk.End == tally.FeedEnd, lastRevision(chunk) > read
		young := paused || int64(now)-writtenAt(v.meta, chunk) <= mostAge
		if young && (kept <= mostBytes || newest) || unread && (kept <= max(keep.Hold, keep.Bytes) || newest) {
			return errEnough
		}
		trim.Through, trim.Forced, kept = lastRevision(chunk), unread, bytesAfter(tally, chunk)
		mostAge, mostBytes = age, keep.Bytes
		return nil
	}))
}

func (t *txn) trimFeed(trim *pb.TrimFeed) error {
	name, chunk := trim.Collection, &pb.Chunk{}
	if tally, ok := t.tallies[name]; ok && tally == nil {
		return nil
	}
	if found, err := load(t.db, feedKey(name, trim.Through), chunk); !found || err != nil {
		return err
	}
	tally, err := t.tally(name)
	if err != nil || trim.Through <= tally.FeedAfter {
		return err
	}
	// A consumer may have been created, or set back, since the leader looked.
	if read, err := leastPosition(t.db, name, tally, t.consumers); err != nil || read < trim.Through && !trim.Forced {
		return err
	}
	t.cutFeed(name, tally, trim.Through, chunk)
	t.forgetIfUnused(name, tally)
	return nil
}

// forgetIfUnused removes the tally of a name that has no collection, no event, no consumer and no maximum size.
func (t *txn) forgetIfUnused(name string, tally *pb.Tally) {
	pending := slices.ContainsFunc(t.events, func(e event) bool { return e.collection == name })
	if t.catalog.byName[name] == nil && tally.FeedStart == tally.FeedEnd && tally.Consumers == 0 && tally.DroppedMaxBytes == 0 && !pending {
		t.meta.FeedFloor = max(t.meta.FeedFloor, tally.FeedAfter)
		t.tallies[name] = nil
	}
}

func (t *txn) discardFeed(name string, tally *pb.Tally) {
	t.events = slices.DeleteFunc(t.events, func(e event) bool { return e.collection == name })
	t.cutFeed(name, tally, t.meta.Revision, endOfFeed(tally))
}

func (t *txn) discardBodies(name string, tally *pb.Tally) {
	for i, e := range t.events {
		if e.collection == name {
			t.events[i].oldImage, t.events[i].newImage = nil, nil
		}
	}
	t.cutBodies(name, tally, t.meta.Revision, endOfFeed(tally))
}

// cutFeed discards the chunks up to and with last, which ends at or before through.
func (t *txn) cutFeed(name string, tally *pb.Tally, through uint64, last *pb.Chunk) {
	if t.cutBodies(name, tally, through, last); last.End > tally.FeedStart {
		t.cleared = append(t.cleared, feedSpan(name, tally.FeedAfter, through))
		t.garbage.bytes += last.End - tally.FeedStart
	}
	tally.FeedAfter, tally.FeedStart = through, last.End
}

func (t *txn) cutBodies(name string, tally *pb.Tally, through uint64, last *pb.Chunk) {
	for _, kind := range imageKinds {
		t.cutImages(kind, name, tally, through, kind.offsetAfter(last))
	}
}

// cutImages discards those of one kind in the chunks that end at or before through. They end at offset.
func (t *txn) cutImages(kind imageKind, name string, tally *pb.Tally, through, offset uint64) {
	if start, _ := kind.offsets(tally); offset > *start {
		t.cleared = append(t.cleared, span{bodyKey(kind, name, tally.FeedAfter+1), bodyKey(kind, name, through+1)})
		t.garbage.bytes += offset - *start
		*start = offset
	}
}
