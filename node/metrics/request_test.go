package metrics

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lapse/lapse/model/errcode"
)

func TestEveryOutcomeHasALabel(t *testing.T) {
	if slices.Contains(outcomes[:], "") || outcomes[Failed(errcode.NoSpace)] != "no_space" {
		t.Fatalf("the labels are %q", outcomes)
	}
	for _, unknown := range []errcode.Code{0, 1 << 31} {
		if got := outcomes[Failed(unknown)]; got != "internal" {
			t.Errorf("code %d is %s", unknown, got)
		}
	}
}

func TestRecordingAllocatesNothing(t *testing.T) {
	method := newRequests(prometheus.NewRegistry()).Method("door", "Get")
	if n := testing.AllocsPerRun(100, func() { method.Answered(OK, time.Millisecond) }); n != 0 {
		t.Fatalf("a request takes %v allocations", n)
	}
}
