package client

import (
	"cmp"
	"context"
	"time"
	"unicode/utf8"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Policy is a collection's rules.
type Policy struct {
	// Rules is in order of name.
	Rules []Rule
	// Version rises with each change of the rules; 0 if there has been none.
	Version uint64
	// Since is the cluster's time when this version took effect.
	Since time.Time
}

func newPolicy(p *lapsev1.Policy) Policy {
	policy := Policy{Version: p.GetVersion(), Since: toTime(p.GetSince())}
	for _, rule := range p.GetRules() {
		policy.Rules = append(policy.Rules, newRule(rule))
	}
	return policy
}

// Policy returns the collection's rules, and the result of Info as of the same moment.
func (c *Collection) Policy(ctx context.Context) (Policy, CollectionInfo, error) {
	if err := checkName(c.name); err != nil {
		return Policy{}, CollectionInfo{}, err
	}
	resp, err := read(ctx, c.db, lapsev1.LapseServiceClient.GetCollection, &lapsev1.GetCollectionRequest{Collection: c.name})
	return newPolicy(resp.GetCollection().GetPolicy()), newCollectionInfo(resp.GetCollection()), err
}

// SetRule adds a rule, or replaces the rule with the same name, and creates the collection
// if need be. Setting a rule that is already there changes nothing.
// A rule with Unset and one without do not replace each other: clear the old one first.
//
// A rule without a name replaces the rule "default" only if that is of the same
// kind, with the same Field and When. Otherwise it fails with [ErrConditionFailed]:
// give it a name of its own, or the name "default".
//
// The rule applies at once to existing records too, and those that it makes due are removed within moments. On live
// data, call [Collection.PreviewRule] first.
func (c *Collection) SetRule(ctx context.Context, rule Rule) (Policy, error) {
	wire, err := rule.wire()
	if err = cmp.Or(checkName(c.name), err); err != nil {
		return Policy{}, err
	}
	req := &lapsev1.SetRuleRequest{Collection: c.name, Rule: wire}
	resp, err := write(ctx, c.db, lapsev1.LapseServiceClient.SetRule, req, &req.RequestId)
	return newPolicy(resp.GetPolicy()), err
}

// ClearRule removes a rule, or fails with [ErrNotFound]. Records that were already due stay due.
func (c *Collection) ClearRule(ctx context.Context, name string) (Policy, error) {
	if name == "" || !utf8.ValidString(name) {
		return Policy{}, invalid("%.40q is not the name of a rule", name)
	}
	return c.clear(ctx, name)
}

// ClearRules removes every rule. Records that were already due stay due. If any rule
// belongs to a MongoDB TTL index or to a DynamoDB table's TTL, ClearRules removes no rule
// and fails with [ErrConditionFailed]; [Collection.ClearRule] removes such a rule.
func (c *Collection) ClearRules(ctx context.Context) (Policy, error) { return c.clear(ctx, "") }

func (c *Collection) clear(ctx context.Context, name string) (Policy, error) {
	if err := checkName(c.name); err != nil {
		return Policy{}, err
	}
	req := &lapsev1.ClearRulesRequest{Collection: c.name, Name: name}
	resp, err := write(ctx, c.db, lapsev1.LapseServiceClient.ClearRules, req, &req.RequestId)
	return newPolicy(resp.GetPolicy()), err
}

// Bucket counts some records, and has the keys of the first five.
type Bucket struct {
	Count   uint64
	Samples []string
}

// Preview says when the live records would expire. Each is in exactly one of
// the buckets from Now to Never.
type Preview struct {
	Now, WithinHour, WithinDay, WithinWeek, Later, Never Bucket
	// Invalid is the records that a rule cannot understand, and Problems says why for each sample.
	Invalid  Bucket
	Problems []string
	// Cascaded counts the live records of other collections that would go at once with their parents.
	Cascaded uint64
}

// PreviewRule says what SetRule would do, and changes nothing. It reads every
// record, so give ctx a deadline to match.
func (c *Collection) PreviewRule(ctx context.Context, rule Rule) (Preview, error) {
	wire, err := rule.wire()
	if err = cmp.Or(checkName(c.name), err); err != nil {
		return Preview{}, err
	}
	p, err := read(ctx, c.db, lapsev1.LapseServiceClient.PreviewRule, &lapsev1.PreviewRuleRequest{Collection: c.name, Rule: wire})
	bucket := func(b *lapsev1.Bucket) Bucket {
		out := Bucket{Count: b.GetCount()}
		for _, key := range b.GetSamples() {
			out.Samples = append(out.Samples, string(key))
		}
		return out
	}
	return Preview{
		Now: bucket(p.GetNow()), WithinHour: bucket(p.GetWithinHour()), WithinDay: bucket(p.GetWithinDay()),
		WithinWeek: bucket(p.GetWithinWeek()), Later: bucket(p.GetLater()), Never: bucket(p.GetNever()),
		Invalid: bucket(p.GetInvalid()), Problems: p.GetProblems(), Cascaded: p.GetCascaded(),
	}, err
}
