package ttl

import (
	"errors"
	"math"
	"testing"
	"time"
)

func TestARecordIsDueFromItsDeadlineOn(t *testing.T) {
	if Due(1000, 999) || !Due(1000, 1000) || Due(Never, Never-1) {
		t.Error("Due does not turn at the deadline")
	}
}

func TestAfter(t *testing.T) {
	for _, c := range []struct {
		millis int64
		want   Time
		err    error
	}{
		{1, 1001, nil},
		{int64(Never) - 1001, Never - 1, nil},
		{int64(Never) - 1000, 0, errTooLate},
		{math.MaxInt64, 0, errTooLate},
		{0, 0, errNotPositive},
		{math.MinInt64, 0, errNotPositive},
	} {
		if got, err := After(1000, c.millis); !errors.Is(err, c.err) || err == nil && got != c.want {
			t.Errorf("After(1000, %d) = %d, %v; want %d, %v", c.millis, got, err, c.want, c.err)
		}
	}
}

func TestCheckDeadline(t *testing.T) {
	year10000 := time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)
	for at, want := range map[time.Time]error{
		{}: errZeroTime, time.Unix(0, 0): nil, time.Unix(-1e9, 0): nil, year10000.Add(-1): nil, year10000: errTooLate,
	} {
		if err := CheckDeadline(At(at)); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", at, err, want)
		}
	}
}

func TestATimeIsCutToTheMillisecondBefore(t *testing.T) {
	for nanos, want := range map[int64]Time{1_999_999: 1, 0: 0, -1: -1} {
		if got := At(time.Unix(0, nanos)); got != want || At(got.Std()) != got {
			t.Errorf("%d ns: got %d, want %d", nanos, got, want)
		}
	}
}

func TestNoSlotLiesInThePast(t *testing.T) {
	for deadline, want := range map[Time]Time{-5: 100, 100: 100, 101: 101, Never: Never} {
		if got := Slot(deadline, 100); got != want {
			t.Errorf("Slot(%d, 100) = %d, want %d", deadline, got, want)
		}
	}
}
