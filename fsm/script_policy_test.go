package fsm

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// The words of TestScripts for policies, parents and holds:
//
//	rule|preview COLL [name=] (field= [after=] [keep-invalid] | lifetime= | idle=) [when=] [unset=PATH+PATH]
//	clear COLL [name=]      pause|resume COLL      rescue COLL [where=] [ttl=]
//	hold|release COLL/KEY [name=] [reason=]        set COLL [max-ttl=] [min-retention=] [sweep-rate=]
//	hold-where COLL where= [name=] [reason=]       release-matter COLL [name=]
//	holds COLL/KEY          policy COLL
//	fill COLL/PREFIX n= ... puts n records         drain COLL [share=] [rounds=] follows Head
//	A put takes parent=, a scan or count scope=expired|held|invalid, and a write cost.

func (l *line) rule() *pb.Rule {
	rule := &pb.Rule{Name: "default", Path: l.text("field"), KeepInvalid: l.flag("keep-invalid"), When: l.document("when")}
	if l.has("name") {
		rule.Name = l.text("name")
	}
	if l.has("unset") {
		rule.Unset = strings.Split(l.text("unset"), "+")
	}
	for word, basis := range map[string]pb.Rule_Basis{
		"after": pb.Rule_BASIS_FIELD, "lifetime": pb.Rule_BASIS_CREATION, "idle": pb.Rule_BASIS_LAST_WRITE,
	} {
		if l.has(word) {
			rule.Basis, rule.After = basis, l.millis(word)
		}
	}
	return rule
}

func (l *line) policyCommand() *pb.Command {
	switch l.verb {
	case "rule":
		return ruleOf(l.collection, l.rule())
	case "clear":
		return clearOf(l.collection, l.text("name"))
	case "hold-where":
		return holdMatchingOf(&pb.HoldMatching{Collection: l.collection, Filter: l.document("where"), Name: l.text("name"), Reason: l.text("reason")})
	case "release-matter":
		return releaseMatterOf(l.collection, l.text("name"))
	case "rescue":
		rescue := &pb.Rescue{Collection: l.collection, Filter: l.document("where")}
		if l.has("ttl") {
			rescue.Ttl = l.millis("ttl")
		}
		return rescueOf(rescue)
	}
	return pauseOf(l.collection, l.verb == "pause")
}

// runPolicyWord reports whether l is one of those that are no single command.
func (s *script) runPolicyWord(l *line, v *state.View, at ttl.Time) bool {
	switch l.verb {
	case "fill":
		ops := make([]*pb.Operation, l.number("n", 0))
		args, prefix := l.args, l.key
		for i := range ops {
			l.verb, l.key, l.args = "put", fmt.Sprintf("%s%03d", prefix, i), maps.Clone(args)
			ops[i] = l.operation()
		}
		s.apply(at, writeOf(ops...))
	case "drain":
		rounds := s.follow(l.collection, at, int(l.number("share", 512)), int(l.number("rounds", 0)))
		s.read(func(after *state.View) { s.printf("%d rounds, %d events", rounds, after.Revision()-v.Revision()) })
	case "policy":
		if c, err := query.At(v, at).Collection(context.Background(), l.collection); !s.failed(err) {
			s.printf("%d live, %d due, %d held, %d invalid", c.Records, c.Backlog, c.Held, c.Invalid)
			if left, err := v.ChildrenNotRescued(l.collection); !s.failed(err) && left > 0 {
				s.printf("%d children not rescued", left)
			}
			if c.Settings.Rebuilding {
				s.printf("rebuilding: %d done, %d to go, %d policies kept", c.Rebuilt, c.NotRebuilt, len(c.Settings.Policies))
			}
		}
	case "holds":
		if r, err := query.At(v, at).Get(l.collection, []byte(l.key)); !s.failed(err) {
			for _, h := range r.Holds {
				if h.SetAt == 0 {
					s.printf("%q from format 1", h.Name)
				} else {
					s.printf("%q since %s, by filter: %v, reason %q", h.Name, offset(h.SetAt), h.ByFilter, h.Reason)
				}
			}
		}
	case "preview":
		if p, err := query.At(v, at).Preview(context.Background(), l.collection, l.rule()); !s.failed(err) {
			names := []string{"now", "hour", "day", "week", "later", "never", "invalid"}
			for i, b := range []query.Bucket{p.Now, p.Hour, p.Day, p.Week, p.Later, p.Never, p.Invalid} {
				s.printf("%s: %d %s", names[i], b.Count, b.Samples)
			}
			s.printf("cascaded: %d, problems: %s", p.Cascaded, p.Problems)
		}
	default:
		return false
	}
	return true
}

// follow applies what Head offers until that is nothing, or for most rounds if that is not 0.
func (r *replica) follow(collection string, now ttl.Time, share, maxRecords int) (rounds int) {
	for ; maxRecords == 0 || rounds < maxRecords; rounds++ {
		sweep := r.offered(collection, now, share)
		if sweep == nil {
			break
		}
		same(r.t, "the sweep comes to an end", rounds < 1000, true)
		r.apply(now, sweep)
	}
	return rounds
}

func (s *script) changedPairs(before, after *state.View) int {
	pairs, changed := map[string]string{}, 0
	check(s.t, storage.Walk(before.Snapshot, keys.All(), func(k, value []byte) error {
		pairs[string(k)] = string(value)
		return nil
	}))
	check(s.t, storage.Walk(after.Snapshot, keys.All(), func(k, value []byte) error {
		if old, ok := pairs[string(k)]; !ok || old != string(value) {
			changed++
		}
		delete(pairs, string(k))
		return nil
	}))
	return changed + len(pairs)
}

// reason says what gives a record its deadline, unless that is its own.
func reason(r *pb.Record) string {
	switch {
	case r.HoldInherited:
		return " (held with its parent)"
	case r.Held:
		return " (held)"
	case r.RetainedUntil != 0:
		return " (retained until " + offset(r.RetainedUntil) + ")"
	case r.Ancestor != nil:
		return fmt.Sprintf(" with %s/%s", r.Ancestor.Collection, r.Ancestor.Key)
	case r.Rule != "":
		return " by rule " + r.Rule
	}
	return ""
}

func childOp(key, parent string) *pb.Operation {
	op := putOp(key, nil, ttl.Never)
	op.Parent = &pb.Name{Collection: "c", Key: []byte(parent)}
	return op
}

func holdMatchingOf(hold *pb.HoldMatching) *pb.Command {
	return &pb.Command{Kind: &pb.Command_HoldMatching{HoldMatching: hold}}
}

func releaseMatterOf(collection, name string) *pb.Command {
	return &pb.Command{Kind: &pb.Command_ReleaseMatter{ReleaseMatter: &pb.ReleaseMatter{Collection: collection, Name: name}}}
}
