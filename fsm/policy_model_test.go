package fsm

import (
	"cmp"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// policyModel is what policies, parents, holds and rescues should do, with no
// index, no queue and no history: a change of rules applies to every record at once.
// It foretells the events of a client's command. When a sweep gets to a record
// is the machine's choice, so it is told those events and checks each.
type policyModel struct {
	t           tester
	clock       int64
	revision    uint64
	collections map[string]ruledCollection
	lives       map[modelKey]life
	// replacements gives, for the created revision of a rescued record, that of the new one.
	replacements map[uint64]uint64
	// older is the keys that were stored before this entry. A rescue is
	// concurrent with the writes of its own entry, and does not find the others.
	older  map[modelKey]life
	events []lifeEvent
}

type ruledCollection struct {
	rules  map[string]*pb.Rule
	maxTTL int64
	paused bool
}

// lifeName names one life of one key.
type lifeName struct {
	modelKey
	created uint64
}

type life struct {
	revision, created                   uint64
	createdAt, updatedAt, own, deadline int64
	rule, body                          string
	document, invalid, held, inherited  bool
	parent                              lifeName
	height                              int
	// heldSince is when the hold of a held record began to cover its descendants.
	heldSince int64
	// forfeit is set once a sweep may have found that it cannot follow its rescued parent.
	forfeit bool
	// released is set from a sweep's release of it until the end of that entry.
	released bool
}

type lifeEvent struct {
	lifeName
	revision uint64
	cause    pb.Cause
}

// seenRecord is what a client is told of a record.
type seenRecord struct {
	key               string
	revision, created uint64
	deadline          int64
	rule              string
	ancestor          modelKey
	held              bool
}

func (m *policyModel) keys(collection string) []modelKey {
	keys := slices.SortedFunc(maps.Keys(m.lives), func(a, b modelKey) int { return cmp.Compare(a.key, b.key) })
	return slices.DeleteFunc(keys, func(k modelKey) bool { return k.collection != collection })
}

// applyRules knows the field "at", and conditions of the form {"n": number}.
func (m *policyModel) applyRules(collection string, l life) (_ life, refused bool) {
	l.deadline, l.rule, l.invalid = l.own, "", false
	rules := m.collections[collection].rules
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		rule, from := rules[name], never
		if !applies(rule, l) {
			continue
		}
		switch {
		case rule.Basis == pb.Rule_BASIS_CREATION:
			from = l.createdAt
		case rule.Basis == pb.Rule_BASIS_LAST_WRITE:
			from = l.updatedAt
		case !l.document || bson.Raw(l.body).Lookup("at").Type == bson.TypeString:
			l.invalid, refused = true, refused || !rule.KeepInvalid
		case bson.Raw(l.body).Lookup("at").Type == bson.TypeInt64:
			from = bson.Raw(l.body).Lookup("at").Int64()
		}
		if from+rule.After < l.deadline {
			l.deadline, l.rule = from+rule.After, name
		}
	}
	return l, refused
}

func (m *policyModel) find(name lifeName) (life, bool) {
	l, ok := m.lives[name.modelKey]
	return l, ok && l.created == name.created
}

// heldSince returns when the hold that covers a record began, whether or not that is stored in it; 0 if none does.
func (m *policyModel) heldSince(l life) int64 {
	if l.held {
		return l.heldSince
	}
	if parent, ok := m.find(l.parent); ok {
		if since := m.heldSince(parent); l.deadline > max(since, l.updatedAt) {
			return since
		}
	}
	return 0
}

func (m *policyModel) isHeld(l life) bool { return m.heldSince(l) != 0 }

// storePendingHold stores an inherited hold in a record and its ancestors, where that has yet to be done.
func (m *policyModel) storePendingHold(name lifeName) {
	if l, ok := m.find(name); ok && !l.held && m.isHeld(l) {
		l.heldSince = m.heldSince(l)
		l.held, l.inherited = true, true
		m.write(name.modelKey, l, pb.Cause_CAUSE_TOUCHED)
	}
}

