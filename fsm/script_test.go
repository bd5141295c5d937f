package fsm

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// TestScripts runs testdata/scripts, and verifies the state after every step.
// Times count from the start of a script, and at= defaults to the replicated
// clock. A value that starts with { is a document. A script runs at the newest format,
// unless its name starts with "upgrade": it then runs at the first, until "raise".
//
//	put|add|touch|patch|incr|take|del|check COLL/KEY [value=] [ttl=|expires=|keep|persist]
//	    [if-absent] [if-exists] [if-revision=] [if=] [extend-only] [renew] [missing-ok] [by=] [max=]
//	    [field-ttl=NAME:TIME+...] [field-at=NAME:TIME+...] [amends] [notifications=]
//	    Both words for fields give times. Those of field-ttl= are marked as having come from a TTL.
//	set COLL [default-ttl=] [max-bytes=] [notice=] [jitter=] [feed=on|values|off]      drop COLL      usage COLL
//	sweep COLL/KEY@REVISION [collection-id=]   tick      reset to=
//	batch   operations follow, one a line      entry     commands follow, one a line
//	    All of these take at=, wall=, id=, issued=, id-epoch=, undated=, term= and epoch=.
//	get COLL/KEY      scan|count COLL [prefix=] [from=] [to=] [where=] [within=] [reverse] [limit=]
//	touch-all COLL keys=KEY+KEY [where=], and the words of a touch
//	show COLL         feed COLL [after=]       trim age= [bytes=]      due COLL
//	answers           restart                  install      audit [COLL] [after=]
//
// script_policy_test.go has the words for policies, parents and holds, and
// script_index_test.go and script_feed_test.go those for indexes and consumers.
// script_reply_test.go has those for receipts and the bound on stored replies.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		s := &script{replica: newestReplica(t)}
		if strings.HasPrefix(filepath.Base(path), "upgrade") {
			s.replica = newReplica(t)
		}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.t, s.out = t, nil
			words := []string{d.Cmd}
			for _, arg := range d.CmdArgs {
				words = append(words, arg.String())
			}
			l := s.parse(strings.Join(words, " "))
			for text := range strings.Lines(d.Input) {
				l.inner = append(l.inner, s.parse(text))
			}
			s.run(l)
			for _, parsed := range append(l.inner, l) {
				if len(parsed.args) > 0 {
					d.Fatalf(t, "unused arguments: %v", parsed.args)
				}
			}
			s.hash()
			return strings.Join(s.out, "\n")
		})
	})
}

type script struct {
	*replica
	out []string
}

// line is one line of a script. Reading an argument uses it up.
type line struct {
	t                     tester
	verb, collection, key string
	args                  map[string]string
	inner                 []*line
}

func (s *script) parse(text string) *line {
	words := strings.Fields(text)
	l := &line{t: s.t, verb: words[0], args: map[string]string{}}
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok || l.collection != "" {
			l.args[name] = expandRuns(value)
		} else {
			l.collection, l.key, _ = strings.Cut(expandRuns(word), "/")
		}
	}
	return l
}

func (l *line) has(name string) bool { _, ok := l.args[name]; return ok }

func (l *line) text(name string) string {
	defer delete(l.args, name)
	return l.args[name]
}

func (l *line) flag(name string) bool {
	defer delete(l.args, name)
	return l.has(name)
}

func (l *line) number(name string, otherwise int64) int64 {
	if !l.has(name) {
		return otherwise
	}
	n, err := strconv.ParseInt(l.text(name), 10, 64)
	check(l.t, err)
	return n
}

func (l *line) millis(name string) int64 {
	d, err := time.ParseDuration(l.text(name))
	check(l.t, err)
	return d.Milliseconds()
}

func (l *line) time(name string, otherwise ttl.Time) ttl.Time {
	if !l.has(name) {
		return otherwise
	}
	return origin + ttl.Time(l.millis(name))
}

func (l *line) document(name string) []byte {
	if !l.has(name) {
		return nil
	}
	doc, err := document.FromJSON([]byte(l.text(name)))
	check(l.t, err)
	return doc
}

