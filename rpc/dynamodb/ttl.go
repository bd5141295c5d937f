package dynamodb

import (
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/pb"
)

// ttlRule names the rule of a table's policy that is its TTL.
const ttlRule = "dynamodb-ttl"

// IsTTL reports whether a rule is the TTL of a table. Another door can set a rule under the name ttlRule, which
// counts as the TTL only if it expires every item at the Unix seconds in one attribute.
func IsTTL(c *pb.Collection, rule *pb.Rule) bool { return isTable(c) && hasFormOfTTL(rule) }

func hasFormOfTTL(rule *pb.Rule) bool {
	if rule.Name != ttlRule || rule.Basis != pb.Rule_BASIS_FIELD || rule.After != 0 || len(rule.When) > 0 || len(rule.Unset) > 0 {
		return false
	}
	readsSeconds := rule.Format == pb.Rule_FORMAT_SECONDS || rule.Format == pb.Rule_FORMAT_AUTO
	return rule.Format == pb.Rule_FORMAT_DYNAMODB || readsSeconds && !strings.Contains(rule.Path, ".")
}

// ttlAttribute returns the attribute of the table's TTL, or "" while TTL is off. taken is set if a rule has the
// name ttlRule and is not a TTL.
func ttlAttribute(r *query.Reader, table string) (attribute string, taken bool) {
	c := r.Settings(table)
	for _, rule := range state.PolicyOf(c).GetRules() {
		if IsTTL(c, rule) {
			return rule.Path, false
		}
		taken = taken || rule.Name == ttlRule
	}
	return "", taken
}

type ttlSpecification struct {
	Enabled       *bool
	AttributeName string
}

type updateTTLRequest struct {
	TableName               tableName
	TimeToLiveSpecification ttlSpecification
}

func (c *call) updateTimeToLive(in *updateTTLRequest) ([]byte, error) {
	wanted := in.TimeToLiveSpecification
	if wanted.Enabled == nil {
		return nil, missing("TimeToLiveSpecification.Enabled")
	}
	if err := checkAttributeName(wanted.AttributeName); err != nil {
		return nil, err
	}
	return c.redefine(in.TableName, func(r *query.Reader, t *table, define *pb.Define) (any, error) {
		switch current, taken := ttlAttribute(r, t.name); {
		case taken:
			return nil, dynamo.Invalid("%s has a rule named %s that is not a TTL; to remove it: lapse policy clear %[1]s --name %[2]s", t.name, ttlRule)
		case current != "" && current != wanted.AttributeName:
			return nil, dynamo.Invalid("TimeToLive is active on a different AttributeName: current AttributeName is %s", current)
		case current != "" && *wanted.Enabled:
			return nil, dynamo.Invalid("TimeToLive is already enabled")
		case current != "":
			define.ClearRules = []string{ttlRule}
		case *wanted.Enabled:
			define.SetRules = []*pb.Rule{{Name: ttlRule, Path: wanted.AttributeName, Format: pb.Rule_FORMAT_DYNAMODB, KeepInvalid: true}}
		default:
			return nil, dynamo.Invalid("TimeToLive is already disabled")
		}
		return struct{ TimeToLiveSpecification ttlSpecification }{wanted}, nil
	})
}

func (c *call) describeTimeToLive(in *tableRequest) ([]byte, error) {
	return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) {
		type description struct{ TimeToLiveStatus, AttributeName string }
		d := description{TimeToLiveStatus: disabled}
		if d.AttributeName, _ = ttlAttribute(r, t.name); d.AttributeName != "" {
			d.TimeToLiveStatus = "ENABLED"
		}
		return struct{ TimeToLiveDescription description }{d}, nil
	})
}
