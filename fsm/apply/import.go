package apply

import (
	"bytes"
	"errors"
	"slices"

	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// errExpiredRow keeps an import from writing a record that is already due. Otherwise each run of the import would
// add another expiry event for it.
var errExpiredRow = errcode.New(errcode.ConditionFailed, "its deadline has passed")

// importRows applies each row by itself, so that a row that fails does not undo the others. It stops once it has
// done MaxEntryWork. Under CONFLICT_FAIL it also stops after the first row that finds a live record.
func (t *Txn) importRows(rows *pb.Import) (*pb.Imported, error) {
	imported, workLimit := &pb.Imported{Problems: map[uint32]string{}}, t.Work+MaxEntryWork
	for i, op := range rows.Rows {
		if t.Work > workLimit {
			break
		}
		before := t.savepoint()
		outcome, problem, err := t.importRow(op, rows.OnConflict)
		if errcode.Is(err, errcode.CollectionFull) {
			return t.endImportAtRow(imported, before, err)
		}
		if err != nil {
			return nil, err
		}
		if problem != "" {
			if t.problemsLeft--; t.problemsLeft < 0 {
				return t.endImportAtRow(imported, before, reply.ErrLargeRepliesFull)
			}
		}
		// If the row's key has a live record, a problem is the warning that the row's holds were added to that record.
		// That change is kept.
		if addedHolds := foundLiveRecord(outcome) && problem != ""; outcome != pb.Imported_OUTCOME_WRITTEN && !addedHolds {
			t.rollback(before)
		} else if err := t.updateUsage(); err != nil {
			return nil, err
		}
		if imported.Outcomes = append(imported.Outcomes, outcome); problem != "" {
			imported.Problems[uint32(i)] = problem
		}
		if IsConflict(rows, outcome) {
			break
		}
	}
	return imported, nil
}

// endImportAtRow undoes a row that there is no room for. The import ends with the rows before it, and the client
// sends the rest again. If it is the first row, the whole import is refused.
func (t *Txn) endImportAtRow(imported *pb.Imported, row savepoint, refusal error) (*pb.Imported, error) {
	if len(imported.Outcomes) == 0 {
		return nil, refusal // The caller undoes the row.
	}
	t.rollback(row)
	return imported, nil
}

// IsConflict reports whether a row with this outcome ends an import, because the import is to fail on a conflict.
func IsConflict(rows *pb.Import, outcome pb.Imported_Outcome) bool {
	return rows.OnConflict == pb.Import_CONFLICT_FAIL && foundLiveRecord(outcome)
}

// foundLiveRecord reports whether a row with this outcome was not written because its key has a live record.
func foundLiveRecord(outcome pb.Imported_Outcome) bool {
	return outcome == pb.Imported_OUTCOME_PRESENT || outcome == pb.Imported_OUTCOME_SKIPPED
}

func (t *Txn) importRow(op *pb.Operation, onConflict pb.Import_Conflict) (_ pb.Imported_Outcome, problem string, _ error) {
	o, err := t.newRecordOp(op)
	var written *pb.StoredRecord
	switch put := op.GetPut(); {
	case err != nil:
	case o.live == nil || onConflict == pb.Import_CONFLICT_REPLACE && !o.protectedAsImported():
		if written, err = o.put(put); err == nil {
			err = t.evict()
		}
		if err == nil {
			err = t.checkMaxBytes()
		}
		err = t.takeRefusal(err)
	default:
		outcome := pb.Imported_OUTCOME_SKIPPED
		if hasBody(o.live, put) {
			outcome = pb.Imported_OUTCOME_PRESENT
		}
		if onConflict == pb.Import_CONFLICT_FAIL || !t.hasFormat(2) {
			return outcome, "", nil
		}
		if problem, err = o.addImportedHolds(); err == nil {
			return outcome, problem, nil
		}
	}
	switch {
	case err == nil && written.Invalid:
		described, err := o.clientRecord(written)
		return pb.Imported_OUTCOME_WRITTEN, described.Problem, err
	case err == nil:
		return pb.Imported_OUTCOME_WRITTEN, "", nil
	case errors.Is(err, errExpiredRow) && o.live != nil:
		return pb.Imported_OUTCOME_EXPIRED, errcode.Name(op.Collection, op.Key) + ": the row has expired, so the live record was not replaced", nil
	case errors.Is(err, errExpiredRow):
		return pb.Imported_OUTCOME_EXPIRED, "", nil
	case errcode.Is(err, errcode.NotFound):
		return pb.Imported_OUTCOME_ORPHAN, errcode.Encode(err).Message, nil
	case errcode.Is(err, errcode.Duplicate):
		return pb.Imported_OUTCOME_DUPLICATE, errcode.Encode(err).Message, nil
	case errcode.Is(err, errcode.Internal), errcode.Is(err, errcode.CollectionFull):
		return 0, "", err
	}
	return pb.Imported_OUTCOME_REFUSED, errcode.Encode(err).Message, nil
}

func hasBody(r *pb.StoredRecord, put *pb.Put) bool {
	return r.Document == put.Document && bytes.Equal(r.Body, put.Body)
}

// protectedAsImported reports whether the live record already has the row's body, as it does after an earlier
// run of the import, and has the protection that the row or the collection gives it. Such a record cannot be
// overwritten, and does not need to be.
func (o *recordOp) protectedAsImported() bool {
	protected := o.live.Held
	if !o.op.Origin.Held {
		protected = len(o.live.FilterHolds) > 0 || o.before.RetainedUntil > o.now()
	}
	return protected && hasBody(o.live, o.op.GetPut())
}

// applyOrigin gives an imported record the times and the holds that its row has. If the row is marked as having no
// parent, it also clears the parent of the record that is being replaced.
func (o *recordOp) applyOrigin(next *pb.StoredRecord, origin *pb.Origin) error {
	if origin.CreatedAt != nil {
		next.CreatedAt = min(*origin.CreatedAt, o.meta.Clock)
	}
	if origin.UpdatedAt != nil {
		next.UpdatedAt = min(*origin.UpdatedAt, o.meta.Clock)
	}
	if next.Held, next.HoldInherited = origin.Held, origin.Held && origin.HoldInherited; origin.Detach {
		next.Parent = nil
	}
	holds := o.withImportedHolds(nil, origin.Holds)
	if len(holds) == 0 {
		return nil
	}
	next.KeyHolds, next.Held, next.HoldInherited = holds, true, false
	return o.checkMatterLimit(o.collection, holdNames(holds)...)
}

// withImportedHolds appends a row's holds to the holds on a key. A hold by filter becomes a hold on the key, and a
// key has one hold of each name.
func (o *recordOp) withImportedHolds(holds, imported []*pb.LegalHold) []*pb.LegalHold {
	for _, h := range imported {
		if !slices.Contains(holdNames(holds), h.Name) {
			holds = append(holds, &pb.LegalHold{
				Name: h.Name, Reason: h.Reason, SetAt: h.SetAt, SetBy: h.SetBy, Imported: true, PolicyVersion: o.Catalog.Policies[o.collection.Id].Version(),
			})
		}
	}
	return holds
}

func holdNames(holds []*pb.LegalHold) (names []string) {
	for _, h := range holds {
		names = append(names, h.Name)
	}
	return names
}

// addImportedHolds is called for a row that is skipped because its key has a live record. It adds the row's own holds
// to that record, unless the record has holds of the same names. If it adds any, it returns a warning for the client.
func (o *recordOp) addImportedHolds() (warning string, _ error) {
	origin := o.op.Origin
	if !origin.Held || origin.HoldInherited {
		return "", nil
	}
	imported := origin.Holds
	if len(imported) == 0 {
		// A row that is held and lists no holds has one hold without a name.
		imported = []*pb.LegalHold{{}}
	}
	if err := o.storePendingHold(); err != nil {
		return "", err
	}
	kept := slices.DeleteFunc(slices.Clone(state.KeyHolds(o.live)), o.Catalog.Policies[o.collection.Id].Released)
	holds := o.withImportedHolds(kept, imported)
	added := holds[len(kept):]
	if len(added) == 0 {
		return "", nil
	}
	if err := o.checkMatterLimit(o.collection, holdNames(added)...); err != nil {
		return "", err
	}
	next := state.CopyRecord(o.live)
	next.KeyHolds, next.Held, next.HoldInherited = holds, true, false
	o.setDeadline(o.collection.Id, next, o.before.Evaluation)
	o.storeWithEvent(o.collection, o.key, o.live, next, &pb.Event{Cause: pb.Cause_CAUSE_TOUCHED})
	warning = errcode.Name(o.op.Collection, o.key) + ": the record that exists takes " + describeHolds(added) + " from the row"
	if o.live.Held {
		return warning, nil
	}
	return warning, o.queueHoldChange(o.collection, next)
}
