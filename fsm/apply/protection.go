package apply

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A record is protected while it is under a legal hold, or within its minimum retention. These must hold:
//
//   - A protected record is never due. state.Resolver.Resolve sees to that, for reads and for apply.
//   - Its body is neither removed nor replaced. Only two functions can remove or replace a body, and both check for
//     protection: storeRecord, for one record, and dropCollection.
//   - A hold by filter, and a higher minimum retention, protect exactly the records that are live when the command
//     applies. Each is a version of the policy, so it takes effect at once, and the rebuild stores it later. Code
//     that updates a stored record to the current version of the policy must first call storeProtection, or the
//     record would lose its protection.

// allowChange reports whether storeRecord may replace a stored record with next, which is nil for a removal. If not, it
// sets t.refusal. If the change is allowed, and removes a parent, releases it or makes it due while a rebuild is
// storing protection, allowChange also calls noteLiveParent.
func (t *Txn) allowChange(collection uint64, key []byte, old, next *pb.StoredRecord) bool {
	if t.Protected(collection, old, t.now()) &&
		(next == nil || next.Document != old.Document || !keepsLiveFields(old, next) || next.RetainedUntil < old.RetainedUntil) {
		evaluation, err := t.ApplyPolicy(collection, old)
		t.refusal = cmp.Or(t.refusal, err, t.protectedError(t.Catalog.ByID[collection], key, old, evaluation.Protection))
		return false
	}
	if len(t.Catalog.Protecting) > 0 && old.Height > 0 && (next == nil || !next.Held && (old.Held || ttl.Due(ttl.Time(next.Deadline), t.now()))) {
		t.Err = cmp.Or(t.Err, t.noteLiveParent(collection, key, old))
	}
	return true
}

// keepsLiveFields reports whether next has the body of old, or lacks only fields that were due before old was protected.
func keepsLiveFields(old, next *pb.StoredRecord) bool {
	return bytes.Equal(next.Body, old.Body) || bytes.Equal(next.Body, policy.BodyWithout(old.Body, policy.FinalFields(old)))
}

// takeRefusal returns the final error of a command, or of a row of an import, and clears t.refusal. That is the first
// of these that is set: a storage error that storeRecord has met, err, and t.refusal.
func (t *Txn) takeRefusal(err error) error {
	err, t.refusal = cmp.Or(t.Err, err, t.refusal), nil
	return err
}

// refuseIfProtected returns an error if the operation's live record may not be removed or overwritten.
func (o *recordOp) refuseIfProtected() error {
	if o.live == nil || !o.before.Protects(o.now()) {
		return nil
	}
	return o.protectedError(o.collection, o.key, o.live, o.before.Protection)
}

// protectedError says why a protected record cannot be removed or overwritten.
func (t *Txn) protectedError(c *pb.Collection, key []byte, r *pb.StoredRecord, p policy.Protection) error {
	const remedy = "; to change or remove it, first: lapse release"
	why := "it is under " + describeHolds(t.Holds(c.Id, r, p)) + remedy
	switch {
	case !p.Held:
		why = "its minimum retention lasts until " + formatTime(p.RetainedUntil) + "; it cannot be changed or removed before then"
	case state.OnlyInheritsHold(r, p):
		why = "it is under " + describeHolds(t.InheritedHolds(r)) + " with " + t.describeParent(r) + remedy
	}
	return errcode.New(errcode.ConditionFailed, "%s: %s", errcode.Name(c.Name, key), why)
}

func formatTime(at ttl.Time) string { return at.Std().UTC().Format(document.TimeLayout) }