func (l *line) body() *pb.Put {
	put := &pb.Put{Amends: l.flag("amends"), FieldDeadlines: append(l.fieldDeadlines("field-ttl"), l.fieldDeadlines("field-at")...)}
	if put.Document = strings.HasPrefix(l.args["value"], "{"); put.Document {
		put.Body = l.document("value")
	} else {
		put.Body = []byte(l.text("value"))
	}
	return put
}

func (l *line) fieldDeadlines(word string) (own []*pb.OwnFieldDeadline) {
	if !l.has(word) {
		return nil
	}
	for field := range strings.SplitSeq(l.text(word), "+") {
		name, text, _ := strings.Cut(field, ":")
		d, err := time.ParseDuration(text)
		check(l.t, err)
		own = append(own, &pb.OwnFieldDeadline{Name: name, Deadline: int64(origin) + d.Milliseconds(), FromTtl: word == "field-ttl"})
	}
	return own
}

func (l *line) operation() *pb.Operation {
	op := &pb.Operation{Collection: l.collection, Key: []byte(l.key), Expiry: &pb.Expiry{}}
	op.Condition = &pb.Condition{Absent: l.flag("if-absent"), Exists: l.flag("if-exists"), Filter: l.document("if")}
	if l.has("notifications") {
		op.Notifications = []byte(l.text("notifications"))
	}
	if l.has("if-revision") {
		op.Condition.Revision = new(uint64(l.number("if-revision", 0)))
	}
	switch {
	case l.has("ttl"):
		op.Expiry.Kind = &pb.Expiry_Ttl{Ttl: l.millis("ttl")}
	case l.has("expires"), l.flag("persist"):
		op.Expiry.Kind = &pb.Expiry_At{At: int64(l.time("expires", ttl.Never))}
	case l.flag("keep"):
		op.Expiry.Kind = &pb.Expiry_Keep{Keep: true}
	}
	if l.has("parent") {
		collection, key, _ := strings.Cut(l.text("parent"), "/")
		op.Parent = &pb.Name{Collection: collection, Key: []byte(key)}
	}
	switch l.verb {
	case "hold", "release":
		op.Kind = &pb.Operation_Hold{Hold: &pb.Hold{Release: l.verb == "release", Name: l.text("name"), Reason: l.text("reason")}}
	case "put":
		op.Kind = &pb.Operation_Put{Put: l.body()}
	case "add":
		op.Kind = &pb.Operation_Add{Add: l.body()}
	case "touch":
		op.Kind, op.ReturnBody = &pb.Operation_Touch{Touch: &pb.Touch{ExtendOnly: l.flag("extend-only"), Renew: l.flag("renew")}}, l.flag("get")
	case "patch":
		op.Kind, op.ReturnBody = &pb.Operation_Patch{Patch: &pb.Patch{Merge: l.document("value")}}, true
	case "incr":
		inc := &pb.Increment{Field: "n", By: l.number("by", 1)}
		if l.has("max") {
			inc.Max = new(l.number("max", 0))
		}
		op.Kind, op.ReturnBody = &pb.Operation_Increment{Increment: inc}, true
	case "take", "del":
		op.Kind, op.ReturnBody = &pb.Operation_Delete{Delete: &pb.Delete{MissingOk: l.flag("missing-ok")}}, l.verb == "take"
	case "ack":
		op.Kind = &pb.Operation_Acknowledge{Acknowledge: &pb.Acknowledge{Consumer: l.key, Holder: l.holder(), Revision: uint64(l.number("revision", 0))}}
	case "check":
		op.Kind = &pb.Operation_Check{Check: &pb.Check{}}
	default:
		l.t.Fatalf("there is no command %q", l.verb)
	}
	return op
}

