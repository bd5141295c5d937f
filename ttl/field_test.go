package ttl

import (
	"errors"
	"math"
	"strings"
	"testing"
)

const year2030 Time = 1_893_456_000_000

func TestNumbersAreTimesOnlyWherePlausible(t *testing.T) {
	const none, year1990, year2300 = 0, 631_152_000_000, 10_413_792_000_000
	for _, c := range []struct {
		n                     float64
		auto, seconds, millis Time
	}{
		{0, none, none, none},
		{3600, none, none, none},
		{-1_893_456_000, none, none, none},
		{float64(zero / 1000), none, none, none},
		{math.NaN(), none, none, none},
		{math.Inf(1), none, none, none},
		{year1990/1000 - 1, none, none, none},
		{year1990 / 1000, year1990, year1990, none},
		{1_893_456_000.001, year2030 + 1, year2030 + 1, none},
		{1_893_456_000.0019, year2030 + 1, year2030 + 1, none},
		{year2300/1000 - 1, year2300 - 1000, year2300 - 1000, none},
		{year2300 / 1000, none, year2300, none},
		{float64(Never/1000 - 1), none, Never - 1000, none},
		{float64(Never / 1000), none, none, none},
		{year1990 - 1, none, none, none},
		{year1990, year1990, none, year1990},
		{year2300 - 1, year2300 - 1, none, year2300 - 1},
		{year2300, none, none, year2300},
		{float64(Never - 1), none, none, Never - 1},
		{float64(Never), none, none, none},
		{float64(year2030) * 1000, none, none, none},
	} {
		for name, format := range map[string]struct {
			read func(float64) (Time, error)
			want Time
		}{"auto": {FromNumber, c.auto}, "seconds": {FromSeconds, c.seconds}, "millis": {FromMillis, c.millis}} {
			if got, err := format.read(c.n); got != format.want || (err != nil) != (format.want == none) {
				t.Errorf("%f as %s: got %d, %v; want %d", c.n, name, got, err, format.want)
			}
		}
	}
}

// It can fail only where the compiler fuses a product and a sum: on arm64, or with GOAMD64=v3.
func TestSecondsAreRoundedAlikeOnEveryProcessor(t *testing.T) {
	for _, start := range []Time{year2030, 4_400_000_000_000, 9_000_000_000_000} {
		for millis := start; millis < start+1000; millis++ {
			for n, i := float64(millis)/1000, 0; i < 5; n, i = math.Nextafter(n, 0), i+1 {
				want := Time(float64(n*1000) + 0.0005)
				if got, err := FromSeconds(n); got != want || err != nil {
					t.Fatalf("%.7f: got %d, %v; want %d", n, got, err, want)
				}
			}
		}
	}
}

func TestTextIsATimeOnlyWithAZone(t *testing.T) {
	for _, c := range []struct {
		text string
		want Time
		err  error
	}{
		{"2030-01-01T00:00:00Z", year2030, nil},
		{"2030-01-01t00:00:00z", year2030, nil},
		{"2030-01-01 05:30:00+05:30", year2030, nil},
		{"2030-01-01T00:00:00.250999999Z", year2030 + 250, nil},
		{"1969-12-31T23:59:59Z", -1000, nil},
		{"9999-12-31T23:59:59.999Z", Never - 1, nil},
		{"9999-12-31T23:59:59-01:00", 0, errFarTime},
		{"0001-01-01T00:00:00Z", 0, errUnsetTime},
		{"0001-01-01T00:00:00-12:00", 0, errUnsetTime},
		{"2030-01-01T00:00:00", 0, errNotRFC3339},
		{"2030-02-30T00:00:00Z", 0, errNotRFC3339},
		{"2030-01-01T00:00:00." + strings.Repeat("0", 64) + "Z", 0, errNotRFC3339},
		{"2030-01-01", 0, errNotRFC3339},
		{"1893456000000", 0, errNotRFC3339},
		{"soon", 0, errNotRFC3339},
		{"", 0, errNotRFC3339},
	} {
		if got, err := FromText(c.text); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%q: got %d, %v; want %d, %v", c.text, got, err, c.want, c.err)
		}
	}
}

func TestADateMayBeOfAnyAge(t *testing.T) {
	for date, want := range map[Time]error{
		math.MinInt64: errUnsetTime, zero: errUnsetTime, -1: nil, 0: nil, Never - 1: nil, Never: errFarTime, math.MaxInt64: errFarTime,
	} {
		if got, err := FromDate(int64(date)); !errors.Is(err, want) || err == nil && got != date {
			t.Errorf("%d: got %d, %v; want %v", date, got, err, want)
		}
	}
}
