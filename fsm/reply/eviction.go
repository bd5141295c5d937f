package reply

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A request id whose reply has been evicted must be refused for good. While the clock only rises, the id's time of
// issue shows that it is too old. After the clock is lowered, the same times come again, and a new id has to be
// distinguished from an old one:
//
//   - An id that names its clock epoch is refused in any other epoch.
//   - An id that names no epoch is refused if its time of issue is in Meta.Evicted, the intervals whose replies have
//     been evicted. That refuses new ids too, while the clock passes those times again.
const (
	// evictionInterval is how often, in milliseconds, the replies that have left the retry window are evicted
	// together, in one range deletion.
	evictionInterval    = retryWindow / 4
	maxEvictedIntervals = 16
)

// mayPredateLowering reports whether an id that has no stored reply may have been issued before the clock was
// lowered.
func (t *Txn) mayPredateLowering(id *pb.RequestId) bool {
	if id.ClockEpoch != nil {
		return *id.ClockEpoch != t.meta.ClockEpoch
	}
	return t.meta.Lowering != nil &&
		slices.ContainsFunc(t.meta.Evicted, func(i *pb.Interval) bool { return i.First <= id.IssuedAt && id.IssuedAt <= i.Last })
}

// EvictIDReplies evicts the replies to request ids that have left the retry window. It is called after an entry's
// commands.
func (t *Txn) EvictIDReplies() error {
	if before := t.meta.Clock - retryWindow; hasIDReplies(t.meta) && before >= t.meta.IdRepliesFrom+evictionInterval {
		t.meta.IdRepliesFrom = before
		bases := keys.PeriodsBefore(keys.IDBaseSpace, idBases(before).period)
		if !hasIDReplies(t.meta) {
			bases = keys.SpaceSpan(keys.IDBaseSpace)
		}
		if err := t.evict(keys.Between(keys.IDReply(0, nil), keys.IDReply(ttl.Time(before), nil)), bases); err != nil {
			return err
		}
	}
	if !hasRepliesFromBeforeReset(t.meta, t.meta.Clock) {
		return nil
	}
	t.meta.IdRepliesUntil = t.meta.Clock + retryWindow
	return t.evict(keys.Between(keys.IDReply(ttl.Time(t.meta.IdRepliesUntil+1), nil), keys.SpaceSpan(keys.IDReplySpace).End),
		keys.PeriodsFrom(keys.IDBaseSpace, idBases(t.meta.IdRepliesUntil).period+1))
}

// hasRepliesFromBeforeReset reports whether replies from before a lowering of the clock have been kept for the
// whole retry window. Their times of issue are in the future, so they would otherwise stay until the clock had
// caught up.
func hasRepliesFromBeforeReset(meta *pb.Meta, now int64) bool {
	return meta.Lowering != nil && now > meta.Lowering.To+retryWindow && meta.IdRepliesUntil > now+retryWindow
}

// evict deletes a span of replies to request ids, and a span of bases that no remaining reply can need. From
// format 2 it also records the times of issue of the evicted replies, for mayPredateLowering.
func (t *Txn) evict(replies, bases keys.Span) error {
	t.Evicted.Spans, t.Evicted.ByID = append(t.Evicted.Spans, replies), true
	if !t.hasFormat(2) {
		return nil
	}
	t.Evicted.Spans = append(t.Evicted.Spans, bases)
	var ends []int64
	note := func(key, _ []byte) error {
		ends = append(ends, int64(binary.BigEndian.Uint64(key[1:])))
		return storage.ErrStop
	}
	if err := cmp.Or(storage.Walk(t.db, replies, note), storage.WalkBack(t.db, replies, note)); err != nil || len(ends) == 0 {
		return err
	}
	t.noteEvicted(&pb.Interval{First: ends[0], Last: ends[1]})
	return nil
}

