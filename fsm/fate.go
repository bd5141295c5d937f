package fsm

import (
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// mostAncestors bounds a judge's memory of parents.
const mostAncestors = 4096

// fate is when and why a stored record goes.
//
// A record stores only what follows from itself: the earliest of its own
// deadline and its rules', under some version of the policy. The rest is worked
// out at each use. So a change of policy, or the renewal or removal of a
// parent, holds at once for any number of records, and costs one write.
type fate struct {
	policy.Finding
	// due counts the record's ancestors and a hold too.
	due ttl.Time
	// ancestor names the record that gives due, if another does.
	ancestor *pb.Name
	// orphan is set if an ancestor has been removed. due is then before any clock.
	orphan bool
	// ancestorExpired is set if that removed ancestor expired, or went with one that did. Only a txn finds it.
	ancestorExpired bool
}

// cause is that of the removal of a record that is due at now.
func (f fate) cause(now ttl.Time) pb.Cause {
	// When a removed parent went is not kept, so a passed deadline comes first.
	if f.orphan && !ttl.Due(f.Deadline, now) || !f.orphan && f.ancestor != nil {
		return pb.Cause_CAUSE_CASCADE
	}
	return pb.Cause_CAUSE_EXPIRED
}

// lapsed reports whether a record is due for a reason of its own. One that is
// due only with an ancestor stays until its parent is removed, since a rescue
// of that parent brings it back.
func (f fate) lapsed(now ttl.Time) bool { return ttl.Due(max(f.due, f.Deadline), now) }

// judge works out fates, for a Reader or a txn.
type judge struct {
	catalog *catalog
	load    func(collection uint64, key []byte) (*pb.Record, error)
	// ancestors holds parents by Pebble key, up to date and without their bodies.
	ancestors map[string]*pb.Record
	// parentExpired reports how a removed parent of records in a collection went. It is nil outside a txn.
	parentExpired func(children uint64, parent *pb.Parent) (bool, error)
	// work is the bytes of bodies handled so far.
	work int
}

// follow returns what the policy in force makes of a stored record. If the clock
// has been lowered since the record was indexed, it first moves the record's times, in place.
func (j *judge) follow(collection uint64, r *pb.Record) policy.Finding {
	history := j.catalog.policies[collection]
	history.Lower(r)
	f := history.Follow(r)
	j.work += int(f.Work)
	return f
}

func (j *judge) fate(collection uint64, r *pb.Record) (fate, error) {
	f := fate{Finding: j.follow(collection, r)}
	if f.due = f.Deadline; r.Held {
		f.due = ttl.Never
	}
	for r.Parent != nil && !r.Held {
		name := r.Parent
		var err error
		if r, err = j.parent(name); err != nil {
			return f, err
		}
		if r == nil {
			if f.due, f.ancestor, f.orphan = 0, j.name(name), true; j.parentExpired != nil {
				f.ancestorExpired, err = j.parentExpired(collection, name)
			}
			return f, err
		}
		collection = name.CollectionId
		if deadline := ttl.Time(r.Deadline); deadline < f.due && !r.Held {
			f.due, f.ancestor = deadline, j.name(name)
		}
	}
	return f, nil
}

// deadlineIgnoringHolds returns when a stored record would be due if nothing were held.
func (j *judge) deadlineIgnoringHolds(collection uint64, r *pb.Record) (deadline ttl.Time, err error) {
	deadline = j.follow(collection, r).Deadline
	for r.Parent != nil {
		if r, err = j.parent(r.Parent); r == nil {
			return 0, err
		}
		deadline = min(deadline, ttl.Time(r.Deadline))
	}
	return deadline, nil
}

// parent returns the life of a record that a child names, or nil if that is over.
func (j *judge) parent(name *pb.Parent) (*pb.Record, error) {
	if j.catalog.byID[name.CollectionId] == nil {
		return nil, nil
	}
	key := string(recordKey(name.CollectionId, name.Key))
	r, known := j.ancestors[key]
	if !known {
		stored, err := j.load(name.CollectionId, name.Key)
		if err != nil {
			return nil, err
		}
		if stored != nil {
			f := j.follow(name.CollectionId, stored)
			j.work += len(stored.Body)
			r = &pb.Record{CreatedRevision: stored.CreatedRevision, Deadline: int64(f.Deadline), Held: stored.Held, Parent: stored.Parent}
		}
		if j.ancestors == nil || len(j.ancestors) >= mostAncestors {
			j.ancestors = map[string]*pb.Record{}
		}
		j.ancestors[key] = r
	}
	if r.GetCreatedRevision() != name.CreatedRevision {
		return nil, nil
	}
	return r, nil
}

// name returns nil if there is no parent, or its collection has been dropped.
func (j *judge) name(parent *pb.Parent) *pb.Name {
	if c := j.catalog.byID[parent.GetCollectionId()]; c != nil {
		return &pb.Name{Collection: c.Name, Key: parent.Key}
	}
	return nil
}

// describe returns what a client is told of a record at now, without its body.
func (j *judge) describe(collection uint64, key []byte, r *pb.Record, f fate, now ttl.Time) *pb.Record {
	answer := &pb.Record{
		Key: key, Revision: r.Revision, CreatedRevision: r.CreatedRevision, CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
		Deadline: int64(f.due), OwnDeadline: r.OwnDeadline, Ancestor: f.ancestor, ParentName: j.name(r.Parent),
		Held: r.Held, HoldInherited: r.HoldInherited,
	}
	if f.Invalid {
		again := j.catalog.policies[collection].Judge(r)
		answer.Problem, j.work = again.Problem, j.work+int(again.Work)
	}
	switch {
	case f.orphan && ttl.Due(f.Deadline, now):
		answer.Deadline, answer.Ancestor, answer.Rule = int64(f.Deadline), nil, f.Rule
	case f.orphan:
		answer.Deadline = int64(now)
	case f.ancestor == nil && !r.Held:
		answer.Rule = f.Rule
	}
	return answer
}
