package humantime

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/ttl"
)

var (
	unixTime = regexp.MustCompile(`^@?(\d{1,20}(?:\.\d{1,9})?)$`)
	zoneName = regexp.MustCompile(`^(.+) ([A-Za-z]{2,5}|[A-Za-z]+/[A-Za-z_/-]+)$`)
)

// ParseTime reads one time that has to be clear by itself: any spelling that a
// [Reader] takes without a zone or an order of its own, or Unix seconds or
// milliseconds within the years that a rule accepts.
func ParseTime(text string) (time.Time, error) {
	const example = "2030-01-31T12:00:00Z"
	text = strings.TrimSpace(text)
	t, err := new(Reader).Parse(text)
	number := unixTime.FindStringSubmatch(text)
	doubt, ambiguous := errors.AsType[*AmbiguousError](err)
	switch {
	case err == nil:
		return t, nil
	case ambiguous && doubt.Order:
		return t, fmt.Errorf("%w; put the year first and end with a zone, as RFC 3339 does: %s", err, example)
	case ambiguous:
		wall, _ := (&Reader{Zone: time.UTC}).Parse(text) // Only the zone was missing.
		return t, fmt.Errorf("%w; add one as RFC 3339 does: %[2]sZ for UTC, or an offset such as %[2]s+01:00", err, wall.Format("2006-01-02T15:04:05.999"))
	case number != nil:
		return parseUnix(number[1])
	case !errors.Is(err, ErrNotTime):
		return t, err
	}
	if m := zoneName.FindStringSubmatch(text); m != nil && LooksLikeTime(m[1]) {
		return t, fmt.Errorf("a name such as %.40s does not always mean the same offset; end the time with Z for UTC, or with an offset such as +01:00", m[2])
	}
	return t, fmt.Errorf("give a time with a zone, up to the year 9999, such as %s or '2030-01-31 13:00 +01:00', or Unix seconds", example)
}

func parseUnix(number string) (time.Time, error) {
	n, _ := strconv.ParseFloat(number, 64) // The pattern admits only numbers that fit.
	at, err := ttl.FromNumber(n)
	if err != nil {
		return time.Time{}, errors.New("a number is read as Unix seconds or milliseconds, and has to lie between the years 1990 and 2300")
	}
	return at.Std(), nil
}