// noteEvicted adds an interval to Meta.Evicted. It merges intervals that are close together, and the closest two
// if there are too many.
func (t *Txn) noteEvicted(added *pb.Interval) {
	all := append(slices.Clone(t.meta.Evicted), added)
	slices.SortStableFunc(all, func(a, b *pb.Interval) int { return cmp.Compare(a.First, b.First) })
	gap := func(i int) int64 { return all[i].First - all[i-1].Last }
	for len(all) > 1 {
		closest := 1
		for i := 2; i < len(all); i++ {
			if gap(i) < gap(closest) {
				closest = i
			}
		}
		if gap(closest) > evictionInterval && len(all) <= maxEvictedIntervals {
			break
		}
		all[closest-1].Last = max(all[closest-1].Last, all[closest].Last)
		all = slices.Delete(all, closest, closest+1)
	}
	t.meta.Evicted = all
}

// NoteLoweredClock is called after the clock has been lowered, so that ids which are issued by the new clock are
// not refused as too old.
func (t *Txn) NoteLoweredClock() {
	t.meta.IdRepliesFrom = min(t.meta.IdRepliesFrom, t.meta.Clock)
}

func hasIDReplies(meta *pb.Meta) bool {
	return meta.IdRepliesUntil > 0 && meta.IdRepliesUntil >= meta.IdRepliesFrom
}

// HasExpiredReplies reports whether an entry stamped now would evict one of these: every reply to a request id, the
// replies from before a lowering of the clock, or a period of door replies. Replies can hold the bodies of removed
// records, so an idle leader then writes an entry to have them evicted.
func HasExpiredReplies(v *state.View, now ttl.Time) bool {
	if from := v.Meta.DoorRepliesFrom; from != 0 && from < doorPeriodOf(v.Meta, int64(now))-earlierPeriods {
		return true
	}
	return hasRepliesFromBeforeReset(v.Meta, int64(now)) || hasIDReplies(v.Meta) && int64(now) > v.Meta.IdRepliesUntil+retryWindow+evictionInterval
}

// EvictedIDReplies returns the keys from which replies to request ids have been evicted, for a compaction.
func EvictedIDReplies(meta *pb.Meta) keys.Span {
	return keys.Between(keys.IDReply(0, nil), keys.IDReply(ttl.Time(meta.IdRepliesFrom)+1, nil))
}

// EvictedDoorReplies returns the keys of the periods that are too old to keep, in each key space that is kept by period:
// those of the doors' replies, of their bases, and of the replies to undated ids.
//
// The doors' replies have two key spaces because format 1 stores a bare reply under each request's id, and format 2 stores
// a pb.StoredDoorReply under each session. Format 1's space comes first. A cluster still has replies there after its format
// has been raised.
func EvictedDoorReplies(meta *pb.Meta) []keys.Span {
	oldest := doorPeriodOf(meta, meta.Clock) - earlierPeriods
	return []keys.Span{
		keys.PeriodsBefore(keys.Format1DoorReplySpace, oldest), keys.PeriodsBefore(keys.DoorReplySpace, oldest),
		keys.PeriodsBefore(keys.DoorBaseSpace, oldest), keys.PeriodsBefore(keys.UndatedReplySpace, oldest),
	}
}

// EvictDoorReplies evicts the periods of door replies that have been kept long enough. It is called before an entry's
// commands, so that none of them searches more periods than are kept.
func (t *Txn) EvictDoorReplies() {
	oldest := doorPeriodOf(t.meta, t.meta.Clock) - earlierPeriods
	if t.meta.DoorRepliesFrom == 0 || t.meta.DoorRepliesFrom >= oldest {
		return
	}
	spans := EvictedDoorReplies(t.meta)
	if !t.hasFormat(2) {
		spans = spans[:1] // Format 1 has only the first key space.
	}
	t.Evicted.Spans, t.Evicted.DoorReplies = append(t.Evicted.Spans, spans...), true
	if t.meta.DoorRepliesFrom = oldest; oldest > t.meta.DoorRepliesUntil {
		t.meta.DoorRepliesFrom, t.meta.DoorRepliesUntil = 0, 0
	}
}
