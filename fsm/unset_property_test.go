package fsm

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// unsetRun applies random commands to records that have the field "ip", and compares each state with the one before.
type unsetRun struct {
	*replica
	rapid *rapid.T
	clock ttl.Time
	// seen has the live records after the last command, by created revision.
	seen map[uint64]*pb.Record
	// lost counts the times that each has lost the field.
	lost map[uint64]int
	// movesByRule counts the times that a change of the policy has moved each record's deadline. No event tells of
	// that, so each move allows one more notice of the same deadline.
	movesByRule map[uint64]int
	// own is set if puts give the field its deadline, and no rule does.
	own bool
}

// A failure prints the seed that repeats it.
func TestFieldsGoOnTimeOnceAndForGood(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		u := &unsetRun{replica: newestReplica(t), rapid: t, clock: origin, lost: map[uint64]int{}, own: pick(t, "own deadlines", 2) == 0}
		u.movesByRule = map[uint64]int{}
		for _, name := range names {
			u.run(setOf(&pb.SetCollection{Name: name, Notice: new(int64(2))}))
			u.run(u.drawRule(name))
		}
		for range 32 {
			u.clock += []ttl.Time{0, 0, 1, 3}[pick(t, "time", 4)]
			u.inlineRecords = pick(t, "inline records", 2)
			u.run(&pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}})
			u.run(u.drawCommand())
			u.hash()
		}
		for _, name := range slices.Concat(names, names, names) {
			for sweep := u.offered(name, u.clock, 8); sweep != nil; sweep = u.offered(name, u.clock, 8) {
				u.run(sweep)
			}
		}
		u.hash()
		u.read(u.checkEvents)
	})
}

func (u *unsetRun) pick(label string, n int) int { return pick(u.rapid, label, n) }

func (u *unsetRun) drawRule(collection string) *pb.Command {
	basis := []pb.Rule_Basis{pb.Rule_BASIS_CREATION, pb.Rule_BASIS_LAST_WRITE}[u.pick("basis", 2)]
	rule := &pb.Rule{Name: "ip", Basis: basis, After: []int64{2, 5, 30}[u.pick("after", 3)], Unset: []string{"ip"}}
	if u.own {
		rule.After, rule.Unset = 4*rule.After, nil
	}
	return ruleOf(collection, rule)
}

func (u *unsetRun) drawName() *pb.Name {
	return &pb.Name{Collection: anyName.Draw(u.rapid, "collection"), Key: []byte(anyKey.Draw(u.rapid, "key"))}
}

func (u *unsetRun) drawCommand() *pb.Command {
	name := u.drawName()
	op := &pb.Operation{Collection: name.Collection, Key: name.Key, Expiry: &pb.Expiry{Kind: &pb.Expiry_Ttl{Ttl: []int64{4, 9, 99}[u.pick("ttl", 3)]}}}
	switch u.pick("command", 20) {
	case 0, 1:
		op.Kind = &pb.Operation_Touch{Touch: &pb.Touch{}}
	case 2, 3:
		op.Kind = &pb.Operation_Hold{Hold: &pb.Hold{Name: "m", Release: u.pick("release", 2) == 0}}
	case 4:
		return holdMatchingOf(&pb.HoldMatching{Collection: name.Collection, Name: "m", Filter: counter(1)})
	case 5:
		return releaseMatterOf(name.Collection, "m")
	case 6:
		return setOf(&pb.SetCollection{Name: name.Collection, MinRetention: new([]int64{6, 0}[u.pick("minimum", 2)])})
	case 7:
		return u.drawRule(name.Collection)
	case 8:
		return clearOf(name.Collection, "ip")
	case 9:
		return setOf(&pb.SetCollection{Name: name.Collection, Notice: new([]int64{1, 5}[u.pick("notice", 2)])})
	case 10, 11, 12:
		if sweep := u.offered(name.Collection, u.clock, 1+u.pick("share", 3)); sweep != nil {
			return sweep
		}
	}
	if op.Kind == nil {
		body, _ := bson.Marshal(bson.D{{Key: "n", Value: int32(1 + u.pick("n", 2))}, {Key: "ip", Value: "x"}})
		put := &pb.Put{Body: body, Document: true}
		if u.own {
			for _, field := range []string{"ip", "n"}[:1+u.pick("fields with deadlines", 2)] {
				// The field n outlasts ip, so it only ever goes with its record.
				after := []ttl.Time{2, 5}[u.pick("field ttl", 2)] + ttl.Time(4*len(put.FieldDeadlines))
				put.FieldDeadlines = append(put.FieldDeadlines, &pb.OwnFieldDeadline{Name: field, Deadline: int64(u.clock + after)})
			}
		}
		if op.Kind = (&pb.Operation_Put{Put: put}); u.pick("has a parent", 3) == 0 {
			op.Parent = u.drawName()
		}
	}
	return writeOf(op)
}