// command also returns why a client could not have sent it.
func (l *line) command(v *state.View, at ttl.Time) (c *pb.Command, invalid error) {
	switch l.verb {
	case "tick":
		return &pb.Command{Kind: &pb.Command_Tick{Tick: &pb.Tick{}}}, nil
	case "raise":
		return &pb.Command{Kind: &pb.Command_RaiseFormat{RaiseFormat: &pb.RaiseFormat{To: pb.MaxFormat}}}, nil
	case "reset":
		return resetOf(l.time("to", 0)), nil
	case "sweep":
		key, text, _ := strings.Cut(l.key, "@")
		revision, err := strconv.ParseUint(text, 10, 64)
		check(l.t, err)
		l.key = key
		id := l.number("collection-id", int64(v.Catalog.ByName[l.collection].GetId()))
		return sweepOf(uint64(id), ttl.Candidate{Key: []byte(key), Revision: revision}), nil
	case "drop":
		c = dropOf(l.collection)
	case "set":
		set := &pb.SetCollection{Name: l.collection}
		if l.has("default-ttl") {
			set.DefaultTtl = new(l.millis("default-ttl"))
		}
		if l.has("feed") {
			set.Feed = new(map[string]pb.Feed{"on": pb.Feed_FEED_KEYS, "auto": pb.Feed_FEED_AUTO, "values": pb.Feed_FEED_VALUES, "off": pb.Feed_FEED_OFF}[l.text("feed")])
		}
		if l.has("max-ttl") {
			set.MaxTtl = new(l.millis("max-ttl"))
		}
		if l.has("min-retention") {
			set.MinRetention = new(l.millis("min-retention"))
		}
		if l.has("notice") {
			set.Notice = new(l.millis("notice"))
		}
		if l.has("jitter") {
			set.Jitter = new(l.millis("jitter"))
		}
		if l.has("max-bytes") {
			set.MaxBytes = new(uint64(l.number("max-bytes", 0)))
		}
		if l.has("sweep-rate") {
			set.SweepRate = new(uint32(l.number("sweep-rate", 0)))
		}
		c = setOf(set)
	case "rule", "clear", "pause", "resume", "rescue", "hold-where", "release-matter":
		c = l.policyCommand()
	case "index", "unindex", "purge":
		c = l.indexCommand()
	case "claim", "renew", "seek", "forget":
		c = l.consumerCommand()
	case "want", "unwant", "reread":
		c = l.imageCommand()
	case "touch-all":
		m := &pb.TouchMatching{Collection: l.collection, Keys: bytes.Split([]byte(l.text("keys")), []byte("+")), Filter: l.document("where")}
		each := *l
		each.verb = "touch"
		op := each.operation()
		m.Expiry, m.Touch = op.Expiry, op.GetTouch()
		c = &pb.Command{Kind: &pb.Command_TouchMatching{TouchMatching: m}}
	case "batch":
		var ops []*pb.Operation
		for _, inner := range l.inner {
			ops = append(ops, inner.operation())
		}
		c = writeOf(ops...)
	default:
		c = writeOf(l.operation())
	}
	if l.has("id") {
		c.RequestId = &pb.RequestId{Id: []byte("request-" + l.text("id")), IssuedAt: int64(l.time("issued", at))}
		if l.has("id-epoch") {
			c.RequestId.ClockEpoch = new(uint64(l.number("id-epoch", 0)))
		}
	}
	if l.has("undated") {
		c.RequestId = &pb.RequestId{Id: []byte("request-" + l.text("undated")), Undated: true}
	}
	c.DoorReply = l.doorReply(v)
	return c, kinds.Validate(c)
}

func (s *script) run(l *line) {
	switch l.verb {
	case "restart":
		s.restart()
	case "install":
		next := s.successor()
		s.Machine, next.Machine, s.fs = next.Machine, s.Machine, next.fs
		check(s.t, next.Close())
	default:
		s.read(func(v *state.View) {
			at := l.time("at", max(v.Clock(), origin))
			if !s.query(l, v, at) && !s.runPolicyWord(l, v, at) && !s.runIndexWord(l, query.At(v, at)) && !s.runFeedWord(l, v, at) {
				s.propose(l, v, at)
			}
		})
	}
	if len(s.out) == 0 {
		s.printf("ok")
	}
}

func (s *script) propose(l *line, v *state.View, at ttl.Time) {
	entry, lines := s.entry(at), []*line{l}
	entry.Term, entry.ClockEpoch = uint64(l.number("term", testTerm)), uint64(l.number("epoch", int64(entry.ClockEpoch)))
	entry.Wall, entry.ReplyRoom = int64(l.time("wall", 0)), s.replyRoom(l)
	if l.verb == "entry" {
		lines = l.inner
	}
	for _, each := range lines {
		c, err := each.command(v, at)
		if s.failed(err) {
			return
		}
		entry.Commands = append(entry.Commands, c)
	}
	results, err := s.try(entry)
	check(s.t, err)
	for i, each := range lines {
		if i >= len(results) {
			s.printf("not applied")
		} else if !s.failed(errcode.Decode(results[i].Failure)) {
			s.report(each, v, results[i])
		}
	}
}

