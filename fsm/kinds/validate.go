package kinds

import (
	"cmp"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Validate refuses a client's command that is malformed or over a limit, whatever the state. Every client's command
// must pass it before it enters the log, because apply relies on documents being well formed.
func Validate(command *pb.Command) error {
	if err := validate.RetryID(command); err != nil {
		return err
	}
	for _, chained := range command.Chain {
		if command.GetWrite() == nil || chained.Write == nil {
			return errcode.New(errcode.Invalid, "a chain holds only writes")
		}
		if err := Validate(chained.Command()); err != nil {
			return err
		}
	}
	return OfCommand(command).validate(command)
}

// ValidateRow refuses a row that no import can have. The row has an Origin.
func ValidateRow(row *pb.Operation) error {
	if err := validate.Origin(row); err != nil {
		return err
	}
	return validateOperation(row)
}

func alwaysValid[M any](M) error { return nil }

func validateWrite(command *pb.Command) error {
	ops := command.GetWrite().GetOperations()
	if command.DoorReply != nil && len(ops) == 0 {
		return nil // The command only stores the door's reply.
	}
	return validateBatch(ops)
}

func validateImport(command *pb.Command) error {
	rows := command.GetImport()
	if _, known := pb.Import_Conflict_name[int32(rows.OnConflict)]; !known {
		return errcode.New(errcode.Invalid, "%d is nothing that this release does on a conflict", rows.OnConflict)
	}
	for i, op := range rows.Rows {
		if op.GetPut() == nil || op.Origin == nil {
			return errcode.At(i, errcode.New(errcode.Invalid, "a row of an import is a put with an origin"))
		}
	}
	return validateBatch(rows.Rows)
}

func validateBatch(ops []*pb.Operation) error {
	if err := validate.BatchSize(len(ops)); err != nil {
		return err
	}
	size := 0
	for i, op := range ops {
		if err := validateOperation(op); err != nil {
			return errcode.At(i, err)
		}
		size += len(op.Key) + len(op.Parent.GetKey()) + OfOperation(op).PayloadBytes(op) + len(op.Condition.GetFilter()) + len(op.Notifications)
		if size > limit.BatchBytes {
			return errcode.At(i, validate.OverLimit("the keys, bodies and filters of this batch come to", limit.BatchBytes))
		}
	}
	return nil
}

func validateOperation(op *pb.Operation) error {
	if err := validate.Notifications(op); err != nil {
		return err
	}
	kind := OfOperation(op)
	if kind.Target == Consumer {
		return kind.validate(op)
	}
	if err := validateNames(op, kind); err != nil {
		return err
	}
	if err := cmp.Or(kind.validate(op), validate.Condition(op.Condition, kind.needsRecord), validate.Expiry(op.Expiry)); err != nil {
		return errcode.New(errcode.Invalid, "%s: %v", errcode.Name(op.Collection, op.Key), err)
	}
	return nil
}

// validateNames checks the names of an operation's record and of its parent.
func validateNames(op *pb.Operation, kind *Operation) error {
	if op.Parent != nil {
		if kind.Effect != ReplacesBody {
			return errcode.New(errcode.Invalid, "only a put or an add names a parent")
		}
		if err := validate.Key(op.Parent.Collection, op.Parent.Key); err != nil {
			return errcode.New(errcode.Invalid, "the parent: %v", err)
		}
	}
	if kind.Target == NewRecord {
		return validate.Prefix(op.Collection, op.Key)
	}
	return validate.Key(op.Collection, op.Key)
}
