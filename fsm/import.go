package fsm

import (
	"bytes"
	"errors"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// errExpiredRow keeps an import from writing a record that is already due. Each
// run of that import would otherwise announce its expiry again.
var errExpiredRow = errcode.New(errcode.ConditionFailed, "its deadline has passed")

// importRows applies each row by itself, until the entry has done enough work.
// Under CONFLICT_FAIL it also ends with the first row that it skips.
func (t *txn) importRows(rows *pb.Import) (*pb.Imported, error) {
	imported, enough := &pb.Imported{Problems: map[uint32]string{}}, t.work+entryWork
	for i, op := range rows.Rows {
		if t.work > enough {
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
			if t.problemRoom -= textCharge; t.problemRoom < 0 {
				return t.endImportBefore(imported, before, errLargeRepliesFull)
			}
		}
		if outcome != pb.Imported_OUTCOME_WRITTEN {
			t.rollback(before)
		} else if err := t.settleUsage(); err != nil {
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
	s, err := t.locate(op)
	var written *pb.Record
	switch put := op.GetPut(); {
	case err != nil:
	case s.live == nil || onConflict == pb.Import_CONFLICT_REPLACE && !heldAsImported(s.live, op):
		if written, err = s.put(put); err == nil {
			err = t.checkMaxBytes()
		}
	case hasBody(s.live, put):
		return pb.Imported_OUTCOME_PRESENT, "", nil
	default:
		return pb.Imported_OUTCOME_SKIPPED, "", nil
	}
	switch {
	case err == nil && written.Invalid:
		answer, err := s.answer(written)
		return pb.Imported_OUTCOME_WRITTEN, answer.Problem, err
	case err == nil:
		return pb.Imported_OUTCOME_WRITTEN, "", nil
	case errors.Is(err, errExpiredRow) && s.live != nil:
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

// inherit gives an imported record the times, the hold and the want of a parent that it brings along.
func (s *step) inherit(next *pb.Record, origin *pb.Origin) {
	if origin.CreatedAt != nil {
		next.CreatedAt = min(*origin.CreatedAt, s.meta.Clock)
	}
	if origin.UpdatedAt != nil {
		next.UpdatedAt = min(*origin.UpdatedAt, s.meta.Clock)
	}
	if next.Held, next.HoldInherited = origin.Held, origin.Held && origin.HoldInherited; origin.Detach {
		next.Parent = nil
	}
}

// TryImport says what a valid import would do, and changes nothing.
func (r *Reader) TryImport(rows *pb.Import) (*pb.Imported, error) {
	return r.trialTxn().importRows(rows)
}

func validateImport(rows *pb.Import) error {
	if _, known := pb.Import_Conflict_name[int32(rows.OnConflict)]; !known {
		return invalid("%d is nothing that this release does on a conflict", rows.OnConflict)
	}
	for i, op := range rows.Rows {
		if op.GetPut() == nil || op.Origin == nil {
			return errcode.At(i, invalid("a row of an import is a put with an origin"))
		}
	}
	return validateWrite(rows.Rows)
}

// ValidateRow refuses a row that no import can have.
func ValidateRow(op *pb.Operation) error {
	for _, at := range []*int64{op.Origin.CreatedAt, op.Origin.UpdatedAt} {
		if at == nil {
			continue
		}
		if _, err := ttl.FromDate(*at); err != nil {
			return invalid("%s: its creation and its last write each need %v", errcode.Name(op.Collection, op.Key), err)
		}
	}
	return validateOperation(op)
}
