package policy

import (
	"reflect"
	"strings"
	"testing"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func lifetime(name string, after int64) *pb.Rule {
	return &pb.Rule{Name: name, Basis: pb.Rule_BASIS_CREATION, After: after}
}

func TestJudge(t *testing.T) {
	idle := &pb.Rule{Name: "idle", Basis: pb.Rule_BASIS_LAST_WRITE, After: 5}
	keeps, rejects := &pb.Rule{Name: "keeps", Path: "a", KeepInvalid: true}, &pb.Rule{Name: "rejects", Path: "a"}
	when := func(r *pb.Rule) *pb.Rule {
		r.When = doc(t, `{"n": {"$ne": 1}}`)
		return r
	}
	for name, c := range map[string]struct {
		rules []*pb.Rule
		json  string // Empty for an opaque body.
		want  Evaluation
	}{
		"no rules":            {nil, "", Evaluation{Deadline: 100}},
		"its own wins a tie":  {[]*pb.Rule{lifetime("r", 90)}, "", Evaluation{Deadline: 100}},
		"lifetime first":      {[]*pb.Rule{idle, lifetime("r", 14)}, "", Evaluation{Deadline: 24, Rule: "r"}},
		"idle first":          {[]*pb.Rule{idle, lifetime("r", 16)}, "", Evaluation{Deadline: 25, Rule: "idle"}},
		"condition met":       {[]*pb.Rule{when(lifetime("r", 1))}, `{}`, Evaluation{Deadline: 11, Rule: "r"}},
		"condition not met":   {[]*pb.Rule{when(&pb.Rule{Path: "a"})}, `{"n": 1, "a": 0}`, Evaluation{Deadline: 100}},
		"opaque matches none": {[]*pb.Rule{when(lifetime("r", 1))}, "", Evaluation{Deadline: 100}},
		"opaque has no field": {[]*pb.Rule{rejects}, "", Evaluation{Deadline: 100, Invalid: true, Refused: true, Problem: "opaque bytes"}},
		"kept, still expires": {[]*pb.Rule{idle, keeps}, `{"a": 0}`, Evaluation{Deadline: 25, Rule: "idle", Invalid: true, Problem: `"keeps"`}},
		"a refusal wins":      {[]*pb.Rule{keeps, rejects, keeps}, `{"a": 0}`, Evaluation{Deadline: 100, Invalid: true, Refused: true, Problem: `"rejects"`}},
	} {
		r := &pb.StoredRecord{CreatedAt: 10, UpdatedAt: 20, OwnDeadline: 100, Document: c.json != ""}
		if r.Document {
			r.Body = doc(t, c.json)
		}
		got := history(t, &pb.Policy{Rules: c.rules}).Evaluate(r)
		if strings.Contains(got.Problem, c.want.Problem) {
			c.want.Problem, c.want.Work = got.Problem, got.Work
		}
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestWhatWasDueUnderOnePolicyStaysDue(t *testing.T) {
	h := history(t, &pb.Policy{Version: 2, Since: 20, Rules: []*pb.Rule{lifetime("r", 10)}}, &pb.Policy{Version: 3, Since: 30})
	for name, c := range map[string]struct {
		record *pb.StoredRecord
		want   ttl.Time
	}{
		"due at the first change":  {&pb.StoredRecord{PolicyVersion: 1, Deadline: 20}, 20},
		"due at the second change": {&pb.StoredRecord{PolicyVersion: 1, Deadline: 21, CreatedAt: 20}, 30},
		"live at both":             {&pb.StoredRecord{PolicyVersion: 1, Deadline: 21, CreatedAt: 21}, ttl.Never},
		"held":                     {&pb.StoredRecord{PolicyVersion: 1, Deadline: 20, Held: true}, ttl.Never},
		"up to date":               {&pb.StoredRecord{PolicyVersion: 3, Deadline: 99}, 99},
	} {
		c.record.OwnDeadline = int64(ttl.Never)
		if got := h.ApplyLaterVersions(c.record, Ancestors{}).Deadline; got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
