package state

import (
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// EffectiveDeadline is when and why a stored record goes.
//
// A record stores only what follows from itself: the earliest of its own
// deadline and its rules', under some version of the policy. The rest is worked
// out at each use. So a change of policy, or the renewal or removal of a
// parent, holds at once for any number of records, and costs one write.
type EffectiveDeadline struct {
	policy.Finding
	// At counts the record's ancestors and a hold too.
	At ttl.Time
	// Ancestor names the record that gives due, if another does.
	Ancestor *pb.Name
	// Orphan is set if an ancestor has been removed. due is then before any clock.
	Orphan bool
	// AncestorExpired is set if that removed ancestor expired, or went with one that did. Only a txn finds it.
	AncestorExpired bool
}

// RemovalCause is that of the removal of a record that is due at now.
func (eff EffectiveDeadline) RemovalCause(now ttl.Time) pb.Cause {
	// When a removed parent went is not kept, so a passed deadline comes first.
	if eff.Orphan && !ttl.Due(eff.Deadline, now) || !eff.Orphan && eff.Ancestor != nil {
		return pb.Cause_CAUSE_CASCADE
	}
	return pb.Cause_CAUSE_EXPIRED
}

// Removable reports whether a record is due for a reason of its own. One that is
// due only with an ancestor stays until its parent is removed, since a rescue
// of that parent brings it back.
func (eff EffectiveDeadline) Removable(now ttl.Time) bool {
	return ttl.Due(max(eff.At, eff.Deadline), now)
}

// Resolver works out fates, for a Reader or a txn.
type Resolver struct {
	Catalog    *Catalog
	LoadRecord func(collection uint64, key []byte) (*pb.Record, error)
	// Parents holds parents by Pebble key, up to date and without their bodies.
	Parents map[string]*pb.Record
	// ParentExpired reports how a removed parent of records in a collection went. It is nil outside a txn.
	ParentExpired func(children uint64, parent *pb.Parent) (bool, error)
	// Work is the bytes of bodies handled so far.
	Work int
}

// MaxCachedParents bounds a judge's memory of parents.
const MaxCachedParents = 4096

func (v *View) NewResolver() Resolver {
	return Resolver{Catalog: v.Catalog, LoadRecord: func(collection uint64, key []byte) (*pb.Record, error) {
		return LoadRecord(v.Snapshot, collection, key)
	}}
}

func (j *Resolver) Resolve(collection uint64, r *pb.Record) (EffectiveDeadline, error) {
	eff := EffectiveDeadline{Finding: j.ApplyPolicy(collection, r)}
	if eff.At = eff.Deadline; r.Held {
		eff.At = ttl.Never
	}
	for r.Parent != nil && !r.Held {
		name := r.Parent
		var err error
		if r, err = j.LoadParent(name); err != nil {
			return eff, err
		}
		if r == nil {
			if eff.At, eff.Ancestor, eff.Orphan = 0, j.ParentName(name), true; j.ParentExpired != nil {
				eff.AncestorExpired, err = j.ParentExpired(collection, name)
			}
			return eff, err
		}
		collection = name.CollectionId
		if deadline := ttl.Time(r.Deadline); deadline < eff.At && !r.Held {
			eff.At, eff.Ancestor = deadline, j.ParentName(name)
		}
	}
	return eff, nil
}

// ApplyPolicy returns what the policy in force makes of a stored record. If the clock
// has been lowered since the record was indexed, it first moves the record's times, in place.
func (j *Resolver) ApplyPolicy(collection uint64, r *pb.Record) policy.Finding {
	history := j.Catalog.Policies[collection]
	history.Lower(r)
	f := history.Follow(r)
	j.Work += int(f.Work)
	return f
}

// DeadlineIgnoringHolds returns when a stored record would be due if nothing were held.
func (j *Resolver) DeadlineIgnoringHolds(collection uint64, r *pb.Record) (deadline ttl.Time, err error) {
	deadline = j.ApplyPolicy(collection, r).Deadline
	for r.Parent != nil {
		if r, err = j.LoadParent(r.Parent); r == nil {
			return 0, err
		}
		deadline = min(deadline, ttl.Time(r.Deadline))
	}
	return deadline, nil
}

// LoadParent returns the life of a record that a child names, or nil if that is over.
func (j *Resolver) LoadParent(name *pb.Parent) (*pb.Record, error) {
	if j.Catalog.ByID[name.CollectionId] == nil {
		return nil, nil
	}
	key := string(keys.Record(name.CollectionId, name.Key))
	r, known := j.Parents[key]
	if !known {
		stored, err := j.LoadRecord(name.CollectionId, name.Key)
		if err != nil {
			return nil, err
		}
		if stored != nil {
			f := j.ApplyPolicy(name.CollectionId, stored)
			j.Work += len(stored.Body)
			r = &pb.Record{CreatedRevision: stored.CreatedRevision, Deadline: int64(f.Deadline), Held: stored.Held, Parent: stored.Parent}
		}
		if j.Parents == nil || len(j.Parents) >= MaxCachedParents {
			j.Parents = map[string]*pb.Record{}
		}
		j.Parents[key] = r
	}
	if r.GetCreatedRevision() != name.CreatedRevision {
		return nil, nil
	}
	return r, nil
}

// ParentName returns nil if there is no parent, or its collection has been dropped.
func (j *Resolver) ParentName(parent *pb.Parent) *pb.Name {
	if c := j.Catalog.ByID[parent.GetCollectionId()]; c != nil {
		return &pb.Name{Collection: c.Name, Key: parent.Key}
	}
	return nil
}
