package fsm

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// promise is the protection that one life of a record is owed.
type promise struct {
	name modelKey
	body []byte
	// holds has the matter of each of its own holds.
	holds map[promisedHold]bool
	// until is the end of its minimum retention, and updatedAt the time of its last write or touch.
	until, updatedAt int64
	// parent is the created revision of its parent, or 0.
	parent uint64
	// inexact is set once the clock has been lowered. The minimum retention is then not checked.
	inexact bool
}

type promisedHold struct {
	matter   string
	byFilter bool
}

// protectionRun applies protection to every live record at once, and checks that a replica which stores it a record
// or two at a time shows the same.
type protectionRun struct {
	*replica
	rapid *rapid.T
	clock ttl.Time
	// promises and gone are by created revision.
	promises map[uint64]*promise
	gone     map[uint64]bool
	// filters has the holds by filter of each collection.
	filters map[string][]*pb.HoldMatching
	minimum map[string]int64
}

// A failure prints the seed that repeats it.
func TestProtectionIsKeptAndRevivesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := &protectionRun{
			replica: newestReplica(t), rapid: t, clock: origin, promises: map[uint64]*promise{}, gone: map[uint64]bool{},
			filters: map[string][]*pb.HoldMatching{}, minimum: map[string]int64{},
		}
		for step := range 36 {
			p.clock += []ttl.Time{0, 0, 1, 2}[pick(t, "time", 4)]
			p.inlineRecords = pick(t, "inline records", 2)
			if p.run(&pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}}); step < 6 {
				p.run(p.drawPut())
			} else {
				p.run(p.drawCommand())
			}
			p.hash()
		}
		p.settle()
		for _, name := range names {
			for _, matter := range matters {
				p.run(releaseMatterOf(name, matter))
				p.settle()
			}
		}
		p.clock += 100
		p.settle()
		for _, name := range names {
			if _, exists := p.minimum[name]; exists {
				same(t, "the drop of "+name+", once nothing protects it", p.run(dropOf(name)), true)
			}
		}
	})
}

var matters = []string{"x", "y"}

func (p *protectionRun) pick(label string, n int) int { return pick(p.rapid, label, n) }

// drawName leans to a live record if live is set.
func (p *protectionRun) drawName(live bool) *pb.Name {
	k := modelKey{anyName.Draw(p.rapid, "collection"), anyKey.Draw(p.rapid, "key")}
	if lives := slices.Sorted(maps.Keys(p.promises)); live && len(lives) > 0 {
		k = p.promises[lives[p.pick("live", len(lives))]].name
	}
	return &pb.Name{Collection: k.collection, Key: []byte(k.key)}
}

func (p *protectionRun) drawOperation(live bool) *pb.Operation {
	name := p.drawName(live)
	at := []ttl.Time{ttl.Never, ttl.Never, p.clock + 3, p.clock + 8, p.clock - 9}[p.pick("deadline", 5)]
	return &pb.Operation{Collection: name.Collection, Key: name.Key, Expiry: &pb.Expiry{Kind: &pb.Expiry_At{At: int64(at)}}}
}

func (p *protectionRun) drawPut() *pb.Command {
	op := p.drawOperation(false)
	if op.Kind = (&pb.Operation_Put{Put: &pb.Put{Body: counter(1), Document: true}}); p.pick("matches", 3) == 0 {
		op.GetPut().Body = counter(2)
	}
	if len(p.promises) > 0 && p.pick("has a parent", 4) > 0 {
		op.Parent = p.drawName(true)
	}
	return writeOf(op)
}

func (p *protectionRun) drawCommand() *pb.Command {
	name, matter, op := anyName.Draw(p.rapid, "collection"), matters[p.pick("matter", 2)], p.drawOperation(true)
	switch p.pick("command", 22) {
	case 0, 1:
		op.Kind = &pb.Operation_Delete{Delete: &pb.Delete{}}
	case 2:
		op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{}}
	case 3, 4:
		op.Kind = &pb.Operation_Hold{Hold: &pb.Hold{Name: matter, Release: p.pick("release", 2) == 0}}
	case 5, 6:
		return holdMatchingOf(&pb.HoldMatching{Collection: name, Name: matter, Filter: counter(1)})
	case 7, 8:
		return releaseMatterOf(name, matter)
	case 9, 10:
		return setOf(&pb.SetCollection{Name: name, MinRetention: new([]int64{4, 12, 0}[p.pick("minimum", 3)])})
	case 11, 12, 13:
		if sweep := p.offered(name, p.clock, 1+p.pick("share", 3)); sweep != nil {
			return sweep
		}
	case 14:
		return ruleOf(name, &pb.Rule{Name: "r", Basis: pb.Rule_BASIS_CREATION, After: []int64{1, 20}[p.pick("after", 2)]})
	case 15:
		return rescueOf(&pb.Rescue{Collection: name, Ttl: 9})
	case 16:
		return dropOf(name)
	case 17:
		return resetOf(p.clock - 5)
	}
	if op.Kind == nil {
		return p.drawPut()
	}
	return writeOf(op)
}

// run applies a command, updates the promises and checks them. It reports whether the command succeeded.
func (p *protectionRun) run(c *pb.Command) bool {
	results, err := p.try(p.entry(p.clock, c))
	check(p.t, err)
	if p.clock = ttl.Time(results[0].Clock); results[0].Failure == nil {
		p.follow(c, results[0])
	}
	p.read(p.compare)
	return results[0].Failure == nil
}