// due is 0 for a record that has lost an ancestor.
func (m *policyModel) due(l life) (at int64, ancestor modelKey) {
	if m.isHeld(l) {
		return never, modelKey{}
	}
	if l.parent.created == 0 {
		return l.deadline, modelKey{}
	}
	parent, ok := m.find(l.parent)
	if !ok {
		return 0, modelKey{}
	}
	if at, ancestor := m.due(parent); at < l.deadline {
		return at, cmp.Or(ancestor, l.parent.modelKey)
	}
	return l.deadline, modelKey{}
}

func (m *policyModel) alive(l life) bool {
	at, _ := m.due(l)
	return m.clock < at
}

func (m *policyModel) sight(k modelKey, l life) seenRecord {
	s := seenRecord{key: k.key, revision: l.revision, created: l.created, held: m.isHeld(l)}
	if s.deadline, s.ancestor = m.due(l); s.ancestor.key == "" && !s.held {
		s.rule = l.rule
	}
	return s
}

func (m *policyModel) emit(k modelKey, created uint64, cause pb.Cause) {
	m.revision++
	m.events = append(m.events, lifeEvent{lifeName{k, created}, m.revision, cause})
}

func (m *policyModel) write(k modelKey, l life, cause pb.Cause) life {
	if l.inherited {
		m.storePendingHold(l.parent)
	}
	if l.heldSince = cmp.Or(l.heldSince, m.clock); !l.held {
		l.heldSince = 0
	}
	l.revision = m.revision + 1
	l.created = cmp.Or(l.created, l.revision)
	m.lives[k] = l
	m.emit(k, l.created, cause)
	return l
}

func (m *policyModel) expire(k modelKey) {
	l, cause := m.lives[k], pb.Cause_CAUSE_EXPIRED
	if at, _ := m.due(l); at == 0 && m.clock < l.deadline || at != 0 && at < l.deadline {
		cause = pb.Cause_CAUSE_CASCADE
	}
	delete(m.lives, k)
	m.emit(k, l.created, cause)
}

func (m *policyModel) ensure(name string) ruledCollection {
	c := m.collections[name]
	if c.rules == nil {
		c.rules = map[string]*pb.Rule{}
	}
	m.collections[name] = c
	return c
}

func (m *policyModel) outlives(collection string, l life) bool {
	at, _ := m.due(l)
	maxRecords := m.collections[collection].maxTTL
	return maxRecords > 0 && min(at, l.deadline) > m.clock+maxRecords
}

// withParentHold returns a record as it is once it follows its parent's hold.
func (m *policyModel) withParentHold(l life) life {
	if parent, ok := m.find(l.parent); l.inherited || !l.held && m.clock < l.deadline {
		l.held = ok && m.isHeld(parent)
		l.inherited = l.held
	}
	return l
}

// unheld is when a record would be due if nothing were held.
func (m *policyModel) unheld(l life) int64 {
	if l.parent.created == 0 {
		return l.deadline
	}
	if parent, ok := m.find(l.parent); ok {
		return min(l.deadline, m.unheld(parent))
	}
	return 0
}

// extendedBeyondMax reports whether a record other than except lives longer than it did before, and beyond its maximum TTL.
func (m *policyModel) extendedBeyondMax(before *policyModel, except modelKey) bool {
	for k, l := range m.lives {
		old, maxRecords := before.lives[k], m.collections[k.collection].maxTTL
		if k != except && maxRecords > 0 && m.unheld(l) > max(before.unheld(old), m.clock+maxRecords) {
			return true
		}
	}
	return false
}