func (s *script) report(l *line, before *state.View, result *pb.Result) {
	if result.EarlierReply != nil {
		s.printf("replied before: %s", abbreviate(string(result.EarlierReply)))
		return
	}
	switch l.verb {
	case "tick":
		s.printf("clock %s", offset(result.Clock))
	case "reset":
		s.printf("clock %s, lowered by %v", offset(result.Clock), time.Duration(result.LoweredBy)*time.Millisecond)
	case "drop":
		s.printf("dropped at revision %d", result.Revision)
	case "set", "pause", "resume", "hold-where", "release-matter":
		s.printf("ok")
	case "claim", "renew", "seek":
		s.printf("position %d", result.Revision)
	case "touch-all":
		s.printf("%d touched", result.Touched.Touched)
	case "purge":
		s.printf("%d deleted, %d held", result.Deleted.Deleted, result.Deleted.Held)
	case "rule", "clear":
		s.printf("version %d", result.Policy.GetVersion())
	case "rescue":
		s.printf("%d rescued, %d skipped, %d orphans", result.Rescued.Rescued, result.Rescued.Skipped, result.Rescued.Orphans)
	case "sweep":
		s.read(func(after *state.View) {
			name := l.collection + "/" + l.key
			if r := s.stored(after, l); r != nil {
				s.printf("kept %s: at revision %d, expires %s", name, r.Revision, offset(r.Deadline))
			} else if s.stored(before, l) != nil {
				s.printf("removed %s", name)
			} else {
				s.printf("%s is gone already", name)
			}
		})
	}
	for _, r := range result.Records {
		if l.verb == "add" {
			s.printf("key %s", r.Key)
		}
		s.printf("%s", describe(r))
	}
	if l.flag("cost") {
		s.read(func(after *state.View) { s.printf("%d pairs changed", s.changedPairs(before, after)) })
	}
}

func (s *script) stored(v *state.View, l *line) *pb.StoredRecord {
	r := &pb.StoredRecord{}
	found, err := storage.Load(v.Snapshot, keys.Record(v.Catalog.ByName[l.collection].GetId(), []byte(l.key)), r)
	if check(s.t, err); !found {
		return nil
	}
	return r
}

// query reports whether l is one.
func (s *script) query(l *line, v *state.View, at ttl.Time) bool {
	reader := query.At(v, at)
	switch l.verb {
	case "get":
		if r, err := reader.Get(l.collection, []byte(l.key)); !s.failed(err) {
			s.printf("%s; created at %s by revision %d, written at %s", describe(r), offset(r.CreatedAt), r.CreatedRevision, offset(r.UpdatedAt))
			for _, fields := range r.FieldDeadlines {
				s.printf("%s goes at %s", fields.Paths, offset(fields.Deadline))
			}
			for _, field := range r.OwnFieldDeadlines {
				s.printf("%s has its own deadline, %s", field.Name, offset(field.Deadline))
			}
		}
	case "scan":
		s.scan(reader, l.scan())
	case "count":
		if n, err := reader.Count(context.Background(), l.selection()); !s.failed(err) {
			s.printf("%d", n)
		}
	case "show":
		if c, err := reader.Collection(context.Background(), l.collection); !s.failed(err) {
			s.printf("id %d, %d live, %d due (since %s), %d bytes", c.Settings.Id, c.Records, c.Backlog, offset(int64(c.BacklogSince)), c.Bytes)
		}
	case "usage":
		stats, err := v.LoadStats(l.collection)
		check(s.t, err)
		s.printf("%d of %d bytes, measuring: %v", stats.Usage.GetBytes(), v.Settings(l.collection).GetMaxBytes(), stats.Usage.GetMeasuring())
	case "due":
		head, err := s.Head(ttl.Query{Collection: v.Catalog.ByName[l.collection].GetId(), Horizon: ttl.Never, Now: at, Records: 9, Bytes: 99})
		check(s.t, err)
		for _, c := range head.Candidates {
			s.printf("%s@%d", c.Key, c.Revision)
		}
		s.printf("next at %s", offset(int64(head.Next.Slot)))
	case "feed":
		s.feed(l, v)
	case "trim":
		keep := query.FeedRetention{Age: time.Duration(l.millis("age")) * time.Millisecond, Bytes: uint64(l.number("bytes", 1<<30)), UnreadBytes: uint64(l.number("hold", 1<<30))}
		trims, err := query.Trims(v, keep, at)
		check(s.t, err)
		for _, trim := range trims {
			s.apply(at, trimOf(trim), trimOf(trim)) // A trim may be proposed twice.
			s.printf("trimmed %s through revision %d", trim.Collection, trim.Through)
		}
	case "audit":
		s.auditLog(v, l)
	case "answers":
		n := 0
		check(s.t, storage.Walk(v.Snapshot, keys.SpaceSpan(keys.IDReplySpace), func(_, _ []byte) error { n++; return nil }))
		s.printf("%d stored, lapsed: %v", n, reply.HasExpiredReplies(v, at))
	case "replies":
		s.printf("%s", s.describeReplies())
	default:
		return false
	}
	if reader.AheadOfClock() {
		s.printf("(ahead of the replicated clock)")
	}
	return true
}

