package client_test

import (
	"testing"
	"time"

	"github.com/lapse/lapse/client"
)

func TestHealthyNode(t *testing.T) {
	ctx, n, c := start(t)
	must(c.Put(ctx, "a", "v"))
	must(c.Put(ctx, "b", "v", client.TTL(time.Hour)))

	s := must(n.DB.Status(ctx))
	equal(t, []any{s.Member, s.Leader, s.Time, len(s.Warnings)}, []any{"n1", "n1", epoch, 0})
	equal(t, []uint64{s.Revision, s.Collections, s.Records, s.Backlog}, []uint64{2, 1, 2, 0})
	if len(s.Members) != 1 || !s.Members[0].Voter || !s.Members[0].Healthy {
		t.Errorf("the members are %+v", s.Members)
	}
	v := must(n.DB.Verify(ctx))
	equal(t, []any{v.Complete(), v.Differs(), len(v.Audits[0].Hash)}, []any{true, false, 64})
	equal(t, []uint64{v.Audits[0].Records, v.Audits[0].Deadlines}, []uint64{2, 1})
	equal(t, must(n.DB.ResetClock(ctx)), 0)
}

func TestVerificationIsJudgedByTheMembersExamined(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		audits            []client.Audit
		complete, differs bool
	}{
		{nil, false, false},
		{[]client.Audit{{Hash: "a"}, {Hash: "a"}}, true, false},
		{[]client.Audit{{Hash: "a"}, {Hash: "b"}}, true, true},
		{[]client.Audit{{Hash: "a"}, {Error: "down"}}, false, false},
		{[]client.Audit{{Hash: "a", Problems: []string{"unsound"}}}, true, true},
	} {
		v := client.Verification{Audits: test.audits}
		equal(t, []bool{v.Complete(), v.Differs()}, []bool{test.complete, test.differs})
	}
}
