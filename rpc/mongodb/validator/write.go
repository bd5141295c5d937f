package validator

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/fsm/kinds"
	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/validate"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/records"
)

// A validator also applies to writes through the other doors. The state machine knows no validators, so a write is
// checked before it is proposed. The result of a patch or an increment depends on the record, which another write could
// change after the check. The server cannot guard against that by adding a condition on the revision, since a retry has
// to be the same command as the first attempt. So it accepts a patch or an increment only if the client gives a
// condition that fixes the record's revision.

// validatorFor returns the validator that could refuse an operation, or nil if there is none.
func validatorFor(op *pb.Operation, settings *pb.Collection, now func() int64) (*Validator, error) {
	schema, effect := settings.GetSchema(), kinds.OfOperation(op).Effect
	if schema.GetDoor() != pb.Schema_DOOR_MONGODB || effect != kinds.ReplacesBody && effect != kinds.EditsBody {
		return nil, nil
	}
	// Most collections have no validator, and this check saves decoding their definition.
	if options, _ := document.Field(schema.Definition, "options").DocumentOK(); document.Field(options, "validator").Type == 0 {
		return nil, nil
	}
	v, err := compile(settings, now)
	if v == nil || v.Warns {
		return nil, err
	}
	return v, err
}

// writtenWhole returns the document of a put or an add, and nil for any other operation.
func writtenWhole(op *pb.Operation) bson.Raw {
	if put := op.GetPut(); put != nil {
		return records.ToDocument(op.Key, put.Body, put.Document)
	}
	if add := op.GetAdd(); add != nil {
		// The key is not known yet. This placeholder has the same prefix and length as the generated key, and maps to
		// the same type of _id.
		return records.ToDocument(slices.Concat(op.Key, []byte(strings.Repeat("a", validate.GeneratedKeyBytes))), add.Body, add.Document)
	}
	return nil
}

// mayFail reports whether an operation might fail a validator, and so needs CheckWrite. It uses this member's own copy
// of the settings, which may be stale.
func mayFail(n *node.Node, op *pb.Operation) bool {
	v, err := validatorFor(op, n.LocalSettings(op.Collection), func() int64 { return int64(n.Now()) })
	if v == nil || err != nil {
		return err != nil
	}
	next := writtenWhole(op)
	return next == nil || !v.accepts(next)
}

// CheckWrite returns an error if the document that a valid operation would leave, as a driver would see it, fails the
// collection's validator.
func CheckWrite(r *query.Reader, op *pb.Operation) error {
	v, err := validatorFor(op, r.Settings(op.Collection), func() int64 { return int64(r.Now()) })
	if v == nil || err != nil {
		return err
	}
	name, next := errcode.Name(op.Collection, op.Key), writtenWhole(op)
	switch fixed := op.Condition.GetAbsent() || op.Condition != nil && op.Condition.Revision != nil; {
	case next != nil && v.accepts(next):
		return nil
	case next == nil && !fixed:
		return errcode.New(errcode.Invalid, "%s: the collection has a MongoDB validator, which can judge a patch or an increment only of a known record; "+
			"give --if-revision (IfRevision), put the whole document, or use a MongoDB driver", name)
	case fixed && op.GetAdd() == nil:
		before, after, err := apply.TryOperation(r.ForDryRun(), op)
		if err != nil {
			return err
		}
		var old bson.Raw
		if before != nil {
			old = records.ToDocument(op.Key, before.Body, before.Document)
		}
		if v.Check(old, records.ToDocument(op.Key, after.Body, after.Document)) == nil {
			return nil
		}
	}
	return errcode.New(errcode.Invalid, `%s: it would fail the collection's MongoDB validator; correct it, or first set validationLevel to "off" with collMod`, name)
}

// CheckCommand refuses a write that would break the MongoDB validator of a collection.
//
// It first looks at this member's own copy of the settings, so that a write to a collection without a validator waits
// for no read. It refuses a write only after a linearizable read. A retry of a command that has been answered is not
// checked again, and gets its first answer.
func CheckCommand(ctx context.Context, n *node.Node, command *pb.Command) error {
	ops := command.GetWrite().GetOperations()
	if !slices.ContainsFunc(ops, func(op *pb.Operation) bool { return mayFail(n, op) }) {
		return nil
	}
	if err := kinds.Validate(command); err != nil {
		return err
	}
	if err := n.Permit(ctx, kinds.Needs(command)...); err != nil {
		return err
	}
	_, err := n.Read(ctx, node.Linearizable, access.Need{}, func(r *query.Reader) error {
		if found, _, err := node.HasReply(ctx, r, command); found || err != nil {
			return err
		}
		for i, op := range ops {
			if err := CheckWrite(r, op); err != nil {
				return errcode.At(i, err)
			}
		}
		return nil
	})
	return err
}

// CheckImport checks the rows of an import against their collection's validator, as a driver would see them. It returns
// a message for each row that fails, by the row's position.
func CheckImport(r *query.Reader, collection string, rows *pb.Import) (problems map[int]string, _ error) {
	v, err := compile(r.Settings(collection), func() int64 { return int64(r.Now()) })
	if v == nil || err != nil || v.Warns {
		return nil, err
	}
	problems = map[int]string{}
	for i, row := range rows.Rows {
		next := records.ToDocument(row.Key, row.GetPut().GetBody(), row.GetPut().GetDocument())
		if v.accepts(next) {
			continue
		}
		stored, err := records.LookUp(r, collection, row.Key)
		if err != nil {
			return nil, err
		}
		if stored == nil || v.Check(records.Document(stored), next) != nil {
			problems[i] = errcode.Name(collection, row.Key) + `: it fails the collection's MongoDB validator; to import it all the same, first set validationLevel to "off" with collMod`
		}
	}
	return problems, nil
}
