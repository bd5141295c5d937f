package keyspace

import (
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/rpc/redis/value"
	"github.com/lapse/lapse/ttl"
)

// A key that is copied, renamed or moved becomes a new record. That record must not outlive the old one, so it gets the
// old one's deadlines as its own. What cannot be carried over is refused.

// CopyFrom replaces the key's value and its deadlines with those of a key that exists. If that has no deadline, and is in
// another database, the key gets its own database's default TTL.
func (e *Entry) CopyFrom(source *Entry, n Notification) {
	put := source.Value().Encode()
	switch {
	case source.read.GetHeld():
		source.refuse("it is under a legal hold, so a copy could not be given its deadline")
	case source.read.GetParentName() != nil:
		source.refuse("it has a parent, which a copy would outlive")
	case e.read.GetParentName() != nil || e.hasChildren():
		e.refuse("it has a parent or children, which would pass to the key that replaces it; delete it first")
	case !unsetsNoLater(e.fieldDeadlinesByRules(put), source.fieldDeadlinesByRules(put)):
		source.refuse("a rule will unset one of its fields, which a copy would keep for longer")
	}
	e.keyspace.Reserve(len(put.Body))
	copied := value.Decode(put.Body, put.Document, put.FieldDeadlines)
	deadline := source.deadline
	if source.pending != nil { // The source's rules have yet to be applied to its change.
		deadline, _ = source.afterRules(put)
	}
	if deadline == ttl.Never && source.key.Database != e.key.Database {
		e.Replace(copied, n)
	} else {
		e.setExpiry(expiryAt(deadline), deadline)
		e.set(copied, n)
	}
	e.reserveElements()
}

// MoveFrom is CopyFrom, and also deletes the source. arrived and left are the notifications of the two keys.
func (e *Entry) MoveFrom(source *Entry, arrived, left Notification) {
	if source.hasChildren() {
		source.refuse("it has children, which would be removed with its old name")
	}
	e.CopyFrom(source, arrived)
	source.Delete(left)
}

// fieldDeadlinesByRules returns when the rules of the key's database would unset fields, if it were given a value now.
func (e *Entry) fieldDeadlinesByRules(put *pb.Put) []*pb.FieldDeadline {
	k := e.keyspace
	return k.reader.FieldDeadlinesByRules(e.key.Database.Collection(), &pb.StoredRecord{
		Body: put.Body, Document: put.Document, OwnDeadline: int64(ttl.Never), CreatedAt: int64(e.createdAt), UpdatedAt: int64(k.Now()),
	})
}

// unsetsNoLater reports whether copied has, for each field in original, a deadline that is no later.
func unsetsNoLater(copied, original []*pb.FieldDeadline) bool {
	for _, due := range original {
		for _, path := range due.Paths {
			if !policy.IsUnsetNoLaterThan(copied, path, ttl.Time(due.Deadline)) {
				return false
			}
		}
	}
	return true
}

func (e *Entry) refuse(why string) {
	e.keyspace.Fail(errcode.New(errcode.Invalid, "%s: %s", e.key, why))
}