func hasIP(r *pb.Record) bool { return document.Has(r.Body, "ip") }

func (u *unsetRun) run(c *pb.Command) {
	results, err := u.try(u.entry(u.clock, c))
	check(u.t, err)
	var written uint64
	if ops := c.GetWrite().GetOperations(); results[0].Failure == nil && len(ops) == 1 && ops[0].GetPut() != nil {
		written = results[0].Records[0].CreatedRevision
	}
	if c.GetSweep() != nil {
		same(u.t, "the failure of a sweep", results[0].Failure.GetMessage(), "")
	}
	// Only the passing of time and the sweeper's own work leave every deadline as it is.
	onlyTime := c.GetTick() != nil
	before := u.seen
	u.seen = map[uint64]*pb.Record{}
	u.read(func(v *state.View) {
		for _, name := range names {
			for _, r := range u.scanBothWays(v, name) {
				old := before[r.CreatedRevision]
				if c.GetChangePolicy() != nil && old != nil && old.Deadline != r.Deadline {
					u.movesByRule[r.CreatedRevision]++
				}
				if u.seen[r.CreatedRevision] = r; old == nil || r.CreatedRevision == written {
					continue
				}
				same(u.t, []any{r, "has its field back"}, hasIP(r) && !hasIP(old), false)
				same(u.t, []any{r, "has lost a field while it was protected"}, hasIP(old) && !hasIP(r) && (old.Held && r.Held || old.RetainedUntil > int64(u.clock)), false)
				if onlyTime && hasIP(old) {
					same(u.t, []any{old, "loses its field"}, !hasIP(r), len(old.FieldDeadlines) > 0 && old.FieldDeadlines[0].Deadline <= int64(u.clock))
				}
				if hasIP(old) && !hasIP(r) {
					u.lost[r.CreatedRevision]++
				}
			}
		}
	})
}

// scanBothWays returns a collection's live records, and checks that a scan by deadline agrees with them.
func (u *unsetRun) scanBothWays(v *state.View, collection string) []*pb.Record {
	const within = 10
	page, err := query.At(v, 0).Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: collection}})
	check(u.t, err)
	want := slices.DeleteFunc(slices.Clone(page.Records), func(r *pb.Record) bool { return r.Deadline > int64(u.clock)+within })
	slices.SortStableFunc(want, func(a, b *pb.Record) int { return cmp.Compare(a.Deadline, b.Deadline) })
	var got []*pb.Record
	for scan := (query.Scan{Selection: query.Selection{Collection: collection, ExpiringWithin: within}, ByDeadline: true, Limit: 1}); ; {
		next, err := query.At(v, 0).Scan(context.Background(), scan)
		check(u.t, err)
		if got, scan.After = append(got, next.Records...), next.Cursor; scan.After == nil {
			break
		}
	}
	same(u.t, []any{got, "in order of deadline, want", want}, slices.EqualFunc(got, want, func(a, b *pb.Record) bool { return a.Revision == b.Revision }), true)
	return page.Records
}

// checkEvents is called once all that is due has been swept.
func (u *unsetRun) checkEvents(v *state.View) {
	unsets := map[uint64]int{}
	for _, name := range names {
		events, err := readFeed(v, name, 0)
		check(u.t, err)
		// noticed has the deadline of each record's last notice, until a write has given it another.
		noticed := map[uint64]int64{}
		for _, e := range events {
			switch e.Cause {
			case pb.Cause_CAUSE_UNSET:
				same(u.t, []any{e, "is early"}, int64(e.Time) < e.Deadline, false)
				unsets[e.CreatedRevision]++
			case pb.Cause_CAUSE_EXPIRING:
				if noticed[e.CreatedRevision] == e.Deadline {
					same(u.t, []any{e, "repeats a notice"}, u.movesByRule[e.CreatedRevision] == 0, false)
					u.movesByRule[e.CreatedRevision]--
				}
				noticed[e.CreatedRevision] = e.Deadline
			case pb.Cause_CAUSE_EXPIRED:
				same(u.t, []any{e, "had a notice for"}, noticed[e.CreatedRevision], e.Deadline)
			default:
				if noticed[e.CreatedRevision] != e.Deadline {
					delete(noticed, e.CreatedRevision)
				}
			}
		}
		stored, err := query.At(v, 0).Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: name, Scope: query.IncludingExpired}})
		check(u.t, err)
		for _, r := range stored.Records {
			same(u.t, []any{r, "is stored with its field"}, hasIP(r), hasIP(u.seen[r.CreatedRevision]))
			same(u.t, []any{r, "has unsets"}, unsets[r.CreatedRevision], u.lost[r.CreatedRevision])
		}
	}
}