// lower moves every TTL with the clock. The model gives no absolute deadline but in a field.
func (m *policyModel) lower(to int64) {
	by := m.clock - to
	for k, l := range m.lives {
		counts := func(basis pb.Rule_Basis) bool {
			return slices.ContainsFunc(slices.Collect(maps.Values(m.collections[k.collection].rules)), func(rule *pb.Rule) bool {
				return rule.Basis == basis && applies(rule, l)
			})
		}
		if l.own != never {
			l.own -= by
		}
		if l.createdAt > to || counts(pb.Rule_BASIS_CREATION) {
			l.createdAt -= by
		}
		if l.updatedAt > to || counts(pb.Rule_BASIS_LAST_WRITE) {
			l.updatedAt -= by
		}
		m.lives[k], _ = m.applyRules(k.collection, l)
	}
	m.clock = to
}

func applies(rule *pb.Rule, l life) bool {
	return rule.When == nil || l.document && bson.Raw(l.body).Lookup("n").Equal(bson.Raw(rule.When).Lookup("n"))
}

// adopt reports whether a record may have the parent that it names.
func (m *policyModel) adopt(l life) bool {
	raised, height := map[modelKey]life{}, l.height
	for name := l.parent; ; {
		ancestor, ok := m.find(name)
		if !ok {
			maps.Copy(m.lives, raised)
			return true
		}
		if height++; ancestor.created == l.created || height > limit.Ancestors {
			return false
		}
		ancestor.height = max(ancestor.height, height)
		raised[name.modelKey], name = ancestor, ancestor.parent
	}
}

func (m *policyModel) operate(op *pb.Operation) (life, errcode.Code) {
	k := modelKey{op.Collection, string(op.Key)}
	if op.GetTouch() != nil || op.GetHold() != nil {
		m.storePendingHold(lifeName{k, m.lives[k].created})
	}
	l, stored := m.lives[k]
	live, cause := stored && m.alive(l), pb.Cause_CAUSE_TOUCHED
	switch {
	case !live && op.GetPut() == nil:
		return l, errcode.NotFound
	case op.GetHold().GetRelease() && !l.held, op.GetHold() != nil && !op.GetHold().Release && l.held && !l.inherited:
		return l, 0
	case op.GetHold().GetRelease():
		wasInherited := l.inherited
		l.inherited = true
		if l = m.withParentHold(l); l.held && wasInherited {
			return l, errcode.ConditionFailed
		}
		return m.write(k, l, cause), 0
	case op.GetHold() != nil:
		l.held, l.inherited = true, false
		return m.write(k, l, cause), 0
	case m.isHeld(l) && op.GetTouch() == nil:
		return l, errcode.ConditionFailed
	case op.GetDelete() != nil:
		delete(m.lives, k)
		m.emit(k, l.created, pb.Cause_CAUSE_DELETED)
		l.revision = m.revision
		return l, 0
	case !live:
		if m.ensure(k.collection); stored {
			m.expire(k)
		}
		l = life{createdAt: m.clock}
	}
	before := *m
	before.lives = maps.Clone(m.lives)
	losesDeadline := live && op.GetPut() != nil && op.Expiry == nil && l.own != never
	if put := op.GetPut(); put != nil {
		l.body, l.document, l.own, cause = string(put.Body), put.Document, never, pb.Cause_CAUSE_PUT
	}
	if l.updatedAt = m.clock; op.Expiry != nil {
		l.own = m.clock + op.Expiry.GetTtl()
	}
	if op.Parent != nil {
		name := modelKey{op.Parent.Collection, string(op.Parent.Key)}
		parent, ok := m.lives[name]
		if name != k && (!ok || !m.alive(parent)) {
			return l, errcode.NotFound
		}
		if l.parent = (lifeName{name, parent.created}); name == k || !m.adopt(l) {
			return l, errcode.Invalid
		}
	}
	l, refused := m.applyRules(k.collection, l)
	if refused && op.GetPut() != nil || m.outlives(k.collection, l) && m.unheld(l) > m.clock+m.collections[k.collection].maxTTL {
		return l, errcode.Invalid
	}
	if l = m.write(k, m.withParentHold(l), cause); m.extendedBeyondMax(&before, k) || losesDeadline && m.unheld(l) == never {
		return l, errcode.Invalid
	}
	return l, 0
}

