package apply

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A legal hold keeps a record from expiring, and from being changed or removed. From format 2, the descendants of a
// held record are held too, from the same instant. Until a descendant is itself stored as held, its hold is called
// pending, and state.Resolver.ApplyPolicy infers it from the parent. A record can have several holds of its own, on its
// key and by filters, and is held until the last is released. A hold by filter and the release of a whole matter are
// versions of the policy: see protection.go.
//
// A hold or a release changes one record, and queues its children. When a child is processed, it is held or
// released to match its parent at that time, and its own children are queued. The write itself processes about the
// first thousand descendants. The sweeper processes the rest, and the node answers the client once the queues are
// empty. A child that was due when its parent was held is not held, because a read may have seen it expired.
//
// A release does not go on to the descendants of a child that is not stored as held. So a pending hold must be stored
// in a record's ancestors before it is stored in the record, or the release would miss the record. Whether a hold is
// pending depends on the record's deadline. So code that changes a deadline must first store the hold, or call
// checkNoPendingHolds.

// hold places or releases one of the holds on a record's key.
func (o *recordOp) hold(h *pb.Hold) (*pb.StoredRecord, error) {
	if err := o.storePendingHold(); err != nil {
		return nil, err
	}
	if o.live == nil {
		return nil, o.notFound()
	}
	history, holds := o.Catalog.Policies[o.collection.Id], state.KeyHolds(o.live)
	i := slices.IndexFunc(holds, func(placed *pb.LegalHold) bool { return placed.Name == h.Name })
	if holds = slices.Clone(holds); h.Release && !o.live.Held || !h.Release && i >= 0 && !history.Released(holds[i]) {
		return o.live, nil // Nothing changes: the record to release is not held, or it has this hold already.
	}
	if i >= 0 {
		holds = slices.Delete(holds, i, i+1)
	} else if h.Release && !o.live.HoldInherited {
		return nil, o.refuseRelease(h.Name)
	}
	next := state.CopyRecord(o.live)
	switch {
	case !o.hasFormat(2):
		next.Held = !h.Release
	case h.Release:
		if err := o.setHolds(o.collection.Id, next, holds, next.FilterHolds, o.before.Evaluation); err != nil {
			return nil, err
		}
		if next.Held && o.live.HoldInherited {
			return nil, o.refuse(errcode.ConditionFailed, "it is held because %s is; release that", o.describeParent(next))
		}
	default:
		if err := o.checkMatterLimit(o.collection, h.Name); err != nil {
			return nil, err
		}
		holds = append(holds, o.newHold(h.Name, h.Reason, history.Version()))
		next.KeyHolds, next.Held, next.HoldInherited = holds, true, false
	}
	o.setDeadline(o.collection.Id, next, o.before.Evaluation)
	o.storeWithEvent(o.collection, o.key, o.live, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	if next.Held == o.live.Held {
		return next, nil
	}
	return next, o.queueHoldChange(o.collection, next)
}

// newHold returns a hold that the current command sets.
func (t *Txn) newHold(name, reason string, policyVersion uint64) *pb.LegalHold {
	return &pb.LegalHold{Name: name, Reason: reason, SetAt: t.meta.Clock, SetBy: t.actor(), PolicyVersion: policyVersion}
}

// actor returns who has sent the current command, or nil if security is off.
func (t *Txn) actor() *pb.Actor {
	switch {
	case t.token != "":
		// The command may have revoked its own token.
		return &pb.Actor{TokenId: t.token, TokenName: cmp.Or(t.Catalog.Tokens[t.token], t.storedCatalog.Tokens[t.token]).GetName()}
	case t.secured:
		return &pb.Actor{Root: true}
	}
	return nil
}

// setHolds gives a held record, which is about to be stored, the holds that remain after a release. If none remain, the
// record stays held only if its parent is held. A held parent keeps the record held even if the record's own deadline
// has passed.
func (t *Txn) setHolds(collection uint64, r *pb.StoredRecord, byKey []*pb.LegalHold, byFilter []uint64, evaluation policy.Evaluation) error {
	r.KeyHolds, r.FilterHolds, r.HoldInherited = byKey, byFilter, len(byKey)+len(byFilter) == 0
	return t.followParentHold(collection, r, evaluation)
}

// refuseRelease returns the error for the release of a hold that a record's key does not have.
func (o *recordOp) refuseRelease(name string) error {
	holds := o.Holds(o.collection.Id, o.live, o.before.Protection)
	switch {
	case slices.ContainsFunc(holds, func(h *pb.LegalHold) bool { return h.Name == name }):
		return o.refuse(errcode.ConditionFailed, "that hold is by a filter, and ends only for all its records: lapse release without a key")
	case name == "":
		return o.refuse(errcode.ConditionFailed, "it has no hold without a name; it is under %s; give the one to end with --name", describeHolds(holds))
	}
	return o.refuse(errcode.ConditionFailed, "it has no hold named %q; it is under %s", name, describeHolds(holds))
}

// describeHolds returns a phrase for a record's own holds, which names up to three.
func describeHolds(holds []*pb.LegalHold) string {
	const most = 3
	var names []string
	for _, h := range holds {
		if name := strconv.Quote(h.Name); h.Name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	switch {
	case len(names) == 0:
		return "a legal hold"
	case len(names) > most:
		names = append(names[:most], "and more")
	}
	return "a legal hold (" + strings.Join(names, ", ") + ")"
}

func (t *Txn) describeParent(r *pb.StoredRecord) string {
	name := t.ParentName(r.Parent)
	return "its parent " + errcode.Name(name.GetCollection(), name.GetKey())
}

// checkMatterLimit returns an error if new holds with these names would give the collection more than limit.Matters
// different names.
func (t *Txn) checkMatterLimit(c *pb.Collection, names ...string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	if len(names) == 0 {
		return nil
	}
	stats, err := t.currentStats(c)
	if err != nil {
		return err
	}
	names = append(names, state.MatterNames(c, stats)...)
	if slices.Sort(names); len(slices.Compact(names)) > limit.Matters {
		return invalid("the holds of %s can have %d different names; release one first, which lapse hold --list shows", c.Name, limit.Matters)
	}
	return nil
}

// holdMatching adds a hold by filter, unless the collection has one with the same name and filter.
func (t *Txn) holdMatching(h *pb.HoldMatching) error {
	c := t.Catalog.ByName[h.Collection]
	if c == nil {
		// Otherwise a hold on a mistyped name would succeed, and protect nothing.
		return state.CollectionNotFound(h.Collection)
	}
	if slices.ContainsFunc(state.PolicyOf(c).GetFilterHolds(), func(set *pb.FilterHold) bool {
		return set.Hold.Name == h.Name && bytes.Equal(set.Filter, h.Filter)
	}) {
		return nil
	}
	if _, err := validate.ParseFilter(h.Filter); err != nil {
		return err
	}
	if err := t.checkNoPendingHolds(c); err != nil {
		return err
	}
	next, version := t.withNewVersion(c)
	hold := t.newHold(h.Name, h.Reason, version.Version)
	hold.ByFilter, version.FilterHolds = true, append(version.FilterHolds, &pb.FilterHold{Hold: hold, Filter: h.Filter})
	if len(version.FilterHolds) > limit.FilterHolds || proto.Size(&pb.Policy{FilterHolds: version.FilterHolds}) > limit.FilterHoldBytes {
		return invalid("%s can have %d holds by filter, of %d KiB together; release one first", c.Name, limit.FilterHolds, limit.FilterHoldBytes>>10)
	}
	if err := cmp.Or(checkRoomForVersion(c), t.checkMatterLimit(c, h.Name)); err != nil {
		return err
	}
	return t.installHolds(next)
}

// releaseMatter ends all the holds of one name in a collection. Without a name it ends only holds by filter, so that
// a release whose key has been left out by mistake frees no record that was held by its key.
func (t *Txn) releaseMatter(release *pb.ReleaseMatter) error {
	c := t.Catalog.ByName[release.Collection]
	if c == nil {
		return state.CollectionNotFound(release.Collection)
	}
	stats, err := t.currentStats(c)
	if err != nil {
		return err
	}
	next, version := t.withNewVersion(c)
	before := len(version.FilterHolds)
	version.ReleasedMatter = release.Name
	version.FilterHolds = slices.DeleteFunc(slices.Clone(version.FilterHolds), func(h *pb.FilterHold) bool { return h.Hold.Name == release.Name })
	switch {
	case release.Name == "" && len(version.FilterHolds) == before:
		return errcode.New(errcode.NotFound, "%s has no hold by filter without a name; give a key, or a matter with --name; see: lapse hold --list", c.Name)
	case release.Name != "" && !slices.Contains(state.MatterNames(c, stats), release.Name):
		return errcode.New(errcode.NotFound, "%s has no hold named %q; see: lapse hold --list", c.Name, release.Name)
	}
	if err := checkRoomForVersion(c); err != nil {
		return err
	}
	return t.installHolds(next)
}

// installHolds installs a version of a policy that adds or releases holds. The command itself rewrites the first
// records under the new version, and holds or releases their descendants too, as a write does.
func (t *Txn) installHolds(c *pb.Collection) error {
	firstTask := len(t.childTasks)
	if err := t.installPolicy(c); err != nil {
		return err
	}
	return t.propagateHoldsInline(firstTask)
}

// applyFilterHolds puts a record whose body is being written under the holds by filter that cover it.
func (t *Txn) applyFilterHolds(collection uint64, r *pb.StoredRecord, evaluation policy.Evaluation) {
	versions, work := t.Catalog.Policies[collection].CoveringHolds(r)
	if t.Work += int(work); len(versions) > 0 {
		setFilterHolds(r, versions)
		t.setDeadline(collection, r, evaluation)
	}
}

// setFilterHolds puts a record that is about to be stored under at least one hold by filter.
func setFilterHolds(r *pb.StoredRecord, versions []uint64) {
	r.KeyHolds = state.KeyHolds(r)
	r.FilterHolds, r.Held, r.HoldInherited = versions, true, false
}

// dropReleasedHolds stores a held record without the holds whose matter has been released, and returns it.
func (t *Txn) dropReleasedHolds(c *pb.Collection, key []byte, r *pb.StoredRecord) (*pb.StoredRecord, error) {
	byKey, byFilter := t.Catalog.Policies[c.Id].RemainingHolds(r)
	if len(byKey) == len(r.KeyHolds) && len(byFilter) == len(r.FilterHolds) {
		return r, nil
	}
	evaluation, err := t.ApplyPolicy(c.Id, r)
	if err != nil {
		return nil, err
	}
	next := state.CopyRecord(r)
	if err := t.setHolds(c.Id, next, byKey, byFilter, evaluation); err != nil {
		return nil, err
	}
	if t.storeRecord(c.Id, key, r, next); next.Held {
		return next, nil
	}
	return next, t.queueHoldChange(c, next)
}

// followParentHold sets or clears the inherited hold of a record that is about to be stored, to match its parent,
// and sets its slot in the expiry index accordingly. It does not change a hold that was placed on the record
// itself.
func (t *Txn) followParentHold(collection uint64, r *pb.StoredRecord, evaluation policy.Evaluation) error {
	if !t.hasFormat(2) || r.Held && !r.HoldInherited || !r.Held && (r.Parent == nil || ttl.Due(evaluation.Deadline, t.now())) {
		return nil
	}
	var parent *pb.StoredRecord
	var err error
	if r.Parent != nil {
		parent, err = t.LoadParent(r.Parent)
	}
	r.Held, r.HoldInherited = parent.GetHeld(), parent.GetHeld()
	if t.setDeadline(collection, r, evaluation); !r.Held || !parent.HoldInherited {
		return err
	}
	// If the parent's inherited hold is still pending, it is stored now, because a release would otherwise not reach r.
	if parent, err = t.record(r.Parent.CollectionId, r.Parent.Key); err != nil || parent.Held {
		return err
	}
	return t.updateInheritedHold(t.Catalog.ByID[r.Parent.CollectionId], r.Parent.Key, parent)
}

// setHeldSince sets next.HeldSince, the time from which the record's children inherit its hold. old is the record that
// next is about to replace, and either may be nil. It also empties the cache of parents, t.Parents, if old may have
// grandchildren.
func (t *Txn) setHeldSince(old, next *pb.StoredRecord) {
	if old.GetHeight() > 1 {
		t.Parents = nil // The record's children may be cached, with what they inherit from it.
	}
	switch {
	case next == nil:
	case !next.Held || next.Height == 0:
		next.HeldSince = 0
	case !old.GetHeld() && next.HeldSince == 0:
		next.HeldSince = t.meta.Clock
	}
}

// storePendingHold stores the hold that the operation's record inherits, if that is pending.
func (o *recordOp) storePendingHold() error {
	if !o.before.HoldPending {
		return nil
	}
	if err := o.updateInheritedHold(o.collection, o.key, o.stored); err != nil {
		return err
	}
	again, err := o.newRecordOp(o.op)
	o.stored, o.live, o.before = again.stored, again.live, again.before
	return err
}

// checkNoPendingHolds returns an error while a hold on an ancestor may still have to be stored in records of the
// collection c, which may be nil. A command calls it before it removes all the records of c, or changes all their
// deadlines.
func (t *Txn) checkNoPendingHolds(c *pb.Collection) error {
	if len(c.GetParentCollections()) == 0 || !t.hasFormat(2) {
		return nil
	}
	for _, related := range t.Catalog.WithAncestors(c) {
		stats, err := t.loadStats(related.Name)
		if err != nil {
			return err
		}
		pending := state.HasTasks(stats.Holds) ||
			slices.ContainsFunc(t.childTasks, func(task childTask) bool { return task.queue == state.HoldQueue && task.children == related.Id })
		for _, id := range related.ParentCollections {
			// A hold by filter on the parents queues their children only as the rebuild of the parents' collection
			// reaches each parent.
			pending = pending || t.Catalog.Protecting[id] != nil &&
				slices.ContainsFunc(t.Catalog.ByID[id].Policies, func(p *pb.Policy) bool { return len(p.FilterHolds) > 0 })
		}
		if pending {
			return errcode.New(errcode.ConditionFailed,
				"a legal hold or a release of their ancestors is still being stored in the records of %s; try again once that has ended", c.Name)
		}
	}
	return nil
}

// queueHoldChange queues the work that follows when a record has been held or released.
func (t *Txn) queueHoldChange(c *pb.Collection, r *pb.StoredRecord) error {
	if t.hasFormat(2) && r.Height > 0 {
		for _, children := range t.Catalog.ByID[c.Id].ChildCollections {
			t.childTasks = append(t.childTasks, childTask{children, state.HoldQueue, &pb.ChildTask{CollectionId: c.Id, CreatedRevision: r.CreatedRevision}})
		}
	}
	if r.Held || r.Parent == nil {
		return nil
	}
	// If the parent of a released record was removed during the hold, the cascade has skipped the record, and has
	// to be queued again.
	parent, err := t.LoadParent(r.Parent)
	if err == nil && parent == nil {
		t.childTasks = append(t.childTasks, childTask{c.Id, state.CascadeQueue,
			&pb.ChildTask{CollectionId: r.Parent.CollectionId, CreatedRevision: r.Parent.CreatedRevision}})
	}
	return err
}

// A write itself holds or releases up to inlineHoldsFactor times Txn.inlineRecords descendants.
const inlineHoldsFactor = 8

var errLeftToSweeper = errors.New("the rest of the children are left to the sweeper")

// propagateHoldsInline processes the hold tasks that the current write has added, which start at childTasks[first].
// It removes the tasks that it finishes, and leaves the rest to be queued for the sweeper.
func (t *Txn) propagateHoldsInline(first int) error {
	// The unfinished tasks are moved to childTasks[first:kept].
	left, workLimit, kept := inlineHoldsFactor*t.inlineRecords, t.Work+MaxEntryWork/2, first
	for i := first; i < len(t.childTasks); i++ {
		task, err := t.childTasks[i], errLeftToSweeper
		if task.queue == state.HoldQueue && left > 0 {
			err = t.eachChild(task.children, task.CollectionId, task.CreatedRevision, func(key []byte, child *pb.StoredRecord) error {
				if left--; left < 0 || t.Work > workLimit {
					return errLeftToSweeper
				}
				return t.updateInheritedHold(t.Catalog.ByID[task.children], key, child)
			})
		}
		if errors.Is(err, errLeftToSweeper) {
			t.childTasks[kept], kept = task, kept+1
		} else if err != nil {
			return err
		}
	}
	t.childTasks = t.childTasks[:kept]
	return nil
}

// propagateHolds holds or releases up to maxRecords children from a collection's hold queue, to match their
// parents.
func (t *Txn) propagateHolds(c *pb.Collection, maxRecords int) error {
	return t.processQueue(c, state.HoldQueue, maxRecords, func(_ *pb.ChildTask, key []byte, child *pb.StoredRecord) error {
		return t.updateInheritedHold(c, key, child)
	})
}

// updateInheritedHold holds or releases a stored record to match its parent. If that changes the record, it adds
// an event and queues the record's children.
func (t *Txn) updateInheritedHold(c *pb.Collection, key []byte, r *pb.StoredRecord) error {
	r, err := t.storeProtection(c, key, r)
	if err != nil {
		return err
	}
	evaluation, err := t.ApplyPolicy(c.Id, r)
	if err != nil {
		return err
	}
	return t.matchParentHold(c, key, r, evaluation)
}

// matchParentHold is the second half of updateInheritedHold. The caller has stored the record's holds by filter and its
// minimum retention, and has applied the policy to get evaluation.
func (t *Txn) matchParentHold(c *pb.Collection, key []byte, r *pb.StoredRecord, evaluation policy.Evaluation) error {
	next := state.CopyRecord(r)
	if evaluation.FinalizeFields(t.now()); evaluation.HoldPending {
		next.Held, next.HoldInherited, next.HeldSince = true, true, int64(evaluation.HeldSince)
	}
	if err := t.followParentHold(c.Id, next, evaluation); err != nil || next.Held == r.Held {
		return err
	}
	t.storeWithEvent(c, key, r, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	return t.queueHoldChange(c, next)
}

// queueExistingHolds is called when the cluster reaches format 2. It queues the children of every collection that
// has held records, so that the holds of format 1 reach the children that are still live.
func (t *Txn) queueExistingHolds() error {
	for _, id := range slices.Sorted(maps.Keys(t.Catalog.ByID)) {
		c := t.Catalog.ByID[id]
		stats, err := state.LoadStats(t.db, t.meta, c.Name)
		if err != nil {
			return err
		}
		if stats.Held == 0 {
			continue
		}
		for _, children := range c.ChildCollections {
			// A task without a created revision stands for every parent in the collection.
			t.childTasks = append(t.childTasks, childTask{children, state.HoldQueue, &pb.ChildTask{CollectionId: id}})
		}
	}
	return nil
}
