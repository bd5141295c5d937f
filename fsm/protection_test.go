package fsm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func holdOf(key, matter string) *pb.Command {
	return writeOf(&pb.Operation{Collection: "c", Key: []byte(key), Kind: &pb.Operation_Hold{Hold: &pb.Hold{Name: matter}}})
}

// protections has each way to protect c/k. The last two are not stored in the record until a rebuild reaches it.
var protections = map[string]*pb.Command{
	"a hold on the key":   holdOf("k", "x"),
	"a hold by filter":    holdMatchingOf(&pb.HoldMatching{Collection: "c", Filter: counter(1)}),
	"a minimum retention": setOf(&pb.SetCollection{Name: "c", MinRetention: new(int64(1000))}),
}

// protectedReplica has the protected record c/k, after c/a. If rebuilt is not set, no rebuild has reached it.
func protectedReplica(t *testing.T, protect *pb.Command, rebuilt bool) *replica {
	r := newestReplica(t)
	r.apply(origin, writeOf(putOp("a", nil, ttl.Never), putOp("k", []byte("body"), origin+10)))
	if !rebuilt {
		r.inlineRecords = 1
	}
	r.apply(origin, protect)
	return r
}

func TestEraseAndImportLeaveAProtectedRecord(t *testing.T) {
	t.Parallel()
	erase := &pb.Erase{Collection: "c", Records: []*pb.Erase_Record{{Name: &pb.Name{Collection: "c", Key: []byte("k")}}}}
	row := putOp("k", []byte("other"), ttl.Never)
	row.Origin = &pb.Origin{}
	for how, protect := range protections {
		results := protectedReplica(t, protect, false).apply(origin+20, &pb.Command{Kind: &pb.Command_Erase{Erase: erase}},
			&pb.Command{Kind: &pb.Command_Import{Import: &pb.Import{Rows: []*pb.Operation{row}, OnConflict: pb.Import_CONFLICT_REPLACE}}})
		same(t, "erased and left under "+how, []uint64{results[0].Deleted.Deleted, results[0].Deleted.Held}, []uint64{0, 1})
		same(t, "the row under "+how, results[1].Imported.Outcomes, []pb.Imported_Outcome{pb.Imported_OUTCOME_REFUSED})
	}
}

func TestAnUnprotectedRecordIsNoLargerInFormat2(t *testing.T) {
	t.Parallel()
	var sizes []int
	for _, r := range []*replica{newReplica(t), newestReplica(t)} {
		r.apply(origin, writeOf(putOp("k", []byte("body"), origin+10)))
		r.read(func(v *state.View) {
			stored, err := state.LoadRecord(v.Snapshot, 1, []byte("k"))
			check(t, err)
			sizes = append(sizes, proto.Size(stored))
		})
	}
	same(t, "the size in format 2", sizes[1], sizes[0])
}

func TestHoldsAreBounded(t *testing.T) {
	t.Parallel()
	r := newestReplica(t)
	commands := []*pb.Command{writeOf(putOp("k", nil, ttl.Never)), setOf(&pb.SetCollection{Name: "d"})}
	for i := range max(limit.Matters, limit.FilterHolds) {
		commands = append(commands, holdOf("k", fmt.Sprint(i)), holdMatchingOf(&pb.HoldMatching{Collection: "d", Filter: counter(int32(i))}))
	}
	r.apply(origin, commands...)
	results, err := r.try(r.entry(origin, holdOf("k", "more"), holdMatchingOf(&pb.HoldMatching{Collection: "c", Name: "more", Filter: counter(0)}),
		holdMatchingOf(&pb.HoldMatching{Collection: "d", Filter: counter(-1)}), holdOf("k", "")))
	check(t, err)
	wantError(t, errcode.Decode(results[0].Failure), "can have 64 different names")
	wantError(t, errcode.Decode(results[1].Failure), "can have 64 different names")
	wantError(t, errcode.Decode(results[2].Failure), "can have 64 holds by filter")
	check(t, errcode.Decode(results[3].Failure))
	r.hash()
}

func TestVerifyFindsBrokenProtection(t *testing.T) {
	t.Parallel()
	for want, damage := range map[string]func(*pb.StoredRecord){
		"has holds of its own, and is not marked so":    func(r *pb.StoredRecord) { r.HoldInherited = true },
		"not those whose filters cover it":              func(r *pb.StoredRecord) { r.FilterHolds = nil },
		"whose matter has been released":                func(r *pb.StoredRecord) { r.FilterHolds = []uint64{9} },
		"before the end of its minimum retention":       func(r *pb.StoredRecord) { r.RetainedUntil = r.Deadline + 1 },
		"the statistics have the minimum retention end": func(r *pb.StoredRecord) { r.RetainedUntil = r.Deadline },
		"the count of holds by name is wrong":           func(r *pb.StoredRecord) { r.KeyHolds = []*pb.LegalHold{{Name: "x"}} },
	} {
		r := protectedReplica(t, protections["a hold by filter"], true)
		stored, err := state.LoadRecord(r.store.DB, 1, []byte("k"))
		check(t, err)
		damage(stored)
		check(t, r.store.DB.Set(keys.Record(1, []byte("k")), encode(t, stored), pebble.NoSync))
		r.apply(origin)
		if problems := strings.Join(r.verify().Problems, "\n"); !strings.Contains(problems, want) {
			t.Errorf("got %q, want %q", problems, want)
		}
	}
}

func TestAnImportPutsARowsHoldsOnTheRecordThatItMeets(t *testing.T) {
	t.Parallel()
	for body, outcome := range map[string]pb.Imported_Outcome{"body": pb.Imported_OUTCOME_PRESENT, "other": pb.Imported_OUTCOME_SKIPPED} {
		r := newestReplica(t)
		r.apply(origin, writeOf(putOp("k", []byte("body"), origin+10)))
		row := putOp("k", []byte(body), ttl.Never)
		row.Origin = &pb.Origin{Held: true, Holds: []*pb.LegalHold{{Name: "x", Reason: "order"}}}
		for run, warnings := range []int{1, 0} {
			results, err := r.try(r.entry(origin, &pb.Command{Kind: &pb.Command_Import{Import: &pb.Import{Rows: []*pb.Operation{row}}}}))
			check(t, err)
			imported := results[0].Imported
			same(t, fmt.Sprint("the outcome and warnings of run ", run), []any{imported.Outcomes[0], len(imported.Problems)}, []any{outcome, warnings})
		}
		r.read(func(v *state.View) {
			stored, err := state.LoadRecord(v.Snapshot, 1, []byte("k"))
			check(t, err)
			same(t, "the record", []any{string(stored.Body), stored.Held, namesOfHolds(stored.KeyHolds)}, []any{"body", true, []string{"x"}})
		})
		r.hash()
	}
}

func namesOfHolds(holds []*pb.LegalHold) (names []string) {
	for _, h := range holds {
		names = append(names, h.Name)
	}
	return names
}
