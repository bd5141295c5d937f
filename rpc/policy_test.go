package rpc_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/lapsev1"
)

func ruleOf(text string) *lapsev1.Rule {
	rule := &lapsev1.Rule{}
	return must(rule, protojson.Unmarshal([]byte(text), rule))
}

func TestStoredAndPublicTimeFormatsHaveTheSameNumbers(t *testing.T) {
	t.Parallel()
	public := map[int32]string{}
	for number, name := range lapsev1.TimeFormat_name {
		public[number] = strings.TrimPrefix(strings.Replace(name, "UNSPECIFIED", "AUTO", 1), "TIME_")
	}
	equal(t, public, pb.Rule_Format_name)
}

func TestRuleComesBackAsItWasSet(t *testing.T) {
	ctx, d := open(t)
	for i, test := range [][2]string{
		{`{"idle": "0.0001s"}`, `{"name": "default", "idle": "0.001s"}`},
		{`{"name": "default", "lifetime": "60s", "when": {"bson": "BQAAAAA="}}`, `{"name": "default", "lifetime": "60s", "when": {"json": "{}"}}`},
		{
			`{"name": "default", "field": {"path": "a.b", "after": "1.5s", "format": "TIME_FORMAT_MILLIS", "keep_invalid": true}}`,
			`{"name": "default", "field": {"path": "a.b", "after": "1.5s", "format": "TIME_FORMAT_MILLIS", "keep_invalid": true}}`,
		},
	} {
		set := must(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: ruleOf(test[0])}))
		want := &lapsev1.Policy{Rules: []*lapsev1.Rule{ruleOf(test[1])}, Version: uint64(i + 1), Since: set.Header.Now}
		shown := must(d.GetCollection(ctx, &lapsev1.GetCollectionRequest{Collection: "c"})).Collection.Policy
		if !proto.Equal(set.Policy, want) || !proto.Equal(shown, want) {
			t.Errorf("got %v and then %v, want %v", set.Policy, shown, want)
		}
	}
	codedStatus(t, errOf(d.ClearRules(ctx, &lapsev1.ClearRulesRequest{Collection: "c", Name: "other"})), lapsev1.Reason_REASON_NOT_FOUND)
	equal(t, must(d.ClearRules(ctx, &lapsev1.ClearRulesRequest{Collection: "c"})).Policy.Rules, nil)
}

func TestMalformedRulesAreRefusedWithTheCause(t *testing.T) {
	ctx, d := open(t)
	for rule, cause := range map[string]string{
		`null`:                                  "needs a field, a lifetime or an idle time",
		`{"idle": "0s"}`:                        "an idle time must be above zero",
		`{"lifetime": "-1s"}`:                   "a lifetime must be above zero",
		`{"field": {}}`:                         "is not a path",
		`{"field": {"path": "a", "format": 9}}`: "does not know",
		`{"field": {"path": "a", "after": "-1s"}}`:                    "cannot be negative",
		`{"field": {"path": "a", "after": "315000000000s"}}`:          "after the year 9999",
		`{"idle": "1s", "name": "a\n"}`:                               "cannot name a rule",
		`{"idle": "1s", "when": {}}`:                                  "its condition is empty",
		`{"idle": "1s", "when": {"bson": "AAAA"}}`:                    "BSON",
		`{"idle": "1s", "when": {"json": "{\"a\": {\"$near\": 1}}"}}`: "$near",
	} {
		for _, method := range []string{"SetRule", "PreviewRule"} {
			err := d.callJSON(ctx, method, `{"collection": "c", "rule": `+rule+`}`)
			if codedStatus(t, err, lapsev1.Reason_REASON_INVALID); !strings.Contains(err.Error(), cause) {
				t.Errorf("%s of %s: %q does not say %q", method, rule, err, cause)
			}
		}
	}
	for _, method := range []string{"ClearRules", "Pause", "Resume", "Rescue"} {
		codedStatus(t, d.callJSON(ctx, method, `{"collection": "c"}`), lapsev1.Reason_REASON_NOT_FOUND)
	}
}

func TestRepeatedRescueGetsItsFirstAnswer(t *testing.T) {
	ctx, d := open(t)
	equal(t, d.callJSON(ctx, "Put", putA), nil)
	paused := must(d.Pause(ctx, &lapsev1.PauseRequest{Collection: "c"}))
	d.node.Advance(time.Second)
	rule := ruleOf(`{"idle": "1s"}`)
	equal(t, must(d.PreviewRule(ctx, &lapsev1.PreviewRuleRequest{Collection: "c", Rule: rule})).Now.Samples, [][]byte{[]byte("a")})
	must(d.SetRule(ctx, &lapsev1.SetRuleRequest{Collection: "c", Rule: rule}))
	due := must(d.Scan(ctx, &lapsev1.ScanRequest{Selection: &lapsev1.Selection{Collection: "c", Scope: lapsev1.Scope_SCOPE_INCLUDE_EXPIRED}})).Records[0]
	equal(t, []any{due.Expired, due.GetRule()}, []any{true, "default"})

	rescue := &lapsev1.RescueRequest{
		Collection: "c", Ttl: durationpb.New(time.Hour), RequestId: &lapsev1.RequestId{Id: []byte("12345678"), IssuedAt: paused.Header.Now},
	}
	for range 2 {
		rescued := must(d.Rescue(ctx, rescue))
		equal(t, []any{rescued.Rescued, rescued.Cursor}, []any{uint64(1), ""})
	}
	must(d.Resume(ctx, &lapsev1.ResumeRequest{Collection: "c"}))
	c := must(d.GetCollection(ctx, &lapsev1.GetCollectionRequest{Collection: "c"})).Collection
	equal(t, []any{c.Paused, c.Records, c.Backlog}, []any{false, uint64(1), uint64(0)})
}

func TestHoldRefusesADeleteUntilRelease(t *testing.T) {
	ctx, d := open(t)
	key := []byte("a")
	codedStatus(t, errOf(d.Hold(ctx, &lapsev1.HoldRequest{Collection: "c", Key: key})), lapsev1.Reason_REASON_NOT_FOUND)
	equal(t, d.callJSON(ctx, "Put", putA), nil)
	equal(t, must(d.Hold(ctx, &lapsev1.HoldRequest{Collection: "c", Key: key})).Record.Held, true)
	codedStatus(t, errOf(d.Delete(ctx, &lapsev1.DeleteRequest{Collection: "c", Key: key})), lapsev1.Reason_REASON_CONDITION_FAILED)
	equal(t, must(d.Release(ctx, &lapsev1.ReleaseRequest{Collection: "c", Key: key})).Record.Held, false)
	equal(t, errOf(d.Delete(ctx, &lapsev1.DeleteRequest{Collection: "c", Key: key})), nil)
}
