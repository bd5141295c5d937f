package fsm

import (
	"fmt"
	"testing"

	"github.com/lapse/lapse/fsm/apply"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func lifetimeOf(name string, millis int) *pb.Command {
	return ruleOf("c", &pb.Rule{Name: name, Basis: pb.Rule_BASIS_CREATION, After: int64(millis)})
}

func TestRulesAreLimited(t *testing.T) {
	r := newReplica(t)
	for i := range limit.Rules {
		r.apply(origin, lifetimeOf(fmt.Sprint(i), 1))
	}
	r.wantRefusal(lifetimeOf("more", 1), "clear one first")
	r.apply(origin, lifetimeOf("0", 2), clearOf("c", "1"), lifetimeOf("more", 1))
}

func TestChangesDuringOneRebuildAreLimited(t *testing.T) {
	r := newReplica(t)
	r.fill("k", apply.DefaultInlineRecords+1, 0, ttl.Never)
	for i := range limit.PendingPolicies {
		r.apply(origin, lifetimeOf("r", 1+i))
	}
	r.wantRefusal(lifetimeOf("r", 99), "during one rebuild")
	r.follow("c", origin, 8, 0)
	r.apply(origin, lifetimeOf("r", 99))
}

func TestCollectionsOfChildrenAreLimited(t *testing.T) {
	r := newReplica(t)
	r.apply(origin, writeOf(putOp("parent", nil, ttl.Never)))
	childIn := func(i int) *pb.Command {
		op := childOp("child", "parent")
		op.Collection = fmt.Sprint(i)
		return writeOf(op)
	}
	for i := range limit.ChildCollections {
		r.apply(origin, childIn(i))
	}
	r.wantRefusal(childIn(-1), "which is the limit")
	r.apply(origin, dropOf("0"), childIn(-1))
	r.hash()
}

func TestARescueExaminesABoundedNumberOfRecords(t *testing.T) {
	r := newReplica(t)
	r.fill("k", apply.MaxRescueRecords+1, 0, origin)
	first := r.apply(origin, rescueOf(&pb.Rescue{Collection: "c", Ttl: 9}))[0].Rescued
	second := r.apply(origin, rescueOf(&pb.Rescue{Collection: "c", Ttl: 9, After: first.Cursor}))[0].Rescued
	same(t, "the records of each command", []uint64{first.Rescued, second.Rescued}, []uint64{apply.MaxRescueRecords, 1})
	same(t, "the last cursor", string(second.Cursor), "")
}
