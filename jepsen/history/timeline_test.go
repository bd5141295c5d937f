package history

import (
	"testing"
	"time"
)

func TestBoundsWidenOnlyAroundAFault(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	timeline := &Timeline{windows: []window{
		{fault: Skewed, start: second(10), end: second(20)},
		{fault: SetForward, by: 3 * time.Second, start: second(30), end: second(32)},
		{fault: SetBack, start: second(40), end: second(50)},
		{fault: Skewed, start: second(60), end: second(61)},
		{fault: SetBack, start: second(62), end: second(65)},
	}}
	for at, want := range map[int64][2]int64{
		5:  {4_998, 5_002},
		15: {14_798, 15_202},
		22: {21_998, 22_202},
		25: {24_998, 25_002},
		31: {30_998, 34_002},
		35: {37_998, 38_002},
		45: {42_998, 48_002},
		55: {57_998, 58_002},
		67: {69_998, 70_202},
		69: {71_998, 72_002},
	} {
		if earliest, latest := timeline.Bounds(second(at), second(at)); [2]int64{earliest, latest} != want {
			t.Errorf("at %d s the clock may read %d to %d, want %v", at, earliest, latest, want)
		}
	}
}

func TestOneClockSetBackOnlyDelaysTheFadingOfASkew(t *testing.T) {
	start := time.Unix(1000, 0)
	skew := window{fault: Skewed, start: start, end: start.Add(time.Second)}
	step := window{fault: OneSetBack, start: skew.end.Add(time.Second), end: skew.end.Add(2 * time.Second)}
	for name, test := range map[string]struct {
		windows []window
		at      time.Time
		ahead   time.Duration
	}{
		"during a step alone":     {[]window{step}, step.start, Precision},
		"while the skew is left":  {[]window{skew, step}, skew.end.Add(decay*Skew + time.Second/2), Precision + Skew},
		"once the skew has faded": {[]window{skew, step}, skew.end.Add(decay*Skew + time.Second), Precision},
	} {
		earliest, latest := (&Timeline{windows: test.windows}).Bounds(test.at, test.at)
		if earliest != test.at.Add(-Precision).UnixMilli() || latest != test.at.Add(test.ahead).UnixMilli() {
			t.Errorf("%s, the bounds are %d and %d ms", name, earliest-test.at.UnixMilli(), latest-test.at.UnixMilli())
		}
	}
}
