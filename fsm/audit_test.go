package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

func describeAuditEntry(e *pb.AuditEntry) string {
	words := []string{e.Action, e.Collection, e.Name, e.Reason, e.Detail}
	if c := e.Counts; c != nil {
		words = append(words, fmt.Sprint([]uint64{c.Records, c.Held, c.RedactedEvents, c.RedactedReplies}))
	}
	if e.Unfinished {
		words = append(words, "unfinished")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " | ")
}

// auditLog prints the first page of the audit log.
func (s *script) auditLog(v *state.View, l *line) {
	page, err := query.At(v, v.Clock()).Audit(auditlog.Query{Collection: l.collection, After: uint64(l.number("after", 0))})
	if s.failed(err) {
		return
	}
	for _, e := range page.Entries {
		s.printf("%d, revision %d, %s: %s", e.Sequence, e.Revision, offset(e.Time), describeAuditEntry(e))
	}
}

func (r *replica) auditEntries(q auditlog.Query) (entries []*pb.AuditEntry, log *pb.AuditState) {
	r.read(func(v *state.View) {
		for more := true; more; more = q.After != 0 {
			page, err := auditlog.Read(v.Snapshot, q)
			check(r.t, err)
			entries, log, q.After = append(entries, page.Entries...), page.State, page.Next
		}
	})
	return entries, log
}

func (r *replica) wantAudited(lines ...string) {
	r.t.Helper()
	var got []string
	entries, _ := r.auditEntries(auditlog.Query{})
	for _, e := range entries {
		got = append(got, describeAuditEntry(e))
	}
	if !slices.Equal(got, lines) {
		r.t.Fatalf("the audit log has %q, want %q", got, lines)
	}
}

func TestEraseHasFewAuditEntriesAndCannotAvoidThem(t *testing.T) {
	t.Parallel()
	s := newGoldenScript(t)
	s.runLines(`| raise_format{to:2}
10x put u/${i}
| redact{collection:"u" feed:"u" events:[1, 2] reason:"r"}
5 times | erase{collection:"u" reason:"r" held:1 records:[{name{collection:"u" key:"0${i}"}}]}
| erase{collection:"u" reason:"r" continues:true last:true}
| erase{collection:"u" reason:"r" continues:true last:true}
| erase{collection:"u" reason:"nothing" last:true}
| redact{collection:"u" feed:"u" events:[7] reason:"left"}
at=59s tick`)
	want := []string{"erase | u | r | by key | [1 1 2 0] | unfinished", "erase | u | r | by key | [4 4 0 0]", "erase | u | nothing | by key | [0 0 0 0]"}
	s.wantAudited(want...)
	s.restart()
	s.read(func(v *state.View) {
		reader := query.At(v, origin+60_000)
		_, err := reader.Audit(auditlog.Query{})
		check(t, err)
		same(t, "whether a read asks for a tick", reader.AheadOfClock(), true)
	})
	s.runLines("at=60s tick\nat=5m tick")
	s.wantAudited(append(want, "erase | u | left | [0 0 1 0] | unfinished")...)
}

func TestImportRecordsOnlyTheHoldsThatItWrites(t *testing.T) {
	t.Parallel()
	s := newGoldenScript(t)
	s.runLines(`| raise_format{to:2}
put c/k0`)
	// The first import writes two records and adds the hold to k0. The second finds all three under that hold.
	for range 2 {
		s.runLines(`import; 3x put c/k${i} with origin{held:true holds{name:"m" reason:"why" set_by{root:true}}}; put c/plain`)
		s.wantAudited("hold | c | m | why | by import | [3 0 0 0]")
	}
	entries, _ := s.auditEntries(auditlog.Query{})
	same(t, "whether the actor is the importer, and not the one that the row names", entries[0].Actor == nil, true)
}

func TestCommandThatIsUndoneForLackOfRoomIsNotAudited(t *testing.T) {
	t.Parallel()
	s := newGoldenScript(t)
	s.runLines(`| raise_format{to:2}
put c/k
room=0,0,0,0,0 hold c/k name=kept & ! hold c/k name=undone id=1 & ! | request_id{id:"0123456789" issued_at:1893456000000} erase{collection:"c" last:true}`)
	s.wantAudited("hold | c | kept | by key | [1 0 0 0]")
}

func TestRestoreIsRecordedBeyondTheOldClustersEntries(t *testing.T) {
	t.Parallel()
	r := newestReplica(t)
	r.apply(origin, setOf(&pb.SetCollection{Name: "c"}))
	now := origin.Std().Add(time.Hour)
	check(t, r.Reseed(apply.Reseed{Now: now}))
	check(t, r.Reseed(apply.Reseed{Now: now.Add(time.Hour), Recovery: true}))
	entries, _ := r.auditEntries(auditlog.Query{After: 1000})
	same(t, "the entries after one that the old cluster made later", len(entries), 2)
	same(t, "their actions", entries[0].Action+" "+entries[1].Action, "restore recover")
	same(t, "the time", entries[0].Time, now.UnixMilli())
}

func TestFloodOfTheAuditLogPushesOutOnlyItself(t *testing.T) {
	t.Parallel()
	r := newestReplica(t)
	hold := func(token string) *pb.Command {
		return &pb.Command{Token: token, Kind: &pb.Command_HoldMatching{HoldMatching: &pb.HoldMatching{
			Collection: "c", Filter: []byte{5, 0, 0, 0, 0}, Name: strings.Repeat("n", limit.HoldName), Reason: strings.Repeat("r", limit.HoldReason),
		}}}
	}
	for _, id := range []string{"honest", "flooder"} {
		r.apply(origin, &pb.Command{Kind: &pb.Command_CreateToken{CreateToken: &pb.Token{Id: id, Role: pb.Role_ROLE_ADMIN}}})
	}
	settings := setOf(&pb.SetCollection{Name: "c"})
	settings.Token = "flooder"
	r.apply(origin, settings, hold("honest"))
	const rounds, each = 15, 1000
	for range rounds {
		same(t, "the commands applied", len(r.apply(origin, slices.Repeat([]*pb.Command{hold("flooder")}, each)...)), each)
	}
	entries, log := r.auditEntries(auditlog.Query{})
	size := 0
	for i, e := range entries {
		want := uint64(i + 1)
		if size += max(proto.Size(e), limit.AuditBytes/limit.AuditEntries); i >= 4 {
			want += log.Discarded
		}
		same(t, "a sequence number", e.Sequence, want)
	}
	if log.Discarded == 0 || size > limit.AuditBytes || size < limit.AuditBytes*9/10 || log.Bytes != uint64(size) {
		t.Fatalf("the entries come to %d bytes, and the log says %v", size, log)
	}
	same(t, "the last entry discarded", log.DiscardedThrough, 4+log.Discarded)
	same(t, "the last entry", log.LastSequence, 4+rounds*each)

	newest, _ := r.auditEntries(auditlog.Query{NewestFirst: true, Collection: "c"})
	same(t, "the collection's entries", len(newest), len(entries)-2)
	same(t, "whether they are newest first", slices.IsSortedFunc(newest, func(a, b *pb.AuditEntry) int { return cmp.Compare(b.Sequence, a.Sequence) }), true)
}
