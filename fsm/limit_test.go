package fsm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestValidate(t *testing.T) {
	changed := func(change func(*pb.Operation)) *pb.Command {
		op := putOp("k", nil, ttl.Never)
		change(op)
		return writeOf(op)
	}
	add := func(prefix int) *pb.Command {
		return changed(func(op *pb.Operation) { op.Key, op.Kind = make([]byte, prefix), &pb.Operation_Add{Add: &pb.Put{}} })
	}
	small, big := putOp("k", nil, ttl.Never), putOp("k", make([]byte, limit.Body), ttl.Never)
	for i, c := range []struct {
		command *pb.Command
		want    string // Empty if it is valid.
	}{
		{writeOf(putOp(strings.Repeat("k", limit.Key), nil, ttl.Never-1), big), ""},
		{writeOf(slices.Repeat([]*pb.Operation{small}, limit.BatchOperations)...), ""},
		{add(limit.Key - validate.GeneratedKeyBytes), ""},
		{dropOf(strings.Repeat("c", limit.CollectionName)), ""},

		{writeOf(putOp("", nil, 0)), "the key is empty"},
		{writeOf(putOp(strings.Repeat("k", limit.Key+1), nil, 0)), "the limit is 4096"},
		{add(limit.Key - validate.GeneratedKeyBytes + 1), "the prefix has"},
		{writeOf(putOp("k", make([]byte, limit.Body+1), 0)), "4 MiB"},
		{writeOf(big, big), "8 MiB"},
		{writeOf(), "1 to 1000"},
		{writeOf(slices.Repeat([]*pb.Operation{small}, limit.BatchOperations+1)...), "1 to 1000"},
		{writeOf(putOp("k", nil, ttl.Never+1)), "year 9999"},
		{writeOf(putOp("k", nil, -62_135_596_800_000)), "zero time"},
		{dropOf(""), "name is empty"},
		{dropOf("a/b"), "cannot name"},
		{dropOf("a\n"), "cannot name"},
		{dropOf(strings.Repeat("c", limit.CollectionName+1)), "the limit is 255"},
		{setOf(&pb.SetCollection{Name: "c", Feed: new(pb.Feed(7))}), "feed"},
		{&pb.Command{RequestId: &pb.RequestId{Id: []byte("short")}}, "a request id has"},
		{resetOf(0), "nothing to do"},
		{sweepOf(1), "nothing to do"},
		{changed(func(op *pb.Operation) { op.Kind = nil }), "nothing to do"},
		{changed(func(op *pb.Operation) { op.GetPut().Document = true }), "BSON"},
		{changed(func(op *pb.Operation) { op.Kind = &pb.Operation_Patch{Patch: &pb.Patch{}} }), "BSON"},
		{changed(func(op *pb.Operation) { op.Kind = &pb.Operation_Increment{Increment: &pb.Increment{}} }), "not a path"},
		{changed(func(op *pb.Operation) { op.Condition = &pb.Condition{Absent: true, Exists: true} }), "cannot be absent"},
		{changed(func(op *pb.Operation) { op.Condition = &pb.Condition{Filter: []byte("x")} }), "the filter"},
		{changed(func(op *pb.Operation) { op.Condition = &pb.Condition{Filter: make([]byte, limit.Filter+1)} }), "the filter has"},
	} {
		err := kinds.Validate(c.command)
		if errcode.Is(err, errcode.Invalid) != (c.want != "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}

// wantRefusal also requires that the command took no revision.
func (r *replica) wantRefusal(command *pb.Command, text string) {
	r.t.Helper()
	r.read(func(before *state.View) {
		results, err := r.try(r.entry(origin, command))
		check(r.t, err)
		wantError(r.t, errcode.Decode(results[0].Failure), text)
		r.read(func(after *state.View) { same(r.t, "the revision", after.Revision(), before.Revision()) })
	})
}

func TestSmallCommandsOnLargeRecordsAreBounded(t *testing.T) {
	r := newReplica(t)
	body, err := bson.Marshal(bson.M{"a": strings.Repeat("a", limit.Body-13)})
	check(t, err)
	put := putOp("k", body, ttl.Never)
	put.GetPut().Document = true
	r.apply(origin, writeOf(put))

	times := func(n int, op *pb.Operation) *pb.Command {
		op.Collection, op.Key = "c", []byte("k")
		return writeOf(slices.Repeat([]*pb.Operation{op}, n)...)
	}
	look := &pb.Operation{Kind: &pb.Operation_Check{Check: &pb.Check{}}}
	r.wantRefusal(times(1, &pb.Operation{Kind: &pb.Operation_Patch{Patch: &pb.Patch{Merge: counter(1)}}}), "4 MiB")
	r.wantRefusal(times(3, &pb.Operation{Kind: &pb.Operation_Touch{Touch: &pb.Touch{}}}), "rewrites or returns")
	r.wantRefusal(times(17, look), "names come to more than 64 MiB")
	costly, err := bson.Marshal(bson.M{"a": bson.M{"$regex": "a{99}"}})
	check(t, err)
	r.wantRefusal(times(1, &pb.Operation{Kind: look.Kind, Condition: &pb.Condition{Filter: costly}}), "too much work")

	results := r.apply(origin, times(9, look), writeOf(putOp("later", nil, ttl.Never)))
	same(t, "the commands applied of an entry that ran out of work", len(results), 1)
	same(t, "the records", r.verify().Records, 1)
}

func TestCompilingTheConditionsOfAWriteCountsAsWork(t *testing.T) {
	pattern, err := bson.Marshal(bson.M{"a": bson.M{"$not": bson.M{"$regex": strings.Repeat("a{1000}", 4)}}})
	check(t, err)
	r, put := newReplica(t), putOp("k", counter(1), ttl.Never)
	put.GetPut().Document = true
	r.apply(origin, writeOf(put))
	put.Condition = &pb.Condition{Filter: pattern}
	r.apply(origin, writeOf(put))
	r.wantRefusal(writeOf(slices.Repeat([]*pb.Operation{put}, limit.BatchOperations)...), "too much work")
}

func TestApplyingTheRulesToABatchIsBounded(t *testing.T) {
	r := newReplica(t)
	when, err := bson.Marshal(bson.M{"text": bson.M{"$regex": "^b{900}"}})
	check(t, err)
	body, err := bson.Marshal(bson.M{"text": strings.Repeat("a", 8000)})
	check(t, err)
	op := putOp("k", body, ttl.Never)
	op.GetPut().Document = true
	r.apply(0, ruleOf(op.Collection, &pb.Rule{Name: "costly", Basis: pb.Rule_BASIS_CREATION, After: 1000, When: when}))
	r.wantRefusal(writeOf(slices.Repeat([]*pb.Operation{op}, 100)...), "too much work")
}

func TestATTLCannotReachPastTheYear9999(t *testing.T) {
	op := putOp("k", nil, 0)
	op.Expiry.Kind = &pb.Expiry_Ttl{Ttl: int64(ttl.Never - origin)}
	newReplica(t).wantRefusal(writeOf(op), "year 9999")
}

func TestCollectionsAreLimited(t *testing.T) {
	r := newReplica(t)
	var sets []*pb.Command
	for i := range limit.Collections {
		sets = append(sets, setOf(&pb.SetCollection{Name: fmt.Sprint(i)}))
	}
	r.apply(origin, sets...)
	put := writeOf(putOp("k", nil, ttl.Never))
	r.wantRefusal(put, "drop one first")
	r.apply(origin, dropOf("0"), put)
}

func pageSizes(r *replica, now ttl.Time, scan query.Scan) (sizes []int) {
	r.read(func(v *state.View) {
		for more := true; more; more = scan.After != nil {
			page, err := query.At(v, now).Scan(context.Background(), scan)
			check(r.t, err)
			sizes, scan.After = append(sizes, len(page.Records)), page.Cursor
		}
	})
	return sizes
}

func TestPagesAndSweepsAreBounded(t *testing.T) {
	r := newReplica(t)
	r.fill("big", 3, query.PageBytes*2/5, origin+9)
	r.fill("small", query.PageExamined+1, 0, origin+1)
	r.fill("small~", 1, 0, ttl.Never)
	scan := func(prefix string) query.Scan {
		return query.Scan{Selection: query.Selection{Collection: "c", Prefix: []byte(prefix)}}
	}
	same(t, "pages of large records", pageSizes(r, origin, scan("big")), []int{2, 1})
	same(t, "pages of small records", pageSizes(r, origin, scan("small001"))[:2], []int{limit.PageRecords, limit.PageRecords})
	same(t, "pages over a backlog", pageSizes(r, origin+1, scan("small")), []int{0, 1})

	r.read(func(v *state.View) {
		page, err := query.ReadFeed(v, query.FeedQuery{Collection: "c"}, 0)
		check(t, err)
		same(t, "a page of the feed stops short", page.Position < v.Revision()/2, true)
		events, err := readFeed(v, "c", 0)
		check(t, err)
		same(t, "the events", uint64(len(events)), v.Revision())
		for i, e := range events {
			same(t, "the revision", e.Revision, uint64(i+1))
		}
	})

	head, err := r.Head(ttl.Query{Collection: 1, From: ttl.Position{Slot: origin + 2}, Horizon: ttl.Never, Now: origin + 9, Records: 9, Bytes: query.PageBytes / 2})
	check(t, err)
	same(t, "where a sweep of large records stops", head.Next, ttl.Position{Slot: origin + 9, Key: "big0000002"})
	r.apply(origin + 1)
	r.wantRefusal(resetOf(origin), "until the backlog has been swept")
}
