package apply

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// DefaultInlineRecords is how many records a command itself processes when it starts a rebuild, the build of an
// index or a measurement. The sweeper processes the rest. So a small collection never shows such work in progress.
const DefaultInlineRecords = 128

// changePolicy sets or clears rules, or pauses or resumes the sweep. After a change of rules it returns the policy
// in force.
func (t *Txn) changePolicy(change *pb.ChangePolicy) (_ *pb.Policy, err error) {
	c := t.Catalog.ByName[change.Collection]
	if c == nil && change.GetSet() == nil {
		return nil, state.CollectionNotFound(change.Collection)
	}
	old := state.PolicyOf(c).GetRules()
	var rules []*pb.Rule
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Paused:
		if c.Paused != kind.Paused {
			t.editCollection(c.Id, func(c *pb.Collection) { c.Paused = kind.Paused })
			t.addPolicyEvent(t.Catalog.ByID[c.Id])
		}
		t.schedule(c.Id, 0)
		return nil, nil
	case *pb.ChangePolicy_Set:
		if rules, err = policy.With(old, kind.Set); err != nil {
			return nil, invalid("%s: %v", change.Collection, err)
		}
		if err := checkUnset(change.Collection, rules, c.GetIndexes(), c.GetSchema()); err != nil {
			return nil, err
		}
	case *pb.ChangePolicy_Clear:
		// An empty name clears every rule.
		if kind.Clear == "" {
			break
		}
		if rules = policy.Without(old, kind.Clear); len(rules) == len(old) {
			return nil, errcode.New(errcode.NotFound, "%s has no rule %.80q; see: lapse policy show", change.Collection, kind.Clear)
		}
	default:
		return nil, errEmptyCommand
	}
	if slices.EqualFunc(old, rules, func(a, b *pb.Rule) bool { return proto.Equal(a, b) }) {
		return state.PolicyWithoutHolds(c), nil
	}
	if set := change.GetSet(); set != nil {
		if err := t.checkRuleWithOwnFields(c, set); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(checkRoomForVersion(c), t.checkNoPendingProtectionInDescendants(c), t.checkNoPendingHolds(c)); err != nil {
		return nil, err
	}
	if c, err = t.ensureCollection(change.Collection); err != nil {
		return nil, err
	}
	next := state.WithRules(c, rules, t.now())
	t.addPolicyEvent(next)
	return state.PolicyWithoutHolds(next), t.installPolicy(next)
}

// checkRoomForVersion returns an error if a collection already has as many versions of its policy as one rebuild
// allows. c may be nil.
func checkRoomForVersion(c *pb.Collection) error {
	if len(c.GetPolicies()) >= limit.PendingPolicies {
		return invalid("the policy of %s has changed %d times during one rebuild of its index; wait for that: lapse policy show",
			c.Name, limit.PendingPolicies)
	}
	return nil
}

func (t *Txn) addPolicyEvent(c *pb.Collection) {
	t.addEvent(c, &pb.Event{Cause: pb.Cause_CAUSE_POLICY, Deadline: int64(ttl.Never), Policy: state.PolicyWithoutHolds(c), Paused: c.Paused}, nil, nil)
}

// beginRebuild stores a collection that has a new version of its policy, and has the sweeper start the rebuild
// from its first record. A rebuild brings each record's stored deadline, and its entry in the expiry index, up to
// the policy in force.
func (t *Txn) beginRebuild(c *pb.Collection) error {
	stats, err := t.loadStats(c.Name)
	if err == nil {
		err = t.mutableCatalog().SetWithPolicies(c)
	}
	if err != nil {
		return err
	}
	stats.RebuildCursor, stats.Rebuilt, t.Parents = nil, 0, nil
	t.schedule(c.Id, t.now())
	return nil
}

// installPolicy begins a rebuild, and rebuilds the first inlineRecords records at once.
func (t *Txn) installPolicy(c *pb.Collection) error {
	if err := t.beginRebuild(c); err != nil {
		return err
	}
	if err := t.walkPending(c.Id, func(key []byte) error { return t.rebuildRecord(c, key, false) }); err != nil {
		return err
	}
	return t.rebuild(c.Id, t.inlineRecords, false)
}

// rebuild brings up to maxRecords more records up to the policy in force. After the last record it drops the earlier
// versions of the policy. If sweep is set, a record that is due is removed here, instead of being listed in the expiry
// index for a later round.
func (t *Txn) rebuild(collection uint64, maxRecords int, sweep bool) error {
	c := t.Catalog.ByID[collection]
	stats, err := t.loadStats(c.Name)
	if err != nil || !c.Rebuilding {
		return err
	}
	if len(stats.RebuildCursor) == 0 {
		stats.RebuiltRetainedUntil = 0
	}
	stats.RebuildCursor, err = t.walkRecords(c.Id, stats.RebuildCursor, maxRecords, func(key []byte) error {
		stats.Rebuilt++
		if err := t.rebuildRecord(c, key, sweep); err != nil || stats.RetainedUntil == 0 {
			return err
		}
		r, err := t.record(c.Id, key)
		stats.RebuiltRetainedUntil = max(stats.RebuiltRetainedUntil, r.GetRetainedUntil())
		return err
	})
	if stats.RebuildCursor != nil || err != nil {
		return err
	}
	stats.RetainedUntil = stats.RebuiltRetainedUntil
	// The rebuild has ended, so the notes that noteLiveParent has left for it are deleted.
	if stats.Rebuilt = 0; t.Catalog.Protecting[c.Id] != nil && len(c.ParentCollections) > 0 {
		t.deletedSpans = append(t.deletedSpans, keys.LiveParentSpan(c.Id, c.Policies[0].Version))
	}
	c = proto.CloneOf(c)
	c.Rebuilding, c.Policies = false, []*pb.Policy{state.PolicyOf(c)}
	return t.mutableCatalog().SetWithPolicies(c)
}

// rebuildRecord stores the deadline and the protection that the policy in force gives a record. The record keeps its
// revision, and has no event.
func (t *Txn) rebuildRecord(c *pb.Collection, key []byte, sweep bool) error {
	r, err := t.record(c.Id, key)
	if r != nil {
		r, err = t.storeProtection(c, key, r)
	}
	if r.GetHeld() && err == nil {
		r, err = t.dropReleasedHolds(c, key, r)
	}
	if err != nil || r == nil || r.PolicyVersion == t.Catalog.Policies[c.Id].Version() {
		return err
	}
	eff, err := t.Resolve(c.Id, r)
	if err != nil {
		return err
	}
	if sweep && eff.Removable(t.now()) {
		t.remove(c, key, r, eff, eff.RemovalCause(t.now()))
		return nil
	}
	next := state.CopyRecord(r)
	t.setDeadline(c.Id, next, eff.Evaluation)
	t.storeRecord(c.Id, key, r, next)
	return nil
}
