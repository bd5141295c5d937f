package fsm

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// modelRun is a replica and the policyModel that it has to agree with.
type modelRun struct {
	*replica
	rapid  *rapid.T
	model  *policyModel
	sweeps []*pb.Command
	// gone is every life that has been seen due.
	gone map[uint64]bool
}

// A failure prints the seed that repeats it.
func TestPoliciesAndParentsFollowTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tr := &modelRun{replica: newestReplica(t), rapid: t, gone: map[uint64]bool{}, model: &policyModel{
			t: t, clock: int64(origin), collections: map[string]ruledCollection{}, lives: map[modelKey]life{}, replacements: map[uint64]uint64{},
		}}
		for range 24 - tr.pick("shorter", 12) {
			tr.model.clock += []int64{3: 1, 4: 1, 5: 3}[tr.pick("time", 6)]
			tr.run(tr.drawEntry()...)
			switch tr.pick("mishap", 60) {
			case 20:
				tr.restart()
			case 21:
				tr.replica = tr.successor()
			case 22, 23:
				tr.settle()
			case 24, 25:
				tr.run(resetOf(ttl.Time(tr.model.clock - 3)))
			}
		}
		for name := range maps.Clone(tr.model.collections) {
			tr.run(pauseOf(name, false))
		}
		tr.settle()
		for k, l := range tr.model.lives {
			if !tr.model.alive(l) {
				t.Fatalf("%v is due, and the sweeper is offered nothing", k)
			}
			same(t, []any{"the hold of", k}, l, tr.model.withParentHold(l))
		}
	})
}

func policyOf(change *pb.ChangePolicy) *pb.Command {
	return &pb.Command{Kind: &pb.Command_ChangePolicy{ChangePolicy: change}}
}

func ruleOf(collection string, rule *pb.Rule) *pb.Command {
	return policyOf(&pb.ChangePolicy{Collection: collection, Change: &pb.ChangePolicy_Set{Set: rule}})
}

func clearOf(collection, rule string) *pb.Command {
	return policyOf(&pb.ChangePolicy{Collection: collection, Change: &pb.ChangePolicy_Clear{Clear: rule}})
}

func pauseOf(collection string, paused bool) *pb.Command {
	return policyOf(&pb.ChangePolicy{Collection: collection, Change: &pb.ChangePolicy_Paused{Paused: paused}})
}

func rescueOf(rescue *pb.Rescue) *pb.Command {
	return &pb.Command{Kind: &pb.Command_Rescue{Rescue: rescue}}
}

// offered returns the sweep that Head offers for a collection; nil if there is none.
func (r *replica) offered(collection string, now ttl.Time, records int) (sweep *pb.Command) {
	r.read(func(v *state.View) {
		id := v.Catalog.ByName[collection].GetId()
		head, err := r.Head(ttl.Query{Collection: id, Horizon: ttl.Never, Now: now, Records: records, Bytes: 1 << 20})
		if check(r.t, err); len(head.Candidates)+head.Cascade+head.Upkeep > 0 {
			sweep = sweepOf(id, head.Candidates...)
			batch := sweep.GetSweep().Batches[0]
			batch.Cascade, batch.Upkeep = uint32(head.Cascade), uint32(head.Upkeep)
		}
	})
	return sweep
}

func (tr *modelRun) pick(label string, n int) int { return pick(tr.rapid, label, n) }

// drawName leans to records that are stored, so that parents grow.
func (tr *modelRun) drawName(stored bool) *pb.Name {
	k := modelKey{anyName.Draw(tr.rapid, "collection"), anyKey.Draw(tr.rapid, "key")}
	if keys := slices.Concat(tr.model.keys(names[0]), tr.model.keys(names[1])); stored && len(keys) > 0 {
		k = keys[tr.pick("stored", len(keys))]
	}
	return &pb.Name{Collection: k.collection, Key: []byte(k.key)}
}

func (tr *modelRun) drawOperation() *pb.Operation {
	kind := tr.pick("operation", 10)
	name := tr.drawName(kind >= 6)
	op := &pb.Operation{Collection: name.Collection, Key: name.Key}
	if tr.pick("has a TTL", 3) == 1 {
		op.Expiry = &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: int64(1 + tr.pick("TTL", 4))}}
	}
	switch kind {
	case 6, 7:
		op.Kind = &pb.Operation_Hold{Hold: &pb.Hold{Release: tr.model.lives[modelKey{op.Collection, string(op.Key)}].held != (tr.pick("repeats", 6) == 3)}}
	case 8:
		op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{}}
	case 9:
		op.Kind, op.ReturnBody = &pb.Operation_Delete{Delete: &pb.Delete{}}, tr.pick("take", 2) == 1
	default:
		now := tr.model.clock
		at := []any{nil, now + 2, now + 5, now - 1, "soon"}[tr.pick("at", 5)]
		body, err := bson.Marshal(bson.D{{Key: "n", Value: int32(tr.pick("n", 2))}, {Key: "at", Value: at}})
		check(tr.t, err)
		if op.Kind = (&pb.Operation_Put{Put: &pb.Put{Body: body, Document: kind != 5}}); tr.pick("has a parent", 3) < 2 && len(tr.model.lives) > 0 {
			op.Parent = tr.drawName(true)
		}
	}
	return op
}

