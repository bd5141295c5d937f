package state

import (
	"cmp"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// Protected reports whether nothing may remove or overwrite a stored record at now, because it is under a legal
// hold or within its minimum retention. A protected record is never due. If the state cannot be read, it reports
// true, and sets rs.Err. Like ApplyPolicy, it first moves the record's times, in place, if the clock has been lowered.
func (rs *Resolver) Protected(collection uint64, r *pb.StoredRecord, now ttl.Time) bool {
	rs.Catalog.Policies[collection].ShiftForClockReset(r)
	if r.Held || r.RetainedUntil > int64(now) {
		return true
	}
	if rs.Catalog.Protecting[collection] == nil && (r.Parent == nil || !rs.InheritsHolds) {
		return false
	}
	evaluation, err := rs.ApplyPolicy(collection, r)
	rs.Err = cmp.Or(rs.Err, err)
	return err != nil || evaluation.Protects(now)
}

// WasLive reports whether the parent called name was live when the policy version v took effect. descendants
// is the id of a collection in which the parent has descendants, and v is one of that collection's versions
// in Catalog.Protecting.
//
// The answer follows from the deadlines of the parent and its ancestors, unless one of them has since been
// removed, released or given a deadline in the past. Apply leaves a note under keys.LiveParent before it does any
// of those. Apply also refuses to change the ancestors' rules, or to drop their collection, until the rebuild has
// ended.
func (rs *Resolver) WasLive(name *pb.Parent, descendants uint64, v policy.Version) (bool, error) {
	for name != nil {
		note, err := rs.LoadLiveParentNote(rs.Catalog.LiveParentKey(descendants, name.CreatedRevision))
		if err != nil || note.GetLiveAtVersion() >= v.Number {
			return true, err
		}
		r, err := rs.LoadParent(name)
		switch {
		case r == nil:
			return false, err
		case r.Held || r.RetainedUntil > int64(v.Since):
			return true, nil
		case ttl.Due(ttl.Time(r.Deadline), v.Since):
			return false, nil
		}
		name = r.Parent
	}
	return true, nil
}

// LiveParentKey returns the key of the note about a parent, for the rebuild that is in progress in a collection.
func (c *Catalog) LiveParentKey(descendants, createdRevision uint64) []byte {
	return keys.LiveParent(descendants, c.ByID[descendants].Policies[0].Version, createdRevision)
}

// LoadLiveParentNote returns what is stored under keys.LiveParent, or nil.
func LoadLiveParentNote(r pebble.Reader, key []byte) (*pb.ChildTask, error) {
	note := &pb.ChildTask{}
	if found, err := storage.Load(r, key, note); !found || err != nil {
		return nil, err
	}
	return note, nil
}

// ScheduledDeadline returns the time for which the expiry index has to list a stored record, unless the record is held.
// That is its deadline or, for an orphan that only its minimum retention keeps, the end of that retention.
func ScheduledDeadline(r *pb.StoredRecord) ttl.Time {
	if r.Parent.GetRemoved() {
		return ttl.Time(r.RetainedUntil)
	}
	return ttl.Time(r.Deadline)
}

// KeyHolds returns the holds that were placed on a record's key. A hold that format 1 has stored is returned as one
// without a name, a time or an actor. The result must not be modified.
func KeyHolds(r *pb.StoredRecord) []*pb.LegalHold {
	if r.Held && !r.HoldInherited && len(r.KeyHolds)+len(r.FilterHolds) == 0 {
		return []*pb.LegalHold{{}}
	}
	return r.KeyHolds
}

// Holds returns a stored record's own holds, by key and by filter, as clients are told of them. It returns none for
// a record that has only a hold of format 1.
func (rs *Resolver) Holds(collection uint64, r *pb.StoredRecord, p policy.Protection) []*pb.LegalHold {
	if len(p.FilterHolds) == 0 {
		return r.KeyHolds
	}
	holds := slices.Clone(KeyHolds(r))
	for _, version := range p.FilterHolds {
		if hold := rs.Catalog.Policies[collection].FilterHold(version); hold != nil {
			holds = append(holds, hold)
		}
	}
	return holds
}

// OnlyInheritsHold reports whether a stored record with some protection is held only because its parent is.
func OnlyInheritsHold(r *pb.StoredRecord, p policy.Protection) bool {
	return p.HoldPending || r.HoldInherited && len(p.FilterHolds) == 0
}

// InheritedHolds returns the named holds of the ancestors with which a record is held, each name once. They have
// only their names and times, because the ancestors may be in collections that the reader has no access to.
func (rs *Resolver) InheritedHolds(r *pb.StoredRecord) (holds []*pb.LegalHold) {
	for name := r.Parent; name != nil; name = r.Parent {
		var err error
		if r, err = rs.LoadParent(name); !r.GetHeld() {
			rs.Err = cmp.Or(rs.Err, err)
			break
		}
		for _, h := range rs.Holds(name.CollectionId, r, policy.Protection{FilterHolds: r.FilterHolds}) {
			if h.Name != "" && !slices.ContainsFunc(holds, func(listed *pb.LegalHold) bool { return listed.Name == h.Name }) {
				holds = append(holds, &pb.LegalHold{Name: h.Name, SetAt: h.SetAt})
			}
		}
	}
	return holds
}

// countMatter adds a hold on a key to a collection's statistics, or subtracts it if sign is -1.
func countMatter(stats *pb.CollectionStats, hold *pb.LegalHold, sign int) {
	i, found := slices.BinarySearchFunc(stats.Matters, hold.Name, func(m *pb.Matter, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		stats.Matters = slices.Insert(stats.Matters, i, &pb.Matter{Name: hold.Name, Since: hold.SetAt})
	}
	m := stats.Matters[i]
	if m.Records, m.Since = m.Records+uint64(sign), min(m.Since, hold.SetAt); m.Records == 0 {
		stats.Matters = slices.Delete(stats.Matters, i, i+1)
	}
}

// MatterNames returns the names of a collection's holds, by key and by filter, in order and each once.
func MatterNames(c *pb.Collection, stats *pb.CollectionStats) (names []string) {
	for _, m := range stats.Matters {
		names = append(names, m.Name)
	}
	for _, h := range PolicyOf(c).GetFilterHolds() {
		names = append(names, h.Hold.Name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// StoringHolds reports whether the answer to a hold by filter, or to the release of a matter if release is set, still
// has to wait. Both wait for the hold queues of the collection and its descendants. A release also waits for the
// collection's rebuild. A hold by filter waits for the rebuild only if the collection's records can have children.
func (v *View) StoringHolds(collection string, release bool) (bool, error) {
	if c := v.Catalog.ByName[collection]; c.GetRebuilding() && (release || len(c.ChildCollections) > 0) {
		return true, nil
	}
	return v.PropagatingHolds(collection)
}
