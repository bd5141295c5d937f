package fsm

import (
	"fmt"
	"testing"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestAPutIsFoundOnlyAfterItsKeysRevisionUnlessTheFeedCannotTell(t *testing.T) {
	e := newEraser(t, "put c/a", "del c/a", "put c/b", "del c/b")
	mayHaveBeenPut := func(since map[string]uint64, want bool) {
		t.Helper()
		e.read(func(v *state.View) {
			put, err := query.At(v, origin).MayHaveBeenPut("c", since)
			check(t, err)
			same(t, fmt.Sprint("whether one of ", since, " may have been put"), put, want)
		})
	}
	mayHaveBeenPut(map[string]uint64{"a": 0}, true)
	mayHaveBeenPut(map[string]uint64{"a": 1, "b": 2}, true)
	mayHaveBeenPut(map[string]uint64{"a": 1, "b": 3, "other": 0}, false)

	e.erase("c", "b")
	mayHaveBeenPut(map[string]uint64{"a": 2}, true)
	mayHaveBeenPut(map[string]uint64{"a": 4}, false)

	var puts []*pb.Operation
	for i := range 1000 {
		puts = append(puts, putOp(fmt.Sprint(i), nil, ttl.Never))
	}
	for range 50 {
		e.apply(origin, writeOf(puts...))
	}
	mayHaveBeenPut(map[string]uint64{"a": 4}, false)
	e.do("put c/one-more")
	mayHaveBeenPut(map[string]uint64{"a": 4}, true)
}