// checkNothingProtected refuses to drop or rename a collection that has a hold, or a record within its minimum
// retention. verb is "dropped" or "renamed".
func (t *Txn) checkNothingProtected(c *pb.Collection, verb string) error {
	stats, err := t.currentStats(c)
	switch {
	case err != nil:
		return err
	case stats.Held > 0:
		return errcode.New(errcode.ConditionFailed, "%s has records under a legal hold; release them first, which lapse hold --list shows", c.Name)
	case len(state.PolicyOf(c).GetFilterHolds()) > 0:
		return errcode.New(errcode.ConditionFailed, "%s has a legal hold by filter; release it first, which lapse hold --list shows", c.Name)
	case stats.RetainedUntil > t.meta.Clock:
		return errcode.New(errcode.ConditionFailed, "%s has records whose minimum retention lasts until %s; it cannot be %s before then",
			c.Name, formatTime(ttl.Time(stats.RetainedUntil)), verb)
	case t.Catalog.Protecting[c.Id] != nil:
		return errProtectionPending(c)
	}
	return cmp.Or(t.checkNoPendingProtectionInDescendants(c), t.checkNoPendingHolds(c))
}

// checkNoPendingProtectionInDescendants refuses to drop a collection, which may be nil, or to change its rules, while a rebuild
// is storing a new hold by filter or minimum retention in its descendants. That rebuild needs to know which of the
// collection's records were live earlier. See state.Resolver.WasLive.
func (t *Txn) checkNoPendingProtectionInDescendants(c *pb.Collection) error {
	if c == nil || len(t.Catalog.Protecting) == 0 {
		return nil
	}
	for _, related := range t.Catalog.WithDescendants(c) {
		if t.Catalog.Protecting[related.Id] != nil && (related.Id != c.Id || t.Catalog.DescendsFromItself(c)) {
			return errProtectionPending(related)
		}
	}
	return nil
}

func errProtectionPending(c *pb.Collection) error {
	return errcode.New(errcode.ConditionFailed,
		"a new legal hold or minimum retention is still being stored in the records of %s; wait for that: lapse policy show %[1]s", c.Name)
}

// currentStats returns a copy of a collection's statistics that counts the records as this entry has left them.
func (t *Txn) currentStats(c *pb.Collection) (*pb.CollectionStats, error) {
	stats, err := t.loadStats(c.Name)
	if err != nil {
		return nil, err
	}
	stats = proto.CloneOf(stats)
	// t.pending is a map, whose order differs between replicas. All the old records are subtracted before any new one
	// is added, so that the result does not depend on that order.
	for _, p := range t.pending {
		if p.collection == c.Id {
			state.AddToStats(stats, p.key, p.stored, -1)
		}
	}
	for _, p := range t.pending {
		if p.collection == c.Id {
			state.AddToStats(stats, p.key, p.record, +1)
		}
	}
	return stats, nil
}

// withNewVersion returns a copy of a collection with a new version of its policy, and that version for the caller
// to change.
func (t *Txn) withNewVersion(c *pb.Collection) (*pb.Collection, *pb.Policy) {
	next := state.WithRules(c, state.PolicyOf(c).GetRules(), t.now())
	return next, state.PolicyOf(next)
}

// storeProtection stores in a record the protection that later versions of the policy have given it, with the deadline
// of the version in force, and returns the record. It does nothing if no rebuild is storing protection in the
// collection, or if the record has the version in force already.
func (t *Txn) storeProtection(c *pb.Collection, key []byte, r *pb.StoredRecord) (*pb.StoredRecord, error) {
	if t.Catalog.Protecting[c.Id] == nil || r.PolicyVersion == t.Catalog.Policies[c.Id].Version() {
		return r, nil
	}
	evaluation, err := t.ApplyPolicy(c.Id, r)
	if err != nil {
		return nil, err
	}
	next := state.CopyRecord(r)
	if next.RetainedUntil = int64(evaluation.RetainedUntil); len(evaluation.FilterHolds) > 0 {
		setFilterHolds(next, evaluation.FilterHolds)
		next.HeldSince = int64(evaluation.HeldSince)
	}
	t.setDeadline(c.Id, next, evaluation)
	if t.storeRecord(c.Id, key, r, next); next.Held == r.Held {
		return next, nil
	}
	return next, t.queueHoldChange(c, next)
}

