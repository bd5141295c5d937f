package expr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// dateTextOperators returns the operators that write and read dates as text.
func dateTextOperators() map[string]operator {
	return map[string]operator{
		"$dateToString":   {names: []string{"date", "format", "timezone", "onNull"}, min: 1, lazy: withFallbacks("$dateToString", dateToString)},
		"$dateFromString": {names: []string{"dateString", "format", "timezone", "onNull", "onError"}, min: 1, lazy: withFallbacks("$dateFromString", dateFromString)},
	}
}

// withFallbacks adapts an operator that takes an input, a format and a zone, then onNull, and perhaps onError. If the
// input is null or missing, the result is the value of onNull. If apply returns an error, the result is the value of
// onError.
func withFallbacks(name string, apply func(*call) (bson.RawValue, error)) func(*Scope, []Expression) bson.RawValue {
	const onNull, onError = 3, 4
	return func(s *Scope, arguments []Expression) bson.RawValue {
		c, hasNull := &call{Scope: s, name: name, args: make([]bson.RawValue, onNull)}, false
		for i, e := range arguments[:onNull] {
			if e != nil {
				c.args[i] = e(s)
				hasNull = hasNull || value.Nullish(c.args[i])
			}
		}
		switch {
		case value.Nullish(c.args[0]):
			return orNull(s, arguments[onNull])
		case hasNull || !s.Spend(parseWork+stepWork*(len(c.args[0].Value)+len(c.args[1].Value))):
			return value.Null
		}
		result, err := apply(c)
		switch {
		case err == nil:
			return result
		case len(arguments) > onError && arguments[onError] != nil:
			return arguments[onError](s)
		}
		return c.refuse(code.ConversionFailure, "cannot convert %s: %v", describe(c.args[0]), err)
	}
}

// numericSpecifiers describes each specifier of a format that stands for a number: the key in dateParts of the part
// that it stands for, and its number of digits.
var numericSpecifiers = map[byte]struct {
	part   string
	digits int
}{
	'Y': {"$year", 4}, 'm': {"$month", 2}, 'd': {"$dayOfMonth", 2}, 'H': {"$hour", 2}, 'M': {"$minute", 2}, 'S': {"$second", 2},
	'L': {"$millisecond", 3}, 'j': {"$dayOfYear", 3}, 'w': {"$dayOfWeek", 1}, 'U': {"$week", 2},
	'G': {"$isoWeekYear", 4}, 'V': {"$isoWeek", 2}, 'u': {"$isoDayOfWeek", 1},
}

// specifier matches a specifier, or a % at the end of a format.
var specifier = regexp.MustCompile(`(?s)%.?`)

// format returns the argument that is a format, whose specifiers must be among the allowed letters.
func (c *call) format(allowed string) string {
	format := c.text(1, 18533)
	for _, found := range specifier.FindAllString(format, -1) {
		if len(found) != 2 || !strings.Contains(allowed+"%", found[1:]) {
			c.refuse(18536, "does not take %q in its format", found)
			return ""
		}
	}
	return format
}

func dateToString(c *call) (bson.RawValue, error) {
	t, format := c.date(0).In(c.zone(2)), "%Y-%m-%dT%H:%M:%S.%L"
	if c.has(1) {
		format = c.format("YmdHMSLjwUGVubBzZ")
	} else if t.Location() == time.UTC {
		format += "Z"
	}
	if t.Year() < 0 || t.Year() > 9999 {
		return c.refuse(18537, "takes a year from 0 to 9999"), nil
	}
	return value.Text(specifier.ReplaceAllStringFunc(format, func(found string) string {
		if numeric, ok := numericSpecifiers[found[1]]; ok {
			return fmt.Sprintf("%0*d", numeric.digits, dateParts[numeric.part](t))
		}
		if _, offset := t.Zone(); found == "%Z" {
			return strconv.Itoa(offset / 60)
		}
		return t.Format(map[string]string{"%b": "Jan", "%B": "January", "%z": "-0700", "%%": "%"}[found])
	})), nil
}

func dateFromString(c *call) (bson.RawValue, error) {
	var format string
	var zone *time.Location
	if c.has(1) {
		format = c.format("YmdHMSLjGVubBzZ")
	}
	if c.has(2) {
		zone = c.zone(2)
	}
	text, isText := c.args[0].StringValueOK()
	if !isText {
		return c.args[0], errors.New("it is not a string")
	}
	t, err := parseDate(text, format, zone)
	return value.Date(t.UnixMilli()), err
}