func (p *protectionRun) follow(c *pb.Command, result *pb.Result) {
	hold, release, set := c.GetHoldMatching(), c.GetReleaseMatter(), c.GetSetCollection()
	for created, owed := range p.promises {
		switch name := owed.name.collection; {
		case name == hold.GetCollection() && bytes.Equal(owed.body, hold.Filter):
			owed.holds[promisedHold{hold.Name, true}] = true
		case name == release.GetCollection():
			maps.DeleteFunc(owed.holds, func(h promisedHold, _ bool) bool { return h.matter == release.Name })
		case name == set.GetName() && set.GetMinRetention() > p.minimum[name]:
			owed.until = max(owed.until, owed.updatedAt+set.GetMinRetention())
		case result.LoweredBy > 0:
			owed.until, owed.inexact = 0, true
		case len(result.Records) == 1 && result.Records[0].CreatedRevision == created:
			p.followWrite(c.GetWrite().Operations[0], created)
		}
	}
	switch {
	case hold != nil:
		p.filters[hold.Collection] = append(p.filters[hold.Collection], hold)
	case release != nil:
		p.filters[release.Collection] = slices.DeleteFunc(p.filters[release.Collection], func(h *pb.HoldMatching) bool { return h.Name == release.Name })
	case set != nil:
		p.minimum[set.Name] = set.GetMinRetention()
	case c.GetDropCollection() != nil:
		same(p.t, "the holds by filter of a dropped collection", len(p.filters[c.GetDropCollection().Name]), 0)
		delete(p.minimum, c.GetDropCollection().Name)
	}
}

// followWrite updates the promise to a live record that an operation has changed.
func (p *protectionRun) followWrite(op *pb.Operation, created uint64) {
	switch owed, hold := p.promises[created], op.GetHold(); {
	case hold.GetRelease():
		delete(owed.holds, promisedHold{hold.Name, false})
	case hold != nil:
		owed.holds[promisedHold{hold.Name, false}] = true
	case op.GetPut() != nil:
		same(p.t, "a protected record has been overwritten", p.protects(owed), false)
		p.promises[created] = p.promiseTo(owed.name, op.GetPut().Body)
	}
}

func (p *protectionRun) protects(owed *promise) bool {
	return len(owed.holds) > 0 || owed.until > int64(p.clock)
}

// promiseTo returns what a record that is written now is owed.
func (p *protectionRun) promiseTo(name modelKey, body []byte) *promise {
	owed := &promise{name: name, body: body, holds: map[promisedHold]bool{}, until: int64(p.clock) + p.minimum[name.collection]}
	for _, hold := range p.filters[name.collection] {
		if bytes.Equal(body, hold.Filter) {
			owed.holds[promisedHold{hold.Name, true}] = true
		}
	}
	return owed
}

func (p *protectionRun) compare(v *state.View) {
	live, held := map[uint64]bool{}, map[uint64]bool{}
	for name, c := range v.Catalog.ByName {
		p.minimum[name] += 0 // It notes that the collection exists.
		page, err := query.At(v, 0).Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: name}})
		check(p.t, err)
		for _, r := range page.Records {
			k := modelKey{name, string(r.Key)}
			same(p.t, []any{k, "was due, and is back"}, p.gone[r.CreatedRevision], false)
			if live[r.CreatedRevision] = true; p.promises[r.CreatedRevision] == nil {
				p.promises[r.CreatedRevision] = p.promiseTo(k, r.Body)
			}
			owed, shown := p.promises[r.CreatedRevision], map[promisedHold]bool{}
			stored, err := state.LoadRecord(v.Snapshot, c.Id, r.Key)
			check(p.t, err)
			owed.updatedAt, owed.parent, held[r.CreatedRevision] = r.UpdatedAt, stored.Parent.GetCreatedRevision(), r.Held
			for _, hold := range r.Holds {
				if r.HoldInherited {
					break // These are its ancestors' holds.
				}
				// A released hold stays until the rebuild has reached the record.
				if h := (promisedHold{hold.Name, hold.ByFilter}); owed.holds[h] || !c.Rebuilding {
					shown[h] = true
				}
			}
			same(p.t, []any{"the holds and the body of", k}, []any{shown, r.Body}, []any{owed.holds, owed.body})
			if now := int64(p.clock); !owed.inexact {
				same(p.t, []any{"the minimum retention of", k}, max(r.RetainedUntil, now), max(owed.until, now))
			}
		}
	}
	for created, owed := range p.promises {
		same(p.t, []any{owed.name, "has a held parent, and is absent or not held"}, held[owed.parent] && !held[created], false)
		if !live[created] {
			same(p.t, []any{owed.name, "is protected, and absent"}, p.protects(owed), false)
			p.gone[created] = true
			delete(p.promises, created)
		}
	}
}

// settle follows Head until it offers nothing, and requires that no due record is left.
func (p *protectionRun) settle() {
	p.run(&pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}})
	for rounds, busy := 0, true; busy; rounds++ {
		same(p.t, "the sweep comes to an end", rounds < 200, true)
		busy = false
		for _, name := range names {
			if sweep := p.offered(name, p.clock, 8); sweep != nil {
				same(p.t, "the sweep succeeds", p.run(sweep), true)
				busy = true
			}
		}
	}
	p.hash()
	p.read(func(v *state.View) {
		summaries, err := query.At(v, 0).Collections(context.Background())
		check(p.t, err)
		for _, s := range summaries {
			same(p.t, "the backlog of "+s.Settings.Name, s.Backlog, uint64(0))
		}
	})
}