// noteLiveParent is called before a parent is removed, released or given a deadline in the past. A new hold by filter
// or minimum retention protects a descendant only if the descendant's ancestors were live when it took effect, and the
// rebuild may reach the descendant after the parent has gone. So for each collection of descendants with such a
// rebuild, this stores the last policy version that took effect while the parent was live.
func (t *Txn) noteLiveParent(collection uint64, key []byte, r *pb.StoredRecord) error {
	name := &pb.Parent{CollectionId: collection, Key: key, CreatedRevision: r.CreatedRevision}
	for _, c := range t.Catalog.WithDescendants(t.Catalog.ByID[collection]) {
		for _, version := range slices.Backward(t.Catalog.Protecting[c.Id]) {
			if live, err := t.WasLive(name, c.Id, version); err != nil {
				return err
			} else if live && len(c.ParentCollections) > 0 {
				t.storeQueueValue(string(t.Catalog.LiveParentKey(c.Id, r.CreatedRevision)), &pb.ChildTask{LiveAtVersion: version.Number})
				break
			}
		}
	}
	return nil
}

// storeQueueValue stores a value under a key of keys.QueueSpace. It is undone if the command fails.
func (t *Txn) storeQueueValue(key string, note *pb.ChildTask) {
	old, had := t.queued[key]
	t.queued[key] = note
	t.undo = append(t.undo, func() {
		if t.queued[key] = old; !had {
			delete(t.queued, key)
		}
	})
}

// loadQueueValue returns the value under a key of keys.QueueSpace as this entry has left it, or nil.
func (t *Txn) loadQueueValue(key []byte) (*pb.ChildTask, error) {
	if note, ok := t.queued[string(key)]; ok {
		return note, nil
	}
	return state.LoadLiveParentNote(t.db, key)
}

// startRetention starts the minimum retention of a record whose body is being written. The caller then applies the
// policy to the record.
func (t *Txn) startRetention(c *pb.Collection, r *pb.StoredRecord) {
	r.RetainedUntil = int64(policy.RetentionEnd(r, c.MinRetention, t.now()))
}

// checkMinRetention refuses the new settings of a collection if its minimum retention contradicts a maximum TTL, or
// cannot be raised now. A parent that is retained keeps its descendants, so their collections' maximums count too.
func (t *Txn) checkMinRetention(c *pb.Collection, oldMinimum int64) error {
	minimum := ttl.Time(c.MinRetention).Std().Sub(time.Unix(0, 0))
	if c.MaxTtl > 0 && c.MinRetention > c.MaxTtl {
		return invalid("%s would have a minimum retention of %v, above its maximum TTL of %v; change the two together", c.Name, minimum, maxTTLOf(c))
	}
	if c.MinRetention <= oldMinimum {
		return nil
	}
	for _, related := range t.Catalog.WithDescendants(c)[1:] {
		if related.MaxTtl == 0 || related.MaxTtl >= c.MinRetention || policy.ExpireAllWithin(state.PolicyOf(related).GetRules(), related.MaxTtl) {
			continue
		}
		if stored, err := t.mayHaveRecords(related); err != nil {
			return err
		} else if stored {
			return invalid("a minimum retention of %v in %s may keep descendants in %s beyond their maximum TTL of %v; "+
				"first add a rule that keeps them all within it: lapse policy set %[3]s --name max-ttl --idle %[4]v",
				minimum, c.Name, related.Name, maxTTLOf(related))
		}
	}
	return cmp.Or(checkRoomForVersion(c), t.checkNoPendingHolds(c))
}

// raiseRetention extends a collection's minimum retention, which has just been raised, to its live records.
func (t *Txn) raiseRetention(c *pb.Collection) error {
	if stored, err := t.mayHaveRecords(c); err != nil || !stored {
		return err
	}
	next, version := t.withNewVersion(c)
	version.RaisedRetention = c.MinRetention
	return t.installPolicy(next)
}
