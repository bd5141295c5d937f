package ttl

import (
	"testing"
	"time"
)

func TestAnOffsetClaimsOnlyWhatIsCertain(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		ahead, trip    time.Duration
		within, beyond bool
	}{
		{0, 0, true, false},
		{490 * ms, 20 * ms, true, false},
		{-490 * ms, 20 * ms, true, false},
		{491 * ms, 20 * ms, false, false},
		{510 * ms, 20 * ms, false, false},
		{511 * ms, 20 * ms, false, true},
		{-time.Hour, 20 * ms, false, true},
		{0, 2 * time.Second, false, false},
	} {
		// The second reading's wall clock has stepped, and must not count.
		received := Reading{Wall: start.Add(time.Hour), Mono: time.Minute + c.trip}
		o := Measure(Reading{Wall: start, Mono: time.Minute}, start.Add(c.trip/2+c.ahead), received)
		if o.Estimate != c.ahead || o.Within(maxOffset) != c.within || o.Beyond(maxOffset) != c.beyond {
			t.Errorf("%+v: got %+v, within %v, beyond %v", c, o, o.Within(maxOffset), o.Beyond(maxOffset))
		}
	}
}

func TestAPeerCenturiesAwayIsBeyond(t *testing.T) {
	for _, peer := range []time.Time{{}, Never.Std()} {
		if o := Measure(Reading{Wall: start}, peer, Reading{Mono: time.Second}); o.Within(maxOffset) || !o.Beyond(maxOffset) {
			t.Errorf("%v: got %+v", peer, o)
		}
	}
}
