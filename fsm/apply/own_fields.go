package apply

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// A put can give deadlines to fields of its record. These are the record's own field deadlines, as opposed to those
// that a rule gives. This file decides which of them a write keeps, and refuses the writes, rules and schemas that
// conflict with them. Once such a field is due, unset.go removes it like any other.

// ownFieldDeadlines returns the own field deadlines of next, which has the body that the operation stores. A put
// replaces those of the live record, unless it amends that record. Any other write keeps them for the fields that remain.
func (o *recordOp) ownFieldDeadlines(next *pb.StoredRecord) []*pb.OwnFieldDeadline {
	put := cmp.Or(o.op.GetPut(), o.op.GetAdd())
	if put != nil && !put.Amends {
		return policy.OwnFieldsIn(next, put.FieldDeadlines)
	}
	return policy.OwnFieldsIn(next, slices.Concat(o.live.GetOwnFieldDeadlines(), put.GetFieldDeadlines()))
}

// checkOwnFields refuses a record whose body is being written, if its own field deadlines are not allowed.
func (o *recordOp) checkOwnFields(next *pb.StoredRecord, evaluation policy.Evaluation) error {
	if len(next.OwnFieldDeadlines) == 0 {
		return nil
	}
	if err := policy.CheckOwnFields(next, evaluation, state.PolicyOf(o.collection).GetRules(), o.collection.Schema.GetKey()); err != nil {
		return o.refuse(errcode.Invalid, "%v", err)
	}
	for _, fields := range evaluation.Fields {
		if err := o.checkNotDueOnlyByClusterClock(ttl.Time(fields.Deadline)); err != nil && !next.Held {
			return err
		}
	}
	return nil
}

// countOwnFieldRecords returns how many stored records of a collection, which may be nil, have own field deadlines.
func (t *Txn) countOwnFieldRecords(c *pb.Collection) (uint64, error) {
	if c == nil || !t.hasFormat(2) {
		return 0, nil
	}
	stats, err := t.currentStats(c)
	return stats.GetWithOwnFieldDeadlines(), err
}

// checkRuleWithOwnFields refuses a new rule that may conflict with the own field deadlines of a collection's records.
func (t *Txn) checkRuleWithOwnFields(c *pb.Collection, set *pb.Rule) error {
	records, err := t.countOwnFieldRecords(c)
	if err != nil {
		return err
	}
	if err := policy.CheckRuleWithOwnFields(state.PolicyOf(c).GetRules(), set, records); err != nil {
		return invalid("%s: %v", c.Name, err)
	}
	return nil
}

// checkTableWithOwnFields refuses to make a collection a DynamoDB table while a field that would be in its key may have
// a deadline of its own.
func (t *Txn) checkTableWithOwnFields(c *pb.Collection, schema *pb.Schema) error {
	if len(schema.GetKey()) == 0 || len(c.GetSchema().GetKey()) > 0 {
		return nil
	}
	records, err := t.countOwnFieldRecords(c)
	if records > 0 {
		return invalid("%s cannot become a table while its records have fields with deadlines of their own", c.Name)
	}
	return err
}
