package query

import (
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// ApplyRules returns the deadline that a record would have under a collection's rules if it were written now, and its
// body without the fields that would be due at once. It does not count ancestors or holds.
func (r *Reader) ApplyRules(collection string, next *pb.StoredRecord) (deadline ttl.Time, body []byte) {
	evaluation := r.catalog.Policies[r.Settings(collection).GetId()].Evaluate(next)
	return evaluation.Deadline, policy.BodyWithout(next.Body, evaluation.DueFields(r.now))
}

// FieldDeadlinesByRules returns when a collection's rules would unset the fields of a record.
func (r *Reader) FieldDeadlinesByRules(collection string, record *pb.StoredRecord) []*pb.FieldDeadline {
	return r.catalog.Policies[r.Settings(collection).GetId()].Evaluate(record).Fields
}