// usualFormats are tried in turn for a date that comes without a format.
var usualFormats = func() (formats []string) {
	for _, day := range []string{"%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%B %d, %Y", "%B %d %Y", "%d %B %Y"} {
		formats = append(formats, day)
		for _, clock := range []string{"%H:%M:%S.%L", "%H:%M:%S", "%H:%M"} {
			formats = append(formats, day+"T"+clock+"%z", day+"T"+clock, day+" "+clock+"%z", day+" "+clock+" %z", day+" "+clock)
		}
	}
	return formats
}()

// parseDate reads a date in a format or, if that is empty, in any of the usual formats. zone is the time zone of a
// text that names none, and nil means UTC.
func parseDate(text, format string, zone *time.Location) (time.Time, error) {
	formats := []string{format}
	if format == "" {
		text, formats = strings.TrimSpace(text), usualFormats
	}
	for _, format := range formats {
		if fields := scanDate(text, format); fields != nil {
			return fields.time(zone)
		}
	}
	return time.Time{}, errors.New("it does not have the format of a date, or the format given")
}

// dateFields has the text of each part of a date, by the letter of its specifier.
type dateFields map[byte]string

// fieldPatterns match the text of each specifier at the start of a string.
var fieldPatterns = func() map[byte]*regexp.Regexp {
	patterns := map[byte]string{
		'Y': `\d{4}`, 'G': `\d{4}`, 'L': `\d{1,9}`, 'b': `[[:alpha:]]{3,9}`, 'B': `[[:alpha:]]{3,9}`,
		'z': `Z|UTC|GMT|[+-]\d\d(:?\d\d)?`, 'Z': `[+-]?\d{1,4}`, '%': `%`,
	}
	for letter, numeric := range numericSpecifiers {
		patterns[letter] = cmp.Or(patterns[letter], fmt.Sprintf(`\d{1,%d}`, numeric.digits))
	}
	compiled := map[byte]*regexp.Regexp{}
	for letter, pattern := range patterns {
		compiled[letter] = regexp.MustCompile(`^(` + pattern + `)`)
	}
	return compiled
}()

// scanDate splits a text by a valid format. It returns nil if the text does not have that format.
func scanDate(text, format string) dateFields {
	fields := dateFields{}
	for {
		literal, rest, more := strings.Cut(format, "%")
		var matches bool
		if text, matches = strings.CutPrefix(text, literal); !matches || !more && text != "" {
			return nil
		}
		if !more {
			return fields
		}
		found := fieldPatterns[rest[0]].FindString(text)
		if found == "" {
			return nil
		}
		fields[rest[0]], text, format = found, text[len(found):], rest[1:]
	}
}

// number returns a field's number, or a default if the format has no such field.
func (f dateFields) number(letter byte, otherwise int) int {
	if n, err := strconv.Atoi(f[letter]); err == nil {
		return n
	}
	return otherwise
}

func (f dateFields) time(zone *time.Location) (time.Time, error) {
	if zone != nil && f['z']+f['Z'] != "" {
		return time.Time{}, errors.New("it names a zone, and a timezone is given too")
	}
	if zone = cmp.Or(zone, time.FixedZone("", 60*f.number('Z', 0))); f['z'] != "" {
		zone = parseZone(f['z'])
	}
	year, month, day := f.number('Y', 0), time.Month(f.number('m', 0)), f.number('d', 0)
	for candidate, name := time.January, f['b']+f['B']; candidate <= time.December; candidate++ {
		if strings.EqualFold(name, candidate.String()) || strings.EqualFold(name, candidate.String()[:3]) {
			month = candidate
		}
	}
	hour, minute, second := f.number('H', 0), f.number('M', 0), f.number('S', 0)
	isValid := zone != nil && hour < 24 && minute < 60 && second < 60
	switch {
	case f['G'] != "":
		year, month = f.number('G', 0), time.January
		day = isoDayOfJanuary(year, f.number('V', 1), f.number('u', 1))
	case f['Y'] != "" && f['j'] != "":
		month, day = time.January, f.number('j', 1)
	default:
		normalized := time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
		isValid = isValid && f['Y'] != "" && normalized.Month() == month && normalized.Day() == day
	}
	if !isValid {
		return time.Time{}, errors.New("a part of the date is missing or out of range")
	}
	millis, _ := strconv.Atoi((f['L'] + "000")[:3]) // This cannot fail, since the text has only digits.
	return time.Date(year, month, day, hour, minute, second, millis*int(time.Millisecond), zone), nil
}
