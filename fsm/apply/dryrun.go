package apply

import (
	"cmp"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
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
	before, o.conditionWork = o.live, new(filter.Work)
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

// ChainState is a state together with the effects that a chain of writes would have on it, as found by dry runs. It shows
// their records and index entries. It does not show their events, their stored replies or their changes to statistics.
type ChainState struct {
	view    *state.View
	overlay *storage.Overlay
	now     ttl.Time
	// baseRevision is the last revision of the state itself. Any later one is from a dry run.
	baseRevision uint64
	// Work is the work that the dry runs have counted, which is at least the size of the records that they have written.
	Work int
}

// NewChainState returns the ChainState of an empty chain, whose dry runs are at now. It is valid as long as v is.
func NewChainState(v *state.View, now ttl.Time) *ChainState {
	overlay := storage.OverlayOf(v.Snapshot)
	view := &state.View{Store: v.Store, Snapshot: overlay, Meta: proto.CloneOf(v.Meta), Catalog: v.Catalog}
	return &ChainState{view: view, overlay: overlay, now: now, baseRevision: v.Revision()}
}

// View returns the state after the writes so far. It must not be released.
func (c *ChainState) View() *state.View { return c.view }

// Changed reports whether the writes so far change anything.
func (c *ChainState) Changed() bool { return c.view.Revision() > c.baseRevision }

// Unreadable reports whether a read of View has failed because it works only on stored data, and not on the
// results of dry runs.
func (c *ChainState) Unreadable() bool { return c.overlay.Refused() }

// Add makes a dry run of a valid write, and adds its effects to the state. It returns false if the write is refused,
// or changes the catalog. The ChainState must then not be used again.
//
// The revisions of a dry run are not those that the log will give. So Add replaces each of the write's conditions on
// such a revision by a condition on the record's body. That also fails if the record, or a field of it, has expired by
// the time that the chain applies.
func (c *ChainState) Add(command *pb.Command) bool {
	t := newDryRun(c.view.WithClock(c.now))
	operations := command.GetWrite().GetOperations()
	replacements := map[*pb.Operation]*pb.Condition{}
	for _, op := range operations {
		if op.Condition.GetRevision() <= c.baseRevision {
			continue
		}
		read, err := state.LoadRecord(c.overlay, t.Catalog.ByName[op.Collection].GetId(), op.Key)
		if err != nil || !op.Condition.Assumed {
			return false
		}
		replacements[op] = &pb.Condition{Exists: true, BodyHash: bodyHash(read), Assumed: true}
	}
	if result, err := t.execute(command); err != nil || result.Failure != nil || t.Catalog != t.storedCatalog {
		return false
	}
	for op, condition := range replacements {
		op.Condition = condition
	}
	for key, p := range t.pending {
		var value []byte
		if p.record != nil {
			var err error
			if value, err = proto.Marshal(p.record); err != nil {
				return false
			}
		}
		c.overlay.Set([]byte(key), value)
		for _, change := range t.appendIndexChanges(t.appendEntryChanges(nil, p), p) {
			c.overlay.Set(change.Key, change.Value)
			c.Work += len(change.Key)
		}
	}
	c.view.Meta.Revision, c.Work = t.meta.Revision, c.Work+t.Work
	return true
}
