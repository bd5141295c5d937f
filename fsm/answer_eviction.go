package fsm

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// An id whose answer has been evicted must be refused for good. While the clock only
// rises, its time of issue says so. After the clock is lowered, the same times
// come again, and a new id has to be told from an old one:
//
//   - An id that names its clock epoch is refused in any other.
//   - An id that names none is refused if it was issued at a time from which answers
//     have been evicted. That refuses new ids too, while the clock passes those times again.
const (
	// evictionStep is how much older than the window answers get before they go
	// together, in one range deletion.
	evictionStep        = retryWindow / 4
	maxEvictedIntervals = 16
)

// mayPredateLowering is asked of an id that has no stored answer.
func (t *txn) mayPredateLowering(id *pb.RequestId) bool {
	if id.ClockEpoch != nil {
		return *id.ClockEpoch != t.meta.ClockEpoch
	}
	return t.meta.Lowering != nil &&
		slices.ContainsFunc(t.meta.Evicted, func(i *pb.Interval) bool { return i.First <= id.IssuedAt && id.IssuedAt <= i.Last })
}

func (t *txn) evictAnswers() error {
	if before := t.meta.Clock - retryWindow; holdsAnswers(t.meta) && before >= t.meta.AnswersFrom+evictionStep {
		t.meta.AnswersFrom = before
		bases := periodsBefore(answerBaseSpace, answerBases(before).period)
		if !holdsAnswers(t.meta) {
			bases = space(answerBaseSpace)
		}
		if err := t.evict(span{answerKey(0, nil), answerKey(ttl.Time(before), nil)}, bases); err != nil {
			return err
		}
	}
	if !hasAnswersFromBeforeReset(t.meta, t.meta.Clock) {
		return nil
	}
	t.meta.AnswersUntil = t.meta.Clock + retryWindow
	return t.evict(span{answerKey(ttl.Time(t.meta.AnswersUntil+1), nil), space(answerSpace).end},
		periodsFrom(answerBaseSpace, answerBases(t.meta.AnswersUntil).period+1))
}

// hasAnswersFromBeforeReset reports whether answers from before a lowering have had
// their time, and would otherwise be kept until the clock had caught up with them.
func hasAnswersFromBeforeReset(meta *pb.Meta, now int64) bool {
	return meta.Lowering != nil && now > meta.Lowering.To+retryWindow && meta.AnswersUntil > now+retryWindow
}

// evict is given the bases that no remaining answer can need.
func (t *txn) evict(answers, bases span) error {
	t.cleared, t.garbage.answers = append(t.cleared, answers), true
	if !t.hasFormat(2) {
		return nil
	}
	t.cleared = append(t.cleared, bases)
	var ends []int64
	note := func(key, _ []byte) error {
		ends = append(ends, int64(binary.BigEndian.Uint64(key[1:])))
		return errEnough
	}
	if err := cmp.Or(walk(t.db, answers, note), walkBack(t.db, answers, note)); err != nil || len(ends) == 0 {
		return err
	}
	t.noteEvicted(&pb.Interval{First: ends[0], Last: ends[1]})
	return nil
}

// noteEvicted adds to Meta.Evicted. It joins the intervals that are close, and the closest two if there are too many.
func (t *txn) noteEvicted(added *pb.Interval) {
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
		if gap(closest) > evictionStep && len(all) <= maxEvictedIntervals {
			break
		}
		all[closest-1].Last = max(all[closest-1].Last, all[closest].Last)
		all = slices.Delete(all, closest, closest+1)
	}
	t.meta.Evicted = all
}

// reopenAnswers lets ids that are issued by a lowered clock be accepted.
func (t *txn) reopenAnswers() {
	t.meta.AnswersFrom = min(t.meta.AnswersFrom, t.meta.Clock)
}

func holdsAnswers(meta *pb.Meta) bool {
	return meta.AnswersUntil > 0 && meta.AnswersUntil >= meta.AnswersFrom
}

// AnswersLapsed reports whether an entry stamped now would evict every stored answer, those from
// before a lowering, or a period of receipts. All can hold bodies, so an idle leader writes one to that end.
func (v *View) AnswersLapsed(now ttl.Time) bool {
	if from := v.meta.ReceiptsFrom; from != 0 && from < periodOf(v.meta, int64(now))-earlierPeriods {
		return true
	}
	return hasAnswersFromBeforeReset(v.meta, int64(now)) || holdsAnswers(v.meta) && int64(now) > v.meta.AnswersUntil+retryWindow+evictionStep
}
