package humantime

import (
	"strings"
	"testing"
	"time"
)

var spellings = []string{
	"2040-03-01T09:30:00Z", "2040-03-01t09:30:00z", "2040-03-01 09:30:00Z", "2040-03-01T09:30Z", " 2040-03-01 09:30 UTC\n",
	"2040-03-01T10:30:00+0100", "2040-03-01 10:30:00+01", "2040-03-01 04:30 -05:00", "2040-03-01 10:30:00 +0100 CET", "2040/03/01 9:30 am GMT",
	"20400301T093000Z", "20400301T1030+0100", "01.03.2040 09:30Z", "1 March 2040 09:30 UTC", "Thu, 01 Mar 2040 09:30:00 GMT",
	"Thu Mar  1 09:30:00 UTC 2040", "Thu Mar  1 09:30:00 AM UTC 2040", "2214207000", "@2214207000", "2214207000.000", "2214207000000",
}

func TestParseTime(t *testing.T) {
	want := time.Date(2040, 3, 1, 9, 30, 0, 0, time.UTC)
	for _, text := range spellings {
		if got, err := ParseTime(text); !got.Equal(want) || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestTimeThatIsUnclearIsRefused(t *testing.T) {
	for want, texts := range map[string][]string{
		"time zone; add one as RFC 3339 does: 2040-03-01T09:30:00Z for UTC": {"2040-03-01 09:30", "2040-03-01T09:30:00", "20400301T0930"},
		"2040-03-01T00:00:00Z for UTC":                                      {"2040-03-01", "20400301"},
		"the order of day and month":                                        {"01/03/2040 09:30Z", "01/03/2040", "25/03/40 09:30Z"},
		"does not always mean the same offset":                              {"2040-03-01 09:30 CST", "2040-03-01 09:30 Europe/Berlin"},
		"between the years 1990 and 2300":                                   {"0", "3600", "2040", "20400301093000", "2214207000000000"},
		"not a day of the calendar":                                         {"2040-02-30T09:30Z"},
		"give a time with a zone":                                           {"", "tomorrow", "09:30Z", "-1", "1e10", "2040-03-01T25:00Z", "10000-01-01T00:00:00Z"},
	} {
		for _, text := range texts {
			if got, err := ParseTime(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q gave %v, %v; want %q", text, got, err, want)
			}
		}
	}
}

// RFC 3339 keeps its meaning, and a time that is accepted does not depend on a zone that it does not name.
func FuzzParseTime(f *testing.F) {
	for _, seed := range spellings {
		f.Add(seed)
	}
	elsewhere := Reader{Zone: time.FixedZone("", 5*3600)}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseTime(text)
		if want, wantErr := time.Parse(time.RFC3339, strings.ToUpper(text)); wantErr == nil && (err != nil || !got.Equal(want)) {
			t.Fatalf("%q gave %v, %v; want %v", text, got, err, want)
		}
		if err != nil || unixTime.MatchString(strings.TrimSpace(text)) {
			return
		}
		if other, err := elsewhere.Parse(strings.TrimSpace(text)); err != nil || !other.Equal(got) {
			t.Fatalf("%q gave %v, and in another zone %v, %v", text, got, other, err)
		}
	})
}
