package node

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

func TestHoldAndReleaseAreAnsweredOnceEveryChildHasFollowed(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	s := r.others(r.leader())[0]
	s.put("parent", lasting(time.Hour))
	const children = 1500 // More than the write reaches by itself.
	var ops []*pb.Operation
	for i := range children {
		op := putOp(fmt.Sprintf("child%04d", i), nil, nil)
		op.Parent = &pb.Name{Collection: collection, Key: []byte("parent")}
		ops = append(ops, op)
	}
	for batch := range slices.Chunk(ops, 500) {
		must(t, failure(s.Do(t.Context(), writeOf(batch...))))
	}
	for _, release := range []bool{false, true} {
		hold := &pb.Operation{Collection: collection, Key: []byte("parent"), Kind: &pb.Operation_Hold{Hold: &pb.Hold{Release: release}}}
		// A member that is slow to apply does not know the outcome. A client then repeats the request.
		command := writeOf(hold)
		command.RequestId = &pb.RequestId{Id: fmt.Appendf(nil, "release-%v", release), IssuedAt: int64(s.Now())}
		var err error
		eventually(t, "the outcome is known", func() bool {
			_, err = s.Do(t.Context(), command)
			return !errcode.Is(err, errcode.OutcomeUnknown)
		})
		must(t, err)
		if last := s.get(fmt.Sprintf("child%04d", children-1)); last.Held == release {
			t.Fatalf("after %v, the last child is %v", hold, last)
		}
	}
	r.verify()
}
