package verify

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
)

// checkProtection checks a record's holds and its minimum retention against each other, and against the policy.
func (a *verifier) checkProtection(id uint64, key []byte, r *pb.StoredRecord) {
	if len(r.KeyHolds)+len(r.FilterHolds) > 0 && (!r.Held || r.HoldInherited) {
		a.problem(id, key, "the record has holds of its own, and is not marked so")
	}
	if r.RetainedUntil != 0 && r.Deadline < r.RetainedUntil {
		a.problem(id, key, "the record has a deadline before the end of its minimum retention")
	}
	c, history := a.view.Catalog.ByID[id], a.view.Catalog.Policies[id]
	if c.GetRebuilding() {
		return
	}
	if byKey, byFilter := history.RemainingHolds(r); len(byKey) != len(r.KeyHolds) || len(byFilter) != len(r.FilterHolds) {
		a.problem(id, key, "the record has a hold whose matter has been released")
	} else if covering, _ := history.CoveringHolds(withoutFinalFields(r)); !slices.Equal(covering, r.FilterHolds) && (len(r.FilterHolds) > 0 || a.isLive(id, key)) {
		a.problem(id, key, "the record's holds by filter are not those whose filters cover it")
	}
}

// awaitsFilterHold reports whether a record is under a hold by filter that the rebuild has yet to store.
func (a *verifier) awaitsFilterHold(id uint64, r *pb.StoredRecord) bool {
	if a.view.Catalog.Protecting[id] == nil {
		return false
	}
	evaluation, err := a.resolver.ApplyPolicy(id, state.CopyRecord(r))
	a.err = cmp.Or(a.err, err)
	return len(evaluation.FilterHolds) > 0
}

// checkProtectionStats checks the statistics that the release of a matter and a drop rely on.
func (a *verifier) checkProtectionStats(id uint64, stats *pb.CollectionStats) {
	found := a.counted[id]
	if !slices.EqualFunc(stats.Matters, found.GetMatters(), func(x, y *pb.Matter) bool { return x.Name == y.Name && x.Records == y.Records }) {
		a.problem(id, nil, "the count of holds by name is wrong")
	}
	if stats.RetainedUntil < found.GetRetainedUntil() {
		a.problem(id, nil, "the statistics have the minimum retention end before that of a record")
	}
}

// withoutFinalFields returns a copy of a record without the fields that were already due when its hold was set. The
// hold's filter was matched against that body.
func withoutFinalFields(r *pb.StoredRecord) *pb.StoredRecord {
	r = state.CopyRecord(r)
	r.Body = policy.BodyWithout(r.Body, policy.FinalFields(r))
	return r
}
