package apply

import (
	"cmp"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// newDryRun returns a Txn for the entry that would follow a view. It must never be committed.
func newDryRun(v *state.View) *Txn { return newTxn(v, v.Snapshot, v.Index()+1) }

// TryOperation runs a valid operation on a record against a view, and changes nothing. It returns the live record
// that the operation would find, or nil, and the record that it would leave. Both are as they are stored.
func TryOperation(v *state.View, op *pb.Operation) (before, after *pb.StoredRecord, _ error) {
	t := newDryRun(v)
	o, err := t.newRecordOp(op)
	if err != nil {
		return nil, nil, err
	}
	before, o.filterWork = o.live, new(filter.Work)
	after, err = o.apply()
	return before, after, err
}

// TryWrite runs a valid write, with its guards, against a view, and changes nothing. It returns the write's refusal, or
// for each put the record that the whole write would leave under its key, with its body and its fields' deadlines.
func TryWrite(v *state.View, command *pb.Command) ([]*pb.Record, error) {
	t := newDryRun(v)
	result, err := t.execute(command)
	if err != nil || result.Failure != nil {
		return nil, cmp.Or(err, errcode.Decode(result.GetFailure()))
	}
	for i, op := range command.GetWrite().Operations {
		if op.GetPut() != nil {
			stored, err := t.record(t.Catalog.ByName[op.Collection].Id, op.Key)
			if err != nil {
				return nil, err
			}
			result.Records[i].Body, result.Records[i].FieldDeadlines = stored.GetBody(), stored.GetFieldDeadlines()
			result.Records[i].OwnFieldDeadlines = stored.GetOwnFieldDeadlines()
		}
	}
	return result.Records, nil
}

// TryImport runs a valid import against a view, and returns its outcome. It changes nothing.
func TryImport(v *state.View, rows *pb.Import) (*pb.Imported, error) {
	return newDryRun(v).importRows(rows)
}

// A leader whose wall clock has jumped forward may not yet know whether the new time is right. It then doubts the step,
// and has two readings of the time: without the step, and with it. Reads and writes use the first. DependsOnDoubt finds
// out whether the second would give a write another result.

// DependsOnDoubt reports whether a valid command, as the next entry, would have another
// outcome or leave other deadlines if the time were step milliseconds later than now.
func DependsOnDoubt(v *state.View, command *pb.Command, now ttl.Time, step int64) (bool, error) {
	early, err := tryAt(v, command, now)
	if err != nil {
		return false, err
	}
	late, err := tryAt(v, command, min(now+ttl.Time(step), ttl.Never-1))
	return !proto.Equal(early.result, late.result) || !maps.Equal(early.deadlines, late.deadlines), err
}

// dryRunOutcome is what a command would do, without the timestamps that only say when it ran.
type dryRunOutcome struct {
	result *pb.Result
	// deadlines has the new deadline of each record that the command would change, by Pebble key. It is 0 for a
	// record that the command would remove.
	deadlines map[string]int64
}

func tryAt(v *state.View, command *pb.Command, now ttl.Time) (dryRunOutcome, error) {
	t := newDryRun(v.WithClock(now))
	result, err := t.execute(command)
	for _, r := range result.GetRecords() {
		r.CreatedAt, r.UpdatedAt = 0, 0
	}
	if policy := result.GetPolicy(); policy != nil {
		result.Policy = &pb.Policy{Version: policy.Version}
	}
	outcome := dryRunOutcome{result, map[string]int64{}}
	for key, p := range t.pending {
		outcome.deadlines[key] = p.record.GetDeadline()
	}
	return outcome, err
}