func (l *line) selection() query.Selection {
	s := query.Selection{Collection: l.collection, Prefix: []byte(l.text("prefix")), From: []byte(l.text("from")), To: []byte(l.text("to"))}
	s.Scope = map[string]query.Scope{"expired": query.IncludingExpired, "held": query.Held, "invalid": query.Invalid}[l.text("scope")]
	if l.has("within") {
		s.ExpiringWithin = l.millis("within")
	}
	if doc := l.document("where"); doc != nil {
		var err error
		s.Filter, err = validate.ParseFilter(doc)
		check(l.t, err)
	}
	return s
}

// scan prints the keys of each page.
func (s *script) scan(reader *query.Reader, scan query.Scan) {
	for more := true; more; more = scan.After != nil {
		page, err := reader.Scan(context.Background(), scan)
		check(s.t, err)
		var keys [][]byte
		for _, r := range page.Records {
			keys = append(keys, r.Key)
		}
		s.printf("%s", keys)
		scan.After = page.Cursor
	}
}

func (s *script) feed(l *line, v *state.View) {
	start, err := v.FeedStart(l.collection)
	if s.failed(err) {
		return
	}
	events, err := readFeed(v, l.collection, uint64(l.number("after", int64(start))))
	if !s.failed(err) && len(events) == 0 {
		s.printf("no events")
	}
	for _, e := range events {
		s.printf("%s", describeEvent(e))
	}
}

func (s *script) printf(format string, args ...any) {
	s.out = append(s.out, fmt.Sprintf(format, args...))
}

var codeNames = map[errcode.Code]string{
	errcode.NotFound: "not found", errcode.ConditionFailed: "condition failed", errcode.Invalid: "invalid", errcode.Duplicate: "duplicate",
	errcode.Trimmed: "trimmed", errcode.Unavailable: "unavailable", errcode.RequestIDExpired: "id expired", errcode.Conflict: "conflict",
	errcode.OutcomeUnknown: "unknown", errcode.Overloaded: "overloaded", errcode.CollectionFull: "full",
}

func (s *script) failed(err error) bool {
	if err == nil {
		return false
	}
	e := errcode.As(err)
	name := codeNames[e.Code]
	switch {
	case name == "":
		s.t.Fatalf("%v", err)
	case e.Operation != nil && *e.Operation > 0:
		name += fmt.Sprintf(" at operation %d", *e.Operation)
	}
	s.printf("%s: %v", name, err)
	return true
}

func offset(millis int64) string {
	if ttl.Time(millis) == ttl.Never {
		return "never"
	}
	return ttl.Time(millis).Std().Sub(origin.Std()).String()
}

func describe(r *pb.Record) string {
	if r.Revision == 0 {
		return "absent"
	}
	text := fmt.Sprintf("revision %d, expires %s", r.Revision, offset(r.Deadline)) + reason(r)
	if r.Document {
		return text + ", " + abbreviate(string(document.ToJSON(r.Body)))
	} else if len(r.Body) > 0 {
		return text + ", " + abbreviate(string(r.Body))
	}
	return text
}
