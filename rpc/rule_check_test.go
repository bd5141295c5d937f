package rpc_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/rpc/lapsev1"
)

func TestAnUnnamedRuleReplacesOnlyOneOfItsKind(t *testing.T) {
	ctx, d := open(t)
	const first = `{"field": {"path": "at"}, "when": {"json": "{\"n\": 1}"}}`
	set := func(rule string) error {
		return errOf(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(rule)}))
	}
	equal(t, set(first), nil)
	for rule, cause := range map[string]string{
		`{"idle": "60s", "when": {"json": "{\"n\": 1}"}}`:              "of another kind",
		`{"field": {"path": "until"}, "when": {"json": "{\"n\": 1}"}}`: "on another field",
		`{"field": {"path": "at"}, "when": {"json": "{\"n\": 2}"}}`:    "for other records",
		`{"field": {"path": "at"}}`:                                    "for other records",
	} {
		for _, err := range []error{set(rule), errOf(d.PreviewRule(ctx, &lapsev1.PreviewRuleRequest{Collection: "c", Rule: ruleOf(rule)}))} {
			codedStatus(t, err, lapsev1.Reason_REASON_CONDITION_FAILED)
			if !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "--name default") {
				t.Errorf("%s is refused with %v", rule, err)
			}
		}
	}
	equal(t, must(d.GetCollection(ctx, &lapsev1.GetCollectionRequest{Collection: "c"})).Collection.Policy.Version, 1)
	equal(t, set(`{"field": {"path": "at", "after": "5s", "keep_invalid": true}, "when": {"json": "{\"n\": 1.0}"}}`), nil)
	equal(t, set(`{"name": "default", "idle": "60s"}`), nil)
	equal(t, set(`{"idle": "120s"}`), nil)
}

func TestARuleForFieldsAndOneForRecordsDoNotReplaceEachOther(t *testing.T) {
	ctx, d := open(t)
	set := func(rule string) error {
		return errOf(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(rule)}))
	}
	const fields, records = `{"name": "ip", "lifetime": "60s", "unset": ["ip"]}`, `{"name": "ip", "lifetime": "60s"}`
	for old, other := range map[string]string{fields: records, records: fields} {
		equal(t, set(old), nil)
		equal(t, set(strings.Replace(old, "lifetime", "idle", 1)), nil)
		for _, err := range []error{set(other), errOf(d.PreviewRule(ctx, &lapsev1.PreviewRuleRequest{Collection: "c", Rule: ruleOf(other)}))} {
			codedStatus(t, err, lapsev1.Reason_REASON_CONDITION_FAILED)
			if !strings.Contains(err.Error(), "lapse policy clear c --name ip") {
				t.Errorf("%s is refused with %v", other, err)
			}
		}
		must(d.ClearRules(ctx, &lapsev1.ClearRulesRequest{Collection: "c", Name: "ip"}))
	}
}

func TestARetryOfAnUnnamedRuleGetsItsFirstAnswer(t *testing.T) {
	ctx, d := open(t)
	id := &lapsev1.RequestId{Id: []byte("0123456789abcdef"), IssuedAt: must(d.Ping(ctx, &lapsev1.PingRequest{})).Header.Now}
	request := &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(`{"idle": "60s"}`), RequestId: id}
	first := must(d.SetRule(ctx, request)).Policy
	replaced := must(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(`{"name": "default", "lifetime": "60s"}`)})).Policy
	equal(t, proto.Equal(must(d.SetRule(ctx, request)).Policy, first), true)

	request.Rule = ruleOf(`{"idle": "61s"}`)
	codedStatus(t, errOf(d.SetRule(ctx, request)), lapsev1.Reason_REASON_INVALID)
	equal(t, proto.Equal(must(d.GetCollection(ctx, &lapsev1.GetCollectionRequest{Collection: "c"})).Collection.Policy, replaced), true)
}

func TestOfRacingUnnamedRulesOneIsSet(t *testing.T) {
	ctx, d := open(t)
	var racing sync.WaitGroup
	var set atomic.Int32
	for _, field := range []string{"a", "b", "c", "d"} {
		racing.Go(func() {
			if errOf(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(`{"field": {"path": "` + field + `"}}`)})) == nil {
				set.Add(1)
			}
		})
	}
	racing.Wait()
	equal(t, set.Load(), 1)
}
