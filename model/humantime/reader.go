package humantime

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// DateOrder says how to read 01/02/2030.
type DateOrder string

// The orders of day, month and year.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
	YearFirst  DateOrder = "ymd"
)

// ErrNotTime means that a text is in none of the known forms. Its message is worded to follow that text.
var ErrNotTime = errors.New("is not a time; write one such as 2030-01-31T12:00:00Z")

// AmbiguousError means that a text could be more than one time.
type AmbiguousError struct {
	Text string
	// Order is set if the order of day and month is unclear, and Zone if the time zone is.
	Order, Zone bool
}

func (e *AmbiguousError) Error() string {
	var unclear []string
	if e.Order {
		unclear = append(unclear, "the order of day and month")
	}
	if e.Zone {
		unclear = append(unclear, "the time zone")
	}
	return fmt.Sprintf("%.60q does not tell %s", e.Text, strings.Join(unclear, " or "))
}

var (
	// A name such as CST means several zones, so clockSyntax allows such a name only after a numeric offset.
	clockSyntax = regexp.MustCompile(`^(.+?)(?:T|,? AT |,? )(\d{1,2}):(\d\d)(?::(\d\d)([.,]\d{1,9})?)? ?([AP]M)? ?` +
		`(Z|UTC|GMT)?(?:([+-])(\d\d?)(?::?(\d\d))?(?: [A-Z]{3,4}| \(.*\))?)?$`)
	// compactClock is ISO 8601 without separators, as in 20300131T120000Z.
	compactClock = regexp.MustCompile(`^(\d{8}T\d\d)(\d\d)(\d\d)?([^\d:].*)?$`)
	// yearLast is what the date command prints, as in Thu Jan 31 12:00:00 UTC 2030.
	yearLast    = regexp.MustCompile(`^([A-Z]{3} [A-Z]{3} \d\d?) (\d\d?:\d\d.*) (\d{4})$`)
	numericDate = regexp.MustCompile(`^(\d{4}|\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d?)\.?$`)
	weekday     = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? `)
	ordinal     = regexp.MustCompile(`(\d)(ST|ND|RD|TH)\b`)
	namedDates  = []string{"2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "2006 Jan 2", "2 Jan 06", "20060102"}
)

// Reader reads times as people and spreadsheets spell them.
type Reader struct {
	// Order and Zone, if set, apply to the times that do not show their own.
	Order DateOrder
	Zone  *time.Location
	// Learn sets dayFirst or monthFirst when it sees a date that is valid only in that order.
	dayFirst, monthFirst bool
}

// timeParts is the text of a time, split into its parts.
type timeParts struct {
	// Either numbers, with separator between them, or date is set.
	numbers   []string
	separator string
	date      time.Time
	clock     time.Duration
	zone      *time.Location
}

func atoi(digits string) int {
	n, _ := strconv.Atoi(digits) // The patterns admit only a few digits, and an empty string gives 0.
	return n
}

func split(text string) (s timeParts, ok bool) {
	const shortest, longest = len("1/2/30"), 80
	if len(text) < shortest || len(text) > longest {
		return s, false
	}
	date := strings.Join(strings.Fields(strings.ToUpper(text)), " ")
	if m := compactClock.FindStringSubmatch(date); m != nil {
		date = m[1] + ":" + m[2] + ":" + cmp.Or(m[3], "00") + m[4]
	} else if m := yearLast.FindStringSubmatch(date); m != nil {
		date = m[1] + " " + m[3] + " " + m[2]
	}
	if m := clockSyntax.FindStringSubmatch(date); m != nil {
		hour, minute, second, half := atoi(m[2]), atoi(m[3]), atoi(m[4]), m[6]
		if hour > 23 || minute > 59 || second > 59 || half != "" && (hour == 0 || hour > 12) || atoi(m[9]) > 14 || atoi(m[10]) > 59 {
			return s, false
		}
		if half != "" {
			hour %= 12
		}
		if half == "PM" {
			hour += 12
		}
		// m[5] is the fraction with its separator. The nine digits after the separator are the nanoseconds.
		s.clock = time.Duration(hour*3600+minute*60+second)*time.Second + time.Duration(atoi((m[5] + "0000000000")[1:10]))
		if m[7] != "" || m[8] != "" {
			// m[8] is the sign of the offset, or empty, so m[8]+"1" reads as 1 or -1.
			s.zone = time.FixedZone("", atoi(m[8]+"1")*(atoi(m[9])*3600+atoi(m[10])*60))
		}
		date = m[1]
	}
	if m := numericDate.FindStringSubmatch(date); m != nil {
		s.numbers, s.separator = []string{m[1], m[3], m[4]}, m[2]
		return s, true
	}
	date = ordinal.ReplaceAllString(weekday.ReplaceAllString(date, ""), "$1")
	date = strings.Join(strings.FieldsFunc(date, func(r rune) bool { return strings.ContainsRune(" ,-./", r) }), " ")
	for _, layout := range namedDates {
		var err error
		if s.date, err = time.Parse(layout, date); err == nil {
			if layout == "2 Jan 06" {
				// A year of two digits is always 20xx here, but time.Parse reads 69 to 99 as 19xx.
				s.date = s.date.AddDate(2000+s.date.Year()%100-s.date.Year(), 0, 0)
			}
			return s, true
		}
	}
	return s, false
}

// LooksLikeTime reports whether a text is probably a time, for a column that nobody has declared as one. It is
// false for 1.2.30 and 20300101, which could be a version and a number.
func LooksLikeTime(text string) bool {
	s, ok := split(text)
	return ok && strings.Trim(text, "0123456789") != "" && (s.numbers == nil || len(s.numbers[0]) == 4 || len(s.numbers[2]) == 4)
}

// Learn looks at one date of a file. If the date is valid only with the day first, or only with the month
// first, Learn remembers that order, which Parse then uses for the file's ambiguous dates.
func (r *Reader) Learn(text string) {
	if s, _ := split(text); s.numbers != nil && len(s.numbers[2]) == 4 {
		first, second := atoi(s.numbers[0]), atoi(s.numbers[1])
		r.dayFirst = r.dayFirst || first > 12 && first <= 31 && second <= 12
		r.monthFirst = r.monthFirst || second > 12 && second <= 31 && first <= 12
	}
}

func (r *Reader) orderOf(s timeParts) DateOrder {
	first, second := atoi(s.numbers[0]), atoi(s.numbers[1])
	switch {
	case len(s.numbers[0]) == 4:
		return YearFirst
	case len(s.numbers[2]) < 4, r.Order == DayFirst, r.Order == MonthFirst:
		return r.Order
	case r.monthFirst && !r.dayFirst:
		return MonthFirst
	case r.dayFirst && !r.monthFirst, first > 12, first == second:
		return DayFirst
	case second > 12:
		return MonthFirst
	case s.separator == ".": // No country puts the month first between dots.
		return DayFirst
	}
	return ""
}

// Parse reads a date, with or without a time of day. Its error may be [ErrNotTime] or an [AmbiguousError].
func (r *Reader) Parse(text string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, strings.ToUpper(text)); err == nil {
		return t, nil
	}
	s, ok := split(text)
	if !ok {
		return time.Time{}, fmt.Errorf("%.60q %w", text, ErrNotTime)
	}
	doubt := AmbiguousError{Text: text}
	if s.numbers != nil {
		order := r.orderOf(s)
		part := func(letter string) string { return s.numbers[strings.Index(string(order), letter)] }
		if order == "" {
			doubt.Order = true
		} else {
			var err error
			year := part("y")
			if len(year) == 2 {
				year = "20" + year
			}
			if s.date, err = time.Parse("2006 1 2", year+" "+part("m")+" "+part("d")); err != nil {
				return time.Time{}, fmt.Errorf("%.60q is not a day of the calendar in the order %s", text, order)
			}
		}
	}
	zone := cmp.Or(s.zone, r.Zone)
	if doubt.Zone = zone == nil; doubt.Zone || doubt.Order {
		return time.Time{}, &doubt
	}
	return inZone(s.date.Add(s.clock), zone), nil
}

// inZone returns the instant at which the clocks of a zone show the date and time of wall, which is given in UTC.
// If a change of the clocks makes two instants possible, it returns the later, so that no record expires early.
func inZone(wall time.Time, zone *time.Location) time.Time {
	offset := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offset(wall.Add(-24*time.Hour)), offset(wall.Add(24*time.Hour))
	if t := wall.Add(-after); offset(t) == after {
		return t
	}
	return wall.Add(-before)
}
