package keyspace

import (
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/redis/value"
)

// A key that is copied, renamed or moved becomes a new record. That record must not outlive the old one, so it gets the
// old one's deadlines as its own. What cannot be carried over is refused.

// CopyFrom replaces the key's value and its deadlines with those of a key that exists.
func (e *Entry) CopyFrom(source *Entry, n Notification) {
	if source.read.GetHeld() {
		source.refuse("it is under a legal hold, so a copy could not be given its deadline")
	}
	if source.read.GetParentName() != nil {
		source.refuse("it has a parent, which a copy would outlive")
	}
	if source.keepsFieldLongerIn(e.key.Database) {
		source.refuse("a rule will unset one of its fields, which a copy would keep for longer")
	}
	put := source.Value().Encode()
	e.keyspace.Reserve(len(put.Body))
	e.setExpiry(expiryAt(source.deadline), source.deadline)
	e.set(value.Decode(put.Body, put.Document, put.FieldDeadlines), n)
	e.reserveElements()
}

// MoveFrom is CopyFrom, and also deletes the source. arrived and left are the notifications of the two keys.
func (e *Entry) MoveFrom(source *Entry, arrived, left Notification) {
	if k := e.keyspace; source.read != nil {
		hasChildren, err := k.reader.HasChildren(source.key.Database.Collection(), source.read.CreatedRevision)
		if k.Fail(err); hasChildren {
			source.refuse("it has children, which would be removed with its old name")
		}
	}
	e.CopyFrom(source, arrived)
	source.Delete(left)
}

// keepsFieldLongerIn reports whether a copy of the key in a database would keep a field beyond the deadline that a rule
// has given it. The rule does not apply in another database, and a lifetime starts again for a new record.
func (e *Entry) keepsFieldLongerIn(db Database) bool {
	rules := state.PolicyOf(e.keyspace.settings(e.key.Database)).GetRules()
	return slices.ContainsFunc(e.read.GetFieldDeadlines(), func(due *pb.FieldDeadline) bool {
		return slices.ContainsFunc(rules, func(r *pb.Rule) bool { return r.Name == due.Rule && (db != e.key.Database || r.Basis == pb.Rule_BASIS_CREATION) })
	})
}

func (e *Entry) refuse(why string) {
	e.keyspace.Fail(errcode.New(errcode.Invalid, "%s: %s", e.key, why))
}
