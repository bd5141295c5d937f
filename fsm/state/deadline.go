package state

import (
	"strconv"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// EffectiveDeadline says when a stored record is due, and why.
//
// A record stores only the deadline that follows from the record itself: the earliest of its own deadline and
// those of its rules, under some version of the policy. Later policies, ancestors and holds are applied each time
// the record is used. So a change of policy, or the renewal or removal of a parent, takes effect at once for any
// number of records, and costs one write.
//
// The embedded Evaluation has the record's deadline under the policy in force, without ancestors or holds.
type EffectiveDeadline struct {
	policy.Evaluation
	// DueAt is when the record is due: the earliest of its Deadline and its ancestors' deadlines. It is ttl.Never if
	// the record is held. An ancestor's deadline or removal cannot make the record due while a minimum retention is
	// running, either on the record or on any record between it and that ancestor.
	DueAt ttl.Time
	// Ancestor names the ancestor whose deadline or removal gives DueAt. It is nil if no ancestor does, or if that
	// ancestor's collection was dropped at format 1.
	Ancestor *pb.Name
	// AncestorCreated is the created revision of that ancestor.
	AncestorCreated uint64
	// Orphan is set if an ancestor has been removed. Without a minimum retention DueAt is then 0, which is due at any
	// time.
	Orphan bool
	// Detached is set if the record outlasted its parent's cascade because of a minimum retention. No cascade will
	// visit it again, so the sweeper removes it through the expiry index.
	Detached bool
	// AncestorExpired is set if an orphan's removed ancestor expired, or was removed with an ancestor that expired. It
	// is found only if Resolver.ParentExpired is set.
	AncestorExpired bool
}

// RemovalCause returns the cause for the event that removes a record which is due at now: an expiry or a cascade.
func (eff EffectiveDeadline) RemovalCause(now ttl.Time) pb.Cause {
	// The time of a parent's removal is not stored. So an orphan whose own deadline has passed counts as expired.
	if eff.Orphan && !ttl.Due(eff.Deadline, now) || !eff.Orphan && eff.Ancestor != nil {
		return pb.Cause_CAUSE_CASCADE
	}
	return pb.Cause_CAUSE_EXPIRED
}

// Removable reports whether the sweeper may remove a record at now: it is not held, and its own deadline under the
// policy has passed. A record that is due only because of an ancestor stays until its parent has been removed,
// since a rescue of that parent would rescue it too. The cascade then removes it, unless it is Detached.
func (eff EffectiveDeadline) Removable(now ttl.Time) bool {
	return ttl.Due(eff.DueAt, now) && (eff.Detached || ttl.Due(eff.Deadline, now))
}

// MaxCachedParents bounds Resolver.Parents, which is emptied when it is full.
const MaxCachedParents = 4096

// Resolver computes effective deadlines. Reads and apply both use it, so they agree on what is due. It must not be
// used concurrently.
type Resolver struct {
	Catalog    *Catalog
	LoadRecord func(collection uint64, key []byte) (*pb.StoredRecord, error)
	// Parents caches parents by Pebble key, with the policy in force applied and without their bodies. Code that
	// changes a record or a policy must remove the affected parents from this cache. If a parent is gone and
	// another record has taken its key, the parent is cached as nil, under its created revision written in
	// decimal.
	Parents map[string]*pb.StoredRecord
	// ParentExpired reports whether the removal of a parent began with an expiry. children is the id of the
	// child's collection. Only apply sets it.
	ParentExpired func(children uint64, parent *pb.Parent) (bool, error)
	// LoadLiveParentNote returns what is stored under keys.LiveParent, or nil.
	LoadLiveParentNote func(key []byte) (*pb.ChildTask, error)
	// InheritsHolds is set from format 2, where a hold covers a record's descendants.
	InheritsHolds bool
	// Err is the first error that Protected or Describe has met.
	Err error
	// Work counts the bytes of the bodies that have been handled so far.
	Work int
}

// NewResolver returns a Resolver that reads from the view.
func (v *View) NewResolver() Resolver {
	return Resolver{
		Catalog: v.Catalog, InheritsHolds: v.Format() >= 2,
		LoadRecord: func(collection uint64, key []byte) (*pb.StoredRecord, error) {
			return LoadRecord(v.Snapshot, collection, key)
		},
		LoadLiveParentNote: func(key []byte) (*pb.ChildTask, error) { return LoadLiveParentNote(v.Snapshot, key) },
	}
}

// Resolve returns the effective deadline of a stored record. It applies the policy in force, and then walks up the
// record's parents until the chain ends, or reaches a held record or a removed one. The record is absent once ttl.Due
// reports that the result's DueAt is due.
func (rs *Resolver) Resolve(collection uint64, r *pb.StoredRecord) (eff EffectiveDeadline, err error) {
	eff.Evaluation, err = rs.ApplyPolicy(collection, r)
	if eff.DueAt, eff.Detached = eff.Deadline, r.Parent.GetRemoved(); eff.Held {
		eff.DueAt = ttl.Never
	}
	if err != nil || eff.Held {
		return eff, err
	}
	for retained := eff.RetainedUntil; r.Parent != nil; {
		name := r.Parent
		if r, err = rs.LoadParent(name); err != nil || r.GetHeld() {
			return eff, err
		}
		if r == nil {
			eff.AncestorCreated = name.CreatedRevision
			if eff.DueAt, eff.Ancestor, eff.Orphan = min(retained, max(eff.DueAt, 0)), rs.removedParentName(collection, name), true; rs.ParentExpired != nil {
				eff.AncestorExpired, err = rs.ParentExpired(collection, name)
			}
			return eff, err
		}
		collection, retained = name.CollectionId, max(retained, ttl.Time(r.RetainedUntil))
		if deadline := notBefore(ttl.Time(r.Deadline), retained); deadline < eff.DueAt {
			eff.DueAt, eff.Ancestor, eff.AncestorCreated = deadline, rs.ParentName(name), name.CreatedRevision
		}
	}
	return eff, nil
}

// notBefore returns a deadline, or the end of a minimum retention if there is one and it is later.
func notBefore(deadline, retainedUntil ttl.Time) ttl.Time {
	if retainedUntil == 0 {
		return deadline
	}
	return max(deadline, retainedUntil)
}

// ApplyPolicy returns the deadline that a stored record has under the policy in force, without ancestors or holds.
// It also returns the record's protection, which includes any hold of an ancestor that has yet to be stored in the
// record. If the clock has been lowered since the record was stored, it first moves the record's times, in place.
func (rs *Resolver) ApplyPolicy(collection uint64, r *pb.StoredRecord) (_ policy.Evaluation, err error) {
	history := rs.Catalog.Policies[collection]
	history.ShiftForClockReset(r)
	evaluation := history.ApplyLaterVersions(r, policy.Ancestors{
		WasLive: func(v policy.Version) (live bool) {
			if err == nil {
				live, err = rs.WasLive(r.Parent, collection, v)
			}
			return live
		},
		HeldSince: func() ttl.Time {
			var parent *pb.StoredRecord
			if err == nil {
				parent, err = rs.LoadParent(r.Parent)
			}
			return inheritedSince(r, parent)
		},
	})
	rs.Work += int(evaluation.Work)
	if err != nil || !rs.InheritsHolds || evaluation.Held || r.Parent == nil {
		return evaluation, err
	}
	// A record does not inherit its parent's hold if it was already due when that began to cover it. Likewise, a field
	// that was due by then stays due.
	parent, err := rs.LoadParent(r.Parent)
	if since := inheritedSince(r, parent); since != ttl.Never && !ttl.Due(evaluation.Deadline, since) {
		evaluation.FinalizeFields(since)
		evaluation.Held, evaluation.HoldPending, evaluation.HeldSince = true, true, ttl.Time(parent.HeldSince)
	}
	return evaluation, err
}

// inheritedSince returns the time from which a parent's hold covers a record: the later of the start of the hold and
// the record's last write. It returns ttl.Never if the parent is nil, or has no hold that its children inherit.
func inheritedSince(r, parent *pb.StoredRecord) ttl.Time {
	if parent.GetHeldSince() == 0 {
		return ttl.Never
	}
	return ttl.Time(max(parent.HeldSince, r.UpdatedAt))
}

// DeadlineIgnoringHolds returns when a stored record would be due if nothing were held.
func (rs *Resolver) DeadlineIgnoringHolds(collection uint64, r *pb.StoredRecord) (ttl.Time, error) {
	evaluation, err := rs.ApplyPolicy(collection, r)
	deadline, retained := evaluation.Deadline, evaluation.RetainedUntil
	for r.Parent != nil && err == nil {
		if r, err = rs.LoadParent(r.Parent); r == nil {
			return min(retained, max(deadline, 0)), err
		}
		retained = max(retained, ttl.Time(r.RetainedUntil))
		deadline = min(deadline, notBefore(ttl.Time(r.Deadline), retained))
	}
	return deadline, err
}

// LoadParent returns the parent that a child names, as Parents has it. It returns nil if that record has been
// removed, even if another has since been created under the same key.
func (rs *Resolver) LoadParent(name *pb.Parent) (*pb.StoredRecord, error) {
	if rs.Catalog.ByID[name.CollectionId] == nil {
		return nil, nil
	}
	key := string(keys.Record(name.CollectionId, name.Key))
	r, known := rs.Parents[key]
	if !known {
		replaced := strconv.FormatUint(name.CreatedRevision, 10)
		if _, known := rs.Parents[replaced]; known {
			return nil, nil
		}
		stored, err := rs.LoadRecord(name.CollectionId, name.Key)
		if err != nil {
			return nil, err
		}
		if stored != nil {
			if stored.CreatedRevision != name.CreatedRevision && rs.InheritsHolds {
				// Another record has taken the parent's key. It may be a descendant of the child, so applying the
				// policy to it could call LoadParent for the same parent again, without end.
				rs.cacheParent(replaced, nil)
				return nil, nil
			}
			evaluation, err := rs.ApplyPolicy(name.CollectionId, stored)
			if err != nil {
				return nil, err
			}
			rs.Work += ContentSize(stored)
			r = &pb.StoredRecord{
				CreatedRevision: stored.CreatedRevision, Deadline: int64(evaluation.Deadline), Parent: stored.Parent,
				Held: evaluation.Held, HeldSince: int64(evaluation.HeldSince), RetainedUntil: int64(evaluation.RetainedUntil),
				KeyHolds: KeyHolds(stored), FilterHolds: evaluation.FilterHolds, HoldInherited: stored.HoldInherited || !stored.Held,
			}
		}
		rs.cacheParent(key, r)
	}
	if r.GetCreatedRevision() != name.CreatedRevision {
		return nil, nil
	}
	return r, nil
}

func (rs *Resolver) cacheParent(key string, r *pb.StoredRecord) {
	if rs.Parents == nil || len(rs.Parents) >= MaxCachedParents {
		rs.Parents = map[string]*pb.StoredRecord{}
	}
	rs.Parents[key] = r
}

// ParentName returns the name of a parent as clients know it. It returns nil if parent is nil, or its collection
// has been dropped.
func (rs *Resolver) ParentName(parent *pb.Parent) *pb.Name {
	if c := rs.Catalog.ByID[parent.GetCollectionId()]; c != nil {
		return &pb.Name{Collection: c.Name, Key: parent.Key}
	}
	return nil
}

// removedParentName is like ParentName, but also knows the dropped collections in which the collection children has had
// parents.
func (rs *Resolver) removedParentName(children uint64, parent *pb.Parent) *pb.Name {
	for _, dropped := range rs.Catalog.ByID[children].GetDroppedParents() {
		if dropped.Id == parent.CollectionId {
			return &pb.Name{Collection: dropped.Name, Key: parent.Key}
		}
	}
	return rs.ParentName(parent)
}