// apply runs a client's command on a copy, which is kept if it succeeds.
func (m *policyModel) apply(c *pb.Command) ([]seenRecord, errcode.Code) {
	draft := *m
	draft.collections, draft.lives = maps.Clone(m.collections), maps.Clone(m.lives)
	var results []seenRecord
	for _, op := range c.GetWrite().GetOperations() {
		l, code := draft.operate(op)
		if code != 0 {
			return nil, code
		}
		if k := (modelKey{op.Collection, string(op.Key)}); draft.alive(l) {
			results = append(results, draft.sight(k, l))
		}
	}
	*m = draft
	switch kind := c.Kind.(type) {
	case *pb.Command_SetCollection:
		collection := m.ensure(kind.SetCollection.Name)
		collection.maxTTL = kind.SetCollection.GetMaxTtl()
		m.collections[kind.SetCollection.Name] = collection
	case *pb.Command_DropCollection:
		return nil, m.drop(kind.DropCollection.Name)
	case *pb.Command_ChangePolicy:
		return nil, m.changePolicy(kind.ChangePolicy)
	case *pb.Command_Rescue:
		return nil, m.rescue(kind.Rescue)
	}
	return results, 0
}

func (m *policyModel) drop(name string) errcode.Code {
	if m.collections[name].rules == nil {
		return errcode.NotFound
	}
	if slices.ContainsFunc(m.keys(name), func(k modelKey) bool { return m.isHeld(m.lives[k]) }) {
		return errcode.ConditionFailed
	}
	delete(m.collections, name)
	within := func(k modelKey, _ life) bool { return k.collection == name }
	maps.DeleteFunc(m.lives, within)
	maps.DeleteFunc(m.older, within)
	m.emit(modelKey{collection: name}, 0, pb.Cause_CAUSE_DROPPED)
	return 0
}

func (m *policyModel) changePolicy(change *pb.ChangePolicy) errcode.Code {
	name := change.Collection
	if rules := m.collections[name].rules; rules == nil && change.GetSet() == nil || change.GetClear() != "" && rules[change.GetClear()] == nil {
		return errcode.NotFound
	}
	c := m.ensure(name)
	wasPaused, had := c.paused, maps.Clone(c.rules)
	switch kind := change.Change.(type) {
	case *pb.ChangePolicy_Paused:
		c.paused = kind.Paused
	case *pb.ChangePolicy_Set:
		c.rules[kind.Set.Name] = kind.Set
	case *pb.ChangePolicy_Clear:
		maps.DeleteFunc(c.rules, func(rule string, _ *pb.Rule) bool { return kind.Clear == "" || kind.Clear == rule })
	}
	if c.paused != wasPaused || !maps.EqualFunc(had, c.rules, func(a, b *pb.Rule) bool { return proto.Equal(a, b) }) {
		m.revision++
		m.events = append(m.events, lifeEvent{lifeName{modelKey{collection: name}, 0}, m.revision, pb.Cause_CAUSE_POLICY})
	}
	m.collections[name] = c
	before := *m
	before.lives = maps.Clone(m.lives)
	for _, k := range m.keys(name) {
		if l := m.lives[k]; l.held || m.clock < l.deadline {
			m.lives[k], _ = m.applyRules(name, l)
		}
	}
	same(m.t, "a change of the rules has taken a record beyond its maximum TTL", m.extendedBeyondMax(&before, modelKey{}), false)
	return 0
}

// reborn returns the record that a rescue would write, and whether that could live.
func (m *policyModel) reborn(k modelKey, own int64, parent lifeName) (life, bool) {
	old := m.lives[k]
	l, _ := m.applyRules(k.collection, life{
		createdAt: m.clock, updatedAt: m.clock, own: own, body: old.body, document: old.document, parent: parent, height: old.height,
	})
	return l, m.alive(l) && !m.outlives(k.collection, l)
}

