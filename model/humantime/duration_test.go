package humantime

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		0:                                   {"0", "0s", "PT0S"},
		250 * time.Millisecond:              {"250ms", "250 MS", "250 milliseconds", "PT0.25S", "PT0,25S"},
		6 * time.Minute:                     {"6m", "6min", "6 Mins", " 6\u00a0minutes\n", "PT6M", "pt6m", "360 sec"},
		time.Hour:                           {"1H", "1 hr", "1 Hour"},
		90 * time.Minute:                    {"1h30m", "1h 30m", "1H30M", "1 hour, 30 minutes", "1 hour and 30 minutes", "1.5 hours", "PT1H30M"},
		36 * time.Hour:                      {"1.5d", "1D 12H", "P1DT12H"},
		84 * time.Hour:                      {".5w"},
		week:                                {"+7d", "7 days", "7 d", "1 week", "P1W", "P7D", "P0Y0M7DT0H0M0S"},
		9*day + 3*time.Hour + 4*time.Minute: {"1w2d3h4m"},
		-25 * time.Hour:                     {"-1d1h", "-P1DT1H"},
		106751 * day:                        {"106751d"},
	} {
		for _, text := range texts {
			if got, err := ParseDuration(text); got != want || err != nil {
				t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestDurationThatIsUnclearIsRefused(t *testing.T) {
	for want, texts := range map[string][]string{
		"6M can mean minutes or months; give 6m": {"6M", "6 M", "1d6M", "6M30s"},
		"a month has 28 to 31 days":              {"6 months", "1mo", "1 Month", "P1M", "p6m", "P0.5M", "P10M", "P1MT1M"},
		"a year has 365 or 366 days":             {"1y", "2 years", "P1Y", "1Y6M"},
		"a fraction or thousands":                {"1,5h", "1,500 ms"},
		"between colons":                         {"1:30", "01:30:00"},
		"292 years":                              {"106752d", "15000w300w", "P106752D", "P106751DT24H"},
		"up to 200 characters":                   {strings.Repeat("1s", 101)},
		"a duration with a unit": {
			"", "5", "d", ".d", "1d5", "1h 30", "1 000 s", "1d-1h", "+-5s", "--5s", "1e3s", "1h,", "1h and", "1 day ago", "P", "PT", "P1DT", "P1H", "PT1D",
		},
	} {
		for _, text := range texts {
			if got, err := ParseDuration(text); got != 0 || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q gave %v, %v; want %q", text, got, err, want)
			}
		}
	}
}

// For text in the standard parser's alphabet the two parsers agree, and only a minus sign makes a duration negative.
func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"1h30m", "-1.5µs", "+-5s", "+0", "1w1d1ns", "2562047h47m16.854775807s", "1.d", "1 hour, and 2 min", "P0Y1W2DT3H4M5,6S"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		if got < 0 && !strings.Contains(text, "-") || err != nil && got != 0 {
			t.Fatalf("%q gave %v, %v", text, got, err)
		}
		// Near the ends of the range the standard parser also takes sums that have wrapped.
		if strings.Trim(text, "+-.0123456789nuµμmsh") != "" || errors.Is(err, errOverflow) || errors.Is(err, errLongText) {
			return
		}
		if want, wantErr := time.ParseDuration(text); got != want || (err == nil) != (wantErr == nil) {
			t.Fatalf("%q gave %v, %v; the standard parser %v, %v", text, got, err, want, wantErr)
		}
	})
}
