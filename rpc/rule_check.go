package rpc

import (
	"context"
	"slices"

	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/rpc/dynamodb"
	"github.com/lapse/lapse/rpc/lapsev1"
	"github.com/lapse/lapse/rpc/mongodb"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// A request that gives no rule's name must not replace or remove a rule that its sender may not know about. With or
// without a name, a rule that unsets fields and one that expires records do not replace each other, since a forgotten
// --unset would delete the records.

// changeRules applies a change of policy, unless check refuses it.
func (s service) changeRules(ctx context.Context, id *lapsev1.RequestId, change *pb.ChangePolicy, check func(*pb.Collection) error) (*lapsev1.Header, *lapsev1.Policy, error) {
	header, result, err := s.checkedCommand(ctx, id, change.Collection, &pb.Command{Kind: &pb.Command_ChangePolicy{ChangePolicy: change}}, check)
	return header, fromPolicy(result.GetPolicy()), err
}

// checkSet refuses a rule that would replace one that removes something else: fields in place of records, or the
// reverse. If the rule was given no name, it also refuses to replace the TTL of a DynamoDB table or of a MongoDB index,
// or a rule that differs in its kind, its fields or its condition.
func checkSet(c *pb.Collection, rule *pb.Rule, named bool) error {
	rules := state.PolicyOf(c).GetRules()
	i := slices.IndexFunc(rules, func(r *pb.Rule) bool { return r.Name == rule.Name })
	if i < 0 {
		return nil
	}
	old := rules[i]
	if policy.RemovesFields(old) != policy.RemovesFields(rule) {
		does, would := "expires whole records", "only unset fields"
		if policy.RemovesFields(old) {
			does, would = "only unsets fields", "expire whole records, since it has no --unset"
		}
		return errcode.New(errcode.ConditionFailed,
			"%s already has the rule %q, which %s, and the new one would %s; to keep both, give the new one another --name; "+
				"to replace it, first run: lapse policy clear %[1]s --name %[2]s", c.Name, rule.Name, does, would)
	}
	if named {
		return nil
	}
	what, err := describeDoorTTL(c, old)
	switch {
	case err != nil:
		return err
	case what != "":
	case old.Basis != rule.Basis:
		what = "of another kind"
	case !slices.Equal(old.Unset, rule.Unset):
		what = "for other fields"
	case old.Path != rule.Path:
		what = "on another field"
	case !value.SameDocument(old.When, rule.When):
		what = "for other records"
	default:
		return nil
	}
	return errcode.New(errcode.ConditionFailed,
		"%s already has the rule %q, which is %s; to keep both, give the new one its own --name; to replace it, give --name %[2]s", c.Name, rule.Name, what)
}

// checkClearOfAll refuses to clear all the rules of a collection if one of them is the TTL of a DynamoDB table or of
// a MongoDB index.
func checkClearOfAll(c *pb.Collection) error {
	for _, rule := range state.PolicyOf(c).GetRules() {
		switch what, err := describeDoorTTL(c, rule); {
		case err != nil:
			return err
		case what != "":
			return errcode.New(errcode.ConditionFailed,
				"the rule %q of %s is %s, so no rule was cleared; clear each with --name, and to turn that TTL off too, give --name %[1]q", rule.Name, c.Name, what)
		}
	}
	return nil
}

// describeDoorTTL describes a rule that is the TTL of a DynamoDB table or of a MongoDB index. It returns "" for any
// other rule.
func describeDoorTTL(c *pb.Collection, rule *pb.Rule) (string, error) {
	if dynamodb.IsTTL(c, rule) {
		return "the TTL of a DynamoDB table", nil
	}
	if is, err := mongodb.IsTTLIndex(c, rule); !is || err != nil {
		return "", err
	}
	return "that of a MongoDB TTL index", nil
}