func (tr *modelRun) drawCommand() *pb.Command {
	name, rule := anyName.Draw(tr.rapid, "collection"), []string{"p", "q", ""}
	switch tr.pick("command", 24) {
	case 2, 3, 4, 5:
		if sweep := tr.offered(name, ttl.Time(tr.model.clock), 1+tr.pick("share", 4)); sweep != nil {
			tr.sweeps = append(tr.sweeps, sweep)
			return sweep
		}
	case 6, 7, 8:
		return rescueOf(&pb.Rescue{Collection: name, Ttl: []int64{9, 0, 1}[tr.pick("TTL", 3)]})
	case 9, 10, 11:
		return ruleOf(name, &pb.Rule{
			Name: rule[tr.pick("rule", 2)], Basis: pb.Rule_Basis(tr.pick("basis", 3)), After: []int64{1, 3, 20}[tr.pick("after", 3)],
			Path: "at", KeepInvalid: tr.pick("keep", 2) == 0, When: [][]byte{nil, counter(1)}[tr.pick("when", 2)],
		})
	case 12, 13:
		return clearOf(name, rule[tr.pick("rule", 3)])
	case 14:
		return pauseOf(name, !tr.model.collections[name].paused)
	case 15:
		if len(tr.sweeps) > 0 {
			return tr.sweeps[tr.pick("stale sweep", len(tr.sweeps))]
		}
	case 16:
		return setOf(&pb.SetCollection{Name: name, MaxTtl: new([]int64{0, 3, 0}[tr.pick("most", 3)]), SweepRate: new(uint32(tr.pick("rate", 2)))})
	case 17:
		return dropOf(name)
	case 18:
		return writeOf(tr.drawOperation(), tr.drawOperation())
	}
	return writeOf(tr.drawOperation())
}

func (tr *modelRun) drawEntry() (commands []*pb.Command) {
	for range 1 + tr.pick("commands", 4) {
		c := tr.drawCommand()
		// A held child follows its rescued parent with no event, so the model has to look.
		if commands = append(commands, c); c.GetSweep() != nil && (len(tr.model.replacements) > 0 || slices.ContainsFunc(commands, isRescue)) {
			break
		}
	}
	return commands
}

func isRescue(c *pb.Command) bool { return c.GetRescue() != nil }

// settle follows Head until it offers nothing.
func (tr *modelRun) settle() {
	for rounds, busy := 0, true; busy; rounds++ {
		same(tr.t, "the sweep comes to an end", rounds < 200, true)
		busy = false
		for _, name := range names {
			if sweep := tr.offered(name, ttl.Time(tr.model.clock), 8); sweep != nil {
				tr.run(sweep)
				busy = true
			}
		}
	}
}

// run applies one entry. A write to a third collection follows each command, and
// its revision tells which events were that command's.
func (tr *modelRun) run(commands ...*pb.Command) {
	m, entry := tr.model, tr.entry(ttl.Time(tr.model.clock))
	for _, c := range commands {
		entry.Commands = append(entry.Commands, c, writeOf(putOp("mark", nil, ttl.Never)))
	}
	tr.inlineRecords, m.older = tr.pick("inline records", 2), maps.Clone(m.lives)
	results, err := tr.try(entry)
	check(tr.t, err)
	tr.read(func(v *state.View) {
		events := tr.eventsAfter(v, m.revision)
		for i, c := range commands {
			mark := results[2*i+1].Records[0].Revision
			n := int(mark - 1 - m.revision)
			tr.follow(c, results[2*i], events[:n])
			events, m.revision = events[n:], mark
		}
		tr.followMovedChildren(v)
		for _, name := range names {
			tr.compare(v, name)
		}
	})
	tr.hash()
}

func (tr *modelRun) eventsAfter(v *state.View, revision uint64) (all []lifeEvent) {
	for _, name := range names {
		events, err := readFeed(v, name, revision)
		check(tr.t, err)
		for _, e := range events {
			all = append(all, lifeEvent{lifeName{modelKey{name, string(e.Key)}, e.CreatedRevision}, e.Revision, e.Cause})
		}
	}
	slices.SortFunc(all, func(a, b lifeEvent) int { return cmp.Compare(a.revision, b.revision) })
	return all
}

