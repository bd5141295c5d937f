package node

import (
	"testing"
	"time"

	"github.com/lapse/lapse/model/pb"
)

func TestRebuildAndCascadeResumeUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	const count = 6000
	r := startTestCluster(t, 3)
	leader := r.leader()
	successor := r.others(leader)[0]
	leader.fill("parent", count, 10, nil)
	child := putOp("child", nil, nil)
	child.Collection, child.Parent = "children", &pb.Name{Collection: collection, Key: []byte("parent005999")}
	leader.write(child)

	r.slow(20 * time.Millisecond)
	rule := &pb.ChangePolicy_Set{Set: &pb.Rule{Name: "brief", Basis: pb.Rule_BASIS_CREATION, After: 1}}
	_, err := leader.Do(t.Context(), leader.identified(&pb.Command{
		Kind: &pb.Command_ChangePolicy{ChangePolicy: &pb.ChangePolicy{Collection: collection, Change: rule}},
	}))
	must(t, err)
	leader.halt()
	if s := successor.summary(); !s.Settings.Rebuilding || s.Records != 0 || s.NotRebuilt == 0 {
		t.Fatalf("after the failover the collection is %+v", s)
	}
	r.isolate()
	eventually(t, "all is swept", func() bool { return !successor.status().Sweeping })
	eachOnce(t, successor.expiries(), count)
	if status := successor.status(); status.Records+status.Backlog != 0 {
		t.Fatalf("the child is left: %+v", status)
	}
	r.start(leader)
	r.verify()
}
