package main

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "+7d": week, "1.5d": 36 * time.Hour, ".5w": 84 * time.Hour,
		"1w2d3h4m": 9*day + 3*time.Hour + 4*time.Minute, "-1d1h": -25 * time.Hour, "106751d": 106751 * day,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "5", "d", ".d", "1y", "1D", "1 d", "1d5", "1d-1h", "+-5s", "--5s", "1e3s", "106752d", "15000w300w"} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

// Without days and weeks it is time.ParseDuration, and what it reads can be spelt again.
func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"1h30m", "-1.5µs", "+-5s", "+0", "1w1d1ns", "2562047h47m16.854775807s", "1.d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseDuration(text)
		want, wantErr := time.ParseDuration(text)
		// Near the ends of the range the standard parser also takes sums that have wrapped.
		overflows := err != nil && strings.Contains(err.Error(), "292 years")
		if !strings.ContainsAny(text, "dw") && !overflows && (got != want || (err == nil) != (wantErr == nil)) {
			t.Fatalf("%q gave %v, %v; the standard parser %v, %v", text, got, err, want, wantErr)
		}
		if err == nil && got > 0 {
			if again, err := parseDuration(formatSetting(got)); again != got {
				t.Fatalf("%v is spelt %q, which reads as %v, %v", got, formatSetting(got), again, err)
			}
		}
	})
}

func TestTimeLeftIsCutToTwoUnits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0s", 1250*time.Millisecond + 1: "1.25s", time.Minute: "1m", time.Hour - 1: "59m59s",
		day + time.Minute: "1d", math.MaxInt64: "106751d23h",
	} {
		if got := formatDuration(d); got != want {
			t.Errorf("%v is spelt %q, want %q", d, got, want)
		}
	}
}