func (tr *modelRun) follow(c *pb.Command, result *pb.Result, events []lifeEvent) {
	m := tr.model
	m.events = nil
	switch failure := errcode.Decode(result.Failure); {
	case c.GetSweep() != nil:
		check(tr.t, failure)
		m.sweep(events)
	case c.GetResetClock() != nil && failure == nil:
		m.sweep(events)
		m.lower(c.GetResetClock().To)
	case c.GetResetClock() != nil:
		wantError(tr.t, failure, "the clock cannot be reset")
	case c.GetWrite() == nil && failure != nil && strings.Contains(failure.Error(), "is still being stored"):
		// The model has no queues. It checks only that a change which is let through removes no held record.
		same(tr.t, "a drop or a change of rules", c.GetChangePolicy() != nil || c.GetDropCollection() != nil, true)
	case c.GetChangePolicy() != nil && errcode.Is(failure, errcode.Invalid):
		// The model has no rebuilds. It checks only that a change which is let through keeps to the maximum TTLs.
		if !strings.Contains(failure.Error(), "during one rebuild") {
			wantError(tr.t, failure, "to keep within their maximum TTL")
		}
	default:
		results, code := m.apply(c)
		if c.GetWrite() != nil && len(events) > len(m.events) {
			m.sweep(events[len(m.events):]) // It has reached children with a hold or a release.
		}
		same(tr.t, c, errcode.Code(result.Failure.GetCode()), code)
		same(tr.t, c, seenRecords(slices.DeleteFunc(result.Records, func(r *pb.Record) bool { return r.Deadline <= m.clock })), results)
	}
	if !slices.Equal(events, m.events) {
		tr.t.Fatalf("the events of %v:\n got %+v\nwant %+v", c, events, m.events)
	}
}

// followMovedChildren looks for the children that have gone over to a rescued parent without an event.
func (tr *modelRun) followMovedChildren(v *state.View) {
	m := tr.model
	for k, l := range m.lives {
		wasHeld := l.held || l.released
		l.released = false
		if m.lives[k] = l; !wasHeld && m.clock < l.deadline || m.replacements[l.parent.created] == 0 {
			continue
		}
		stored, err := state.LoadRecord(v.Snapshot, v.Catalog.ByName[k.collection].Id, []byte(k.key))
		check(tr.t, err)
		for l.parent.created != stored.Parent.CreatedRevision {
			l.parent.created = m.replacements[l.parent.created]
			same(tr.t, "a moved child may have its new parent", l.parent.created != 0 && m.adopt(l), true)
			m.lives[k] = l
		}
	}
}

func seenRecords(records []*pb.Record) (all []seenRecord) {
	for _, r := range records {
		ancestor := modelKey{r.Ancestor.GetCollection(), string(r.Ancestor.GetKey())}
		all = append(all, seenRecord{string(r.Key), r.Revision, r.CreatedRevision, r.Deadline, r.Rule, ancestor, r.Held})
	}
	return all
}

func (tr *modelRun) compare(v *state.View, name string) {
	m, reader, t := tr.model, query.At(v, 0), tr.t
	var live []seenRecord
	var gotten []*pb.Record
	counts := map[query.Scope]uint64{}
	for _, k := range m.keys(name) {
		l := m.lives[k]
		r, err := reader.Get(name, []byte(k.key))
		if err == nil {
			same(t, "a record that was due is back", tr.gone[r.CreatedRevision], false)
			gotten = append(gotten, r)
		} else {
			wantError(t, err, "no such record")
			tr.gone[l.created] = true
		}
		alive := m.alive(l)
		for scope, within := range map[query.Scope]bool{query.Live: alive, query.IncludingExpired: true, query.Held: m.isHeld(l), query.Invalid: alive && l.invalid} {
			if within {
				counts[scope]++
			}
		}
		if alive {
			live = append(live, m.sight(k, l))
		}
	}
	same(t, "the gets of "+name, seenRecords(gotten), live)
	page, err := reader.Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: name}})
	check(t, err)
	same(t, "the scan of "+name, seenRecords(page.Records), live)
	for _, scope := range []query.Scope{query.Live, query.IncludingExpired, query.Held, query.Invalid} {
		count, err := reader.Count(context.Background(), query.Selection{Collection: name, Scope: scope})
		check(t, err)
		same(t, []any{"the count of", name, "in scope", scope}, count, counts[scope])
	}
	s, err := reader.Collection(context.Background(), name)
	same(t, name+" exists", err == nil, m.collections[name].rules != nil)
	same(t, "the summary of "+name, []uint64{s.Records, s.Records + s.Backlog, s.Held, s.Invalid},
		[]uint64{counts[query.Live], counts[query.IncludingExpired], counts[query.Held], counts[query.Invalid]})
}
