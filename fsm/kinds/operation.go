package kinds

import (
	"cmp"
	"errors"
	"reflect"

	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
)

// Operation is a row of the table operations, and has the properties of one kind of operation. Every
// field but needsRecord is set.
type Operation struct {
	Target Target
	Effect Effect
	// PayloadBytes returns the size of the body, the patch or the path that the operation brings along.
	PayloadBytes func(*pb.Operation) int

	// role is what a token needs on the operation's collection.
	role pb.Role
	// validate checks the part of the operation that is special to its kind.
	validate func(*pb.Operation) error
	// audit returns the entries of the audit log for an operation that has succeeded.
	audit func(*pb.Operation) []*pb.AuditEntry
	// needsRecord is set if the operation makes no sense without a live record, so that its condition may not require
	// that there is none.
	needsRecord bool
}

// Target says what an operation works on.
type Target int

const (
	// RecordByKey is the record under the operation's key.
	RecordByKey Target = iota + 1
	// NewRecord is a record whose key is generated, with the operation's key as its prefix.
	NewRecord
	// Consumer is a consumer of the collection's feed. The operation has no key.
	Consumer
)

// Effect says what an operation does to its record.
type Effect int

const (
	// NoChange leaves every record as it is.
	NoChange Effect = iota + 1
	// ReplacesBody stores a body that the operation brings along. Only such an operation may name a parent.
	ReplacesBody
	// EditsBody stores a body that is computed from the old one.
	EditsBody
	// KeepsBody stores the record again with the same body.
	KeepsBody
	// Removes removes the record.
	Removes
)

// CopiesBody reports whether the old body is written again, so that a small operation can write a large record.
func (e Effect) CopiesBody() bool { return e == EditsBody || e == KeepsBody }

// operations has a row for each field of the oneof pb.Operation.Kind.
var operations = map[reflect.Type]*Operation{
	reflect.TypeFor[*pb.Operation_Put](): {
		Target: RecordByKey, Effect: ReplacesBody, role: pb.Role_ROLE_WRITE,
		PayloadBytes: func(op *pb.Operation) int { return putBytes(op.GetPut()) },
		validate:     func(op *pb.Operation) error { return validate.Body(op.GetPut()) },
		audit:        auditImportedHolds,
	},
	reflect.TypeFor[*pb.Operation_Add](): {
		Target: NewRecord, Effect: ReplacesBody, role: pb.Role_ROLE_WRITE,
		PayloadBytes: func(op *pb.Operation) int { return putBytes(op.GetAdd()) },
		validate:     func(op *pb.Operation) error { return validate.Body(op.GetAdd()) },
		audit:        noEntries,
	},
	reflect.TypeFor[*pb.Operation_Patch](): {
		Target: RecordByKey, Effect: EditsBody, role: pb.Role_ROLE_WRITE, needsRecord: true,
		PayloadBytes: func(op *pb.Operation) int { return len(op.GetPatch().GetMerge()) },
		validate: func(op *pb.Operation) error {
			return validate.Body(&pb.Put{Body: op.GetPatch().GetMerge(), Document: true})
		},
		audit: noEntries,
	},
	reflect.TypeFor[*pb.Operation_Increment](): {
		Target: RecordByKey, Effect: EditsBody, role: pb.Role_ROLE_WRITE,
		PayloadBytes: func(op *pb.Operation) int { return len(op.GetIncrement().GetField()) },
		validate:     func(op *pb.Operation) error { return validate.Increment(op.GetIncrement()) },
		audit:        noEntries,
	},
	reflect.TypeFor[*pb.Operation_Touch](): {
		Target: RecordByKey, Effect: KeepsBody, role: pb.Role_ROLE_WRITE, needsRecord: true, PayloadBytes: noPayload,
		validate: func(op *pb.Operation) error { return validate.Touch(op.GetTouch(), op.Expiry) },
		audit:    noEntries,
	},
	reflect.TypeFor[*pb.Operation_Hold](): {
		Target: RecordByKey, Effect: KeepsBody, role: pb.Role_ROLE_ADMIN, needsRecord: true,
		PayloadBytes: func(op *pb.Operation) int { return len(op.GetHold().GetName()) + len(op.GetHold().GetReason()) },
		validate:     func(op *pb.Operation) error { return validate.Hold(op.GetHold()) },
		audit:        auditHold,
	},
	reflect.TypeFor[*pb.Operation_Delete](): {
		Target: RecordByKey, Effect: Removes, role: pb.Role_ROLE_WRITE, needsRecord: true, PayloadBytes: noPayload, validate: alwaysValid[*pb.Operation],
		audit: noEntries,
	},
	reflect.TypeFor[*pb.Operation_Check](): {
		Target: RecordByKey, Effect: NoChange, role: pb.Role_ROLE_READ, PayloadBytes: noPayload, validate: alwaysValid[*pb.Operation],
		audit: noEntries,
	},
	reflect.TypeFor[*pb.Operation_Acknowledge](): {
		Target: Consumer, Effect: NoChange, role: pb.Role_ROLE_WRITE, PayloadBytes: noPayload,
		validate: func(op *pb.Operation) error { return validate.Acknowledge(op.Collection, op.GetAcknowledge()) },
		audit:    noEntries,
	},
}

// noOperation is the row of an operation that has no kind.
var noOperation = &Operation{
	Target: RecordByKey, Effect: NoChange, role: pb.Role_ROLE_WRITE, PayloadBytes: noPayload, audit: noEntries,
	validate: func(*pb.Operation) error { return errors.New("the operation names nothing to do") },
}

// OfOperation returns the row for an operation's kind. The row must not be changed.
func OfOperation(op *pb.Operation) *Operation {
	return cmp.Or(operations[reflect.TypeOf(op.GetKind())], noOperation)
}

func noPayload(*pb.Operation) int { return 0 }

func putBytes(put *pb.Put) int {
	return len(put.GetBody()) + policy.OwnFieldBytes(put.GetFieldDeadlines())
}
