package fsm

import (
	"context"
	"testing"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestOnlyALargeCollectionIsEstimatedDuringItsRebuild(t *testing.T) {
	for records, estimated := range map[int]bool{10_000: false, 10_001: true} {
		r := newestReplica(t)
		r.fill("k", records, 1, ttl.Never)
		r.apply(origin+10, ruleOf("c", &pb.Rule{Name: "old", Basis: pb.Rule_BASIS_CREATION, After: 1}))
		r.read(func(v *state.View) {
			all, err := query.At(v, 0).EstimateCollections(context.Background())
			check(t, err)
			same(t, "whether it is estimated", all[0].Estimated, estimated)
			same(t, "whether due records are counted as live", all[0].Records > 0, estimated)
			exact, err := query.At(v, 0).Count(context.Background(), query.Selection{Collection: "c"})
			check(t, err)
			same(t, "the exact count", exact, 0)
		})
	}
}