func (m *policyModel) revive(k modelKey, l life) {
	old := m.lives[k].created
	m.storePendingHold(l.parent)
	m.expire(k)
	m.replacements[old] = m.write(k, m.withParentHold(l), pb.Cause_CAUSE_PUT).created
}

func (m *policyModel) rescue(r *pb.Rescue) errcode.Code {
	if m.collections[r.Collection].rules == nil {
		return errcode.NotFound
	}
	for _, k := range m.keys(r.Collection) {
		old := m.lives[k]
		if r.Ttl != 0 {
			old.own = m.clock + r.Ttl
		}
		if l, ok := m.reborn(k, old.own, old.parent); ok && !m.alive(old) && m.older[k].created != 0 {
			m.revive(k, l)
		}
	}
	return 0
}

// underHeir is reborn for the child of a rescued record.
func (m *policyModel) underHeir(k modelKey) (life, bool) {
	old := m.lives[k]
	replacement := m.replacements[old.parent.created]
	l, ok := m.reborn(k, old.own, lifeName{old.parent.modelKey, replacement})
	return l, ok && replacement != 0
}

// followHold checks that a sweep was right to hold or release a child.
func (m *policyModel) followHold(k modelKey, l life) {
	next := m.withParentHold(l)
	if since := m.heldSince(l); !l.held && since != 0 {
		next.held, next.inherited, next.heldSince = true, true, since
	}
	same(m.t, "a sweep has changed a hold that did not follow its parent's", next.held != l.held, true)
	next.released = l.held
	m.write(k, next, pb.Cause_CAUSE_TOUCHED)
}

// sweep follows the events of a sweep, and fails at one that it may not have.
func (m *policyModel) sweep(events []lifeEvent) {
	for {
		for k, l := range m.lives {
			next, ok := m.underHeir(k)
			draft := policyModel{lives: maps.Clone(m.lives)}
			if next.created = l.created; m.replacements[l.parent.created] != 0 && (!ok || !draft.adopt(next)) {
				l.forfeit = true
				m.lives[k] = l
			}
		}
		if len(events) == 0 {
			return
		}
		k := events[0].modelKey
		l, stored := m.find(events[0].lifeName)
		_, hasParent := m.find(l.parent)
		switch next, rescuable := m.underHeir(k); {
		case stored && events[0].cause == pb.Cause_CAUSE_TOUCHED:
			m.followHold(k, l)
		case !stored || m.alive(l):
			m.t.Fatalf("a sweep removed a record that was not due: %+v", events[0])
		case len(events) > 1 && events[1].cause == pb.Cause_CAUSE_PUT:
			next.created = l.created
			same(m.t, "the rescued child could live", rescuable && m.adopt(next), true)
			next.created = 0
			m.revive(k, next)
			events = events[1:]
		case m.collections[k.collection].paused:
			m.t.Fatalf("a sweep removed a record of a paused collection: %+v", events[0])
		case m.clock < l.deadline && (hasParent || rescuable && !l.forfeit):
			m.t.Fatalf("a sweep removed a child that a rescue of its parent should bring back: %+v", events[0])
		default:
			if events[0].cause == pb.Cause_CAUSE_CASCADE && m.clock >= l.deadline {
				m.followDueAncestors(l)
			}
			m.expire(k)
		}
		events = events[1:]
	}
}

// followDueAncestors moves the ancestors of a record that are due by their own deadlines under their rescued parents. A
// sweep does that without an event, and may then remove the record, whose cause shows that it is no orphan.
func (m *policyModel) followDueAncestors(l life) {
	for name := l.parent; ; name = l.parent {
		var stored bool
		if l, stored = m.find(name); !stored {
			return
		}
		if replacement := m.replacements[l.parent.created]; replacement != 0 && m.clock >= l.deadline {
			l.parent.created = replacement
			same(m.t, "a moved ancestor may have its new parent", m.adopt(l), true)
			m.lives[name.modelKey] = l
		}
	}
}
