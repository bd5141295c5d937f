package fsm

import (
	"bytes"
	"errors"

	"github.com/lapse/lapse/fsm/reply"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// errExpiredRow keeps an import from writing a record that is already due. Each
// run of that import would otherwise announce its expiry again.
var errExpiredRow = errcode.New(errcode.ConditionFailed, "its deadline has passed")

// importRows applies each row by itself, until the entry has done enough work.
// Under CONFLICT_FAIL it also ends with the first row that it skips.
func (t *txn) importRows(rows *pb.Import) (*pb.Imported, error) {
	imported, workLimit := &pb.Imported{Problems: map[uint32]string{}}, t.Work+maxEntryWork
	for i, op := range rows.Rows {
		if t.Work > workLimit {
			break
		}
		before := t.savepoint()
		outcome, problem, err := t.importRow(op, rows.OnConflict)
		if errcode.Is(err, errcode.CollectionFull) {
			return t.endImportBefore(imported, before, err)
		}
		if err != nil {
			return nil, err
		}
		if problem != "" {
			if t.problemsLeft--; t.problemsLeft < 0 {
				return t.endImportBefore(imported, before, reply.ErrLargeRepliesFull)
			}
		}
		if outcome != pb.Imported_OUTCOME_WRITTEN {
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

// endImportBefore undoes a row that there is no room for. The import ends with the rows
// before it, and the client sends the rest again. Only an import that starts with such a row is refused.
func (t *txn) endImportBefore(imported *pb.Imported, row savepoint, refusal error) (*pb.Imported, error) {
	if len(imported.Outcomes) == 0 {
		return nil, refusal // The caller undoes the row.
	}
	t.rollback(row)
	return imported, nil
}

// IsConflict reports whether an outcome has ended an import.
func IsConflict(rows *pb.Import, outcome pb.Imported_Outcome) bool {
	return rows.OnConflict == pb.Import_CONFLICT_FAIL && (outcome == pb.Imported_OUTCOME_PRESENT || outcome == pb.Imported_OUTCOME_SKIPPED)
}

func (t *txn) importRow(op *pb.Operation, onConflict pb.Import_Conflict) (_ pb.Imported_Outcome, problem string, _ error) {
	o, err := t.newRecordOp(op)
	var written *pb.Record
	switch put := op.GetPut(); {
	case err != nil:
	case o.live == nil || onConflict == pb.Import_CONFLICT_REPLACE && !heldAsImported(o.live, op):
		if written, err = o.put(put); err == nil {
			err = t.checkMaxBytes()
		}
	case hasBody(o.live, put):
		return pb.Imported_OUTCOME_PRESENT, "", nil
	default:
		return pb.Imported_OUTCOME_SKIPPED, "", nil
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

func hasBody(r *pb.Record, put *pb.Put) bool {
	return r.Document == put.Document && bytes.Equal(r.Body, put.Body)
}

// heldAsImported reports whether a record is what an earlier run made of a held
// row. It cannot be written over, and need not be.
func heldAsImported(r *pb.Record, row *pb.Operation) bool {
	return r.Held && row.Origin.Held && hasBody(r, row.GetPut())
}

// applyOrigin gives an imported record the times, the hold and the want of a parent that it brings along.
func (o *recordOp) applyOrigin(next *pb.Record, origin *pb.Origin) {
	if origin.CreatedAt != nil {
		next.CreatedAt = min(*origin.CreatedAt, o.meta.Clock)
	}
	if origin.UpdatedAt != nil {
		next.UpdatedAt = min(*origin.UpdatedAt, o.meta.Clock)
	}
	if next.Held, next.HoldInherited = origin.Held, origin.Held && origin.HoldInherited; origin.Detach {
		next.Parent = nil
	}
}
