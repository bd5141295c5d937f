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

// A request that gives no rule's name must not replace or remove a rule that its sender may not know about. A
// request that gives a name is not checked.

// changeRules applies a change of policy. If the request gives no rule's name, checkUnnamed may refuse it first.
func (s service) changeRules(ctx context.Context, id *lapsev1.RequestId, change *pb.ChangePolicy, name string,
	checkUnnamed func(*pb.Collection) error,
) (*lapsev1.Header, *lapsev1.Policy, error) {
	if name != "" {
		return s.changePolicy(ctx, id, change)
	}
	header, result, err := s.checkedCommand(ctx, id, change.Collection, &pb.Command{Kind: &pb.Command_ChangePolicy{ChangePolicy: change}}, checkUnnamed)
	return header, fromPolicy(result.GetPolicy()), err
}

// checkUnnamedSet refuses a rule that was given no name, if it would replace the TTL of a DynamoDB table or of a
// MongoDB index, or a rule that differs in its kind, its fields or its condition.
func checkUnnamedSet(c *pb.Collection, rule *pb.Rule) error {
	rules := state.PolicyOf(c).GetRules()
	i := slices.IndexFunc(rules, func(r *pb.Rule) bool { return r.Name == rule.Name })
	if i < 0 {
		return nil
	}
	what, err := describeDoorTTL(c, rules[i])
	switch old := rules[i]; {
	case err != nil:
		return err
	case what != "":
	case old.Basis != rule.Basis, policy.Unsets(old) != policy.Unsets(rule):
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
