package fsm

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// firstStep is how much of a rebuild is done with the change itself, so that a
// small collection never shows one in progress.
const firstStep = 128

// PolicyOf returns the policy in force; nil if there has been none.
func PolicyOf(c *pb.Collection) *pb.Policy {
	if len(c.GetPolicies()) == 0 {
		return nil
	}
	return c.Policies[len(c.Policies)-1]
}

// changePolicy returns the policy in force after the change.
func (t *txn) changePolicy(change *pb.ChangePolicy) (_ *pb.Policy, err error) {
	c := t.catalog.byName[change.Collection]
	if c == nil && change.GetSet() == nil {
		return nil, collectionNotFound(change.Collection)
	}
	old := PolicyOf(c).GetRules()
	var rules []*pb.Rule
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Paused:
		if c.Paused != kind.Paused {
			t.edit(c.Id, func(c *pb.Collection) { c.Paused = kind.Paused })
			t.announcePolicy(t.catalog.byID[c.Id])
		}
		t.schedule(c.Id, 0)
		return nil, nil
	case *pb.ChangePolicy_Set:
		if rules, err = policy.With(old, kind.Set); err != nil {
			return nil, invalid("%s: %v", change.Collection, err)
		}
	case *pb.ChangePolicy_Clear:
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
		return PolicyOf(c), nil
	}
	if len(c.GetPolicies()) >= limit.PendingPolicies {
		return nil, invalid("the policy of %s has changed %d times during one rebuild of its index; wait for that: lapse policy show",
			change.Collection, limit.PendingPolicies)
	}
	if c == nil {
		if c, err = t.createCollection(change.Collection); err != nil {
			return nil, err
		}
	}
	next := successor(c, rules, t.now())
	t.announcePolicy(next)
	return PolicyOf(next), t.adoptPolicy(next)
}

func (t *txn) announcePolicy(c *pb.Collection) {
	t.announce(c, &pb.Event{Cause: pb.Cause_CAUSE_POLICY, Deadline: int64(ttl.Never), Policy: PolicyOf(c), Paused: c.Paused}, nil, nil)
}

// successor returns a collection as it is once other rules have taken effect.
func successor(c *pb.Collection, rules []*pb.Rule, now ttl.Time) *pb.Collection {
	next := proto.CloneOf(c)
	if !c.Rebuilding {
		next.Policies = nil // Every record has what the last one made of it.
	}
	next.Policies = append(next.Policies, &pb.Policy{Version: PolicyOf(c).GetVersion() + 1, Since: int64(now), Rules: rules})
	next.Rebuilding = true
	return next
}

// beginRebuild puts a successor in force, and has the sweeper rebuild its index.
func (t *txn) beginRebuild(c *pb.Collection) error {
	tally, err := t.tally(c.Name)
	if err == nil {
		err = t.ownCatalog().setWithPolicies(c)
	}
	if err != nil {
		return err
	}
	tally.RebuildCursor, tally.Rebuilt, t.ancestors = nil, 0, nil
	t.schedule(c.Id, t.now())
	return nil
}

// adoptPolicy is beginRebuild, and the first step of the rebuild.
func (t *txn) adoptPolicy(c *pb.Collection) error {
	if err := t.beginRebuild(c); err != nil {
		return err
	}
	// The rebuild finds its keys in Pebble, which lacks those of this entry.
	for _, key := range slices.Sorted(maps.Keys(t.cells)) {
		if cell := t.cells[key]; cell.collection == c.Id {
			if err := t.reindex(c, cell.key, false); err != nil {
				return err
			}
		}
	}
	return t.rebuild(c.Id, t.firstStep, false)
}

// rebuild brings the next few records up to the policy in force. With sweep, it
// removes one that has lapsed rather than list it for the sweeper.
func (t *txn) rebuild(collection uint64, most int, sweep bool) error {
	c := t.catalog.byID[collection]
	tally, err := t.tally(c.Name)
	if err != nil || !c.Rebuilding {
		return err
	}
	keys := recordSpan(c.Id).after(recordKey(c.Id, tally.RebuildCursor))
	last, err := t.step(keys, &most, func(k []byte) error {
		tally.Rebuilt++
		return t.reindex(c, k[recordPrefix:], sweep)
	})
	if last != nil {
		tally.RebuildCursor = last[recordPrefix:]
	}
	if last != nil || err != nil {
		return err
	}
	tally.RebuildCursor, tally.Rebuilt = nil, 0
	c = proto.CloneOf(c)
	c.Rebuilding, c.Policies = false, []*pb.Policy{PolicyOf(c)}
	return t.ownCatalog().setWithPolicies(c)
}

// reindex changes no revision.
func (t *txn) reindex(c *pb.Collection, key []byte, sweep bool) error {
	r, err := t.record(c.Id, key)
	if err != nil || r == nil || r.PolicyVersion == t.catalog.policies[c.Id].Version() {
		return err
	}
	f, err := t.fate(c.Id, r)
	if err != nil {
		return err
	}
	if sweep && f.lapsed(t.now()) {
		t.remove(c, key, r, f, f.cause(t.now()))
		return nil
	}
	next := shallowCopy(r)
	t.index(c.Id, next, f.Finding)
	t.store(c.Id, key, r, next)
	return nil
}
