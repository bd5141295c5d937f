package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/internal/pb"
	"github.com/lapse/lapse/ttl"
)

// Retention says how much of each collection's feed is kept.
type Retention struct {
	Age   time.Duration
	Bytes uint64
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
		through, err := v.trimPoint(name, tally, keep, now)
		if through > 0 {
			trims = append(trims, &pb.TrimFeed{Collection: name, Through: through})
		}
		return err
	})
	return trims, err
}

func (v *View) trimPoint(name string, tally *pb.Tally, keep Retention, now ttl.Time) (through uint64, err error) {
	age, kept := keep.Age.Milliseconds(), tally.FeedEnd-tally.FeedStart
	mostAge, mostBytes := age+age/retentionSlack, keep.Bytes+keep.Bytes/retentionSlack
	err = walk(v.snapshot, feedSpan(name, tally.FeedAfter, v.Revision()), func(_, value []byte) error {
		chunk := &pb.Chunk{}
		if err := proto.Unmarshal(value, chunk); err != nil {
			return err
		}
		newest := chunk.End == tally.FeedEnd
		if int64(now)-chunk.Time <= mostAge && (kept <= mostBytes || newest) {
			return errEnough
		}
		through, kept = lastRevision(chunk), tally.FeedEnd-chunk.End
		mostAge, mostBytes = age, keep.Bytes
		return nil
	})
	return through, err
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
	t.cutFeed(name, tally, trim.Through, chunk.End)
	pending := slices.ContainsFunc(t.events, func(e event) bool { return e.collection == name })
	if t.catalog.byName[name] == nil && tally.FeedStart == tally.FeedEnd && !pending {
		// Nothing is left of a dropped collection.
		t.meta.FeedFloor = max(t.meta.FeedFloor, trim.Through)
		t.tallies[name] = nil
	}
	return nil
}

func (t *txn) discardFeed(name string, tally *pb.Tally) {
	t.events = slices.DeleteFunc(t.events, func(e event) bool { return e.collection == name })
	t.cutFeed(name, tally, t.meta.Revision, tally.FeedEnd)
}

func (t *txn) cutFeed(name string, tally *pb.Tally, through, offset uint64) {
	if offset > tally.FeedStart {
		t.cleared = append(t.cleared, feedSpan(name, tally.FeedAfter, through))
		t.garbage.bytes += offset - tally.FeedStart
	}
	tally.FeedAfter, tally.FeedStart = through, offset
}
