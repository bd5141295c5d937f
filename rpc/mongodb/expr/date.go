package expr

import (
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// dateParts has the function that gives each part of a date, by the name of its operator.
var dateParts = map[string]func(time.Time) int{
	"$year": time.Time.Year, "$dayOfMonth": time.Time.Day, "$dayOfYear": time.Time.YearDay,
	"$hour": time.Time.Hour, "$minute": time.Time.Minute, "$second": time.Time.Second,
	"$month":        func(t time.Time) int { return int(t.Month()) },
	"$millisecond":  func(t time.Time) int { return t.Nanosecond() / int(time.Millisecond) },
	"$dayOfWeek":    func(t time.Time) int { return int(t.Weekday()) + 1 },
	"$week":         func(t time.Time) int { return (t.YearDay() + 6 - int(t.Weekday())) / 7 },
	"$isoDayOfWeek": func(t time.Time) int { return (int(t.Weekday())+6)%7 + 1 },
	"$isoWeek":      func(t time.Time) int { _, week := t.ISOWeek(); return week },
	"$isoWeekYear":  func(t time.Time) int { year, _ := t.ISOWeek(); return year },
}

func dateOperators() map[string]operator {
	named := func(required int, apply func(*call) bson.RawValue, names ...string) operator {
		return operator{names: names, min: required, nullable: true, apply: apply}
	}
	all := map[string]operator{
		"$dateAdd":       named(3, adding(1), "startDate", "unit", "amount", "timezone"),
		"$dateSubtract":  named(3, adding(-1), "startDate", "unit", "amount", "timezone"),
		"$dateDiff":      named(3, dateDiff, "startDate", "endDate", "unit", "timezone", "startOfWeek"),
		"$dateTrunc":     named(2, dateTrunc, "date", "unit", "binSize", "timezone", "startOfWeek"),
		"$dateToParts":   named(1, dateToParts, "date", "timezone", "iso8601"),
		"$dateFromParts": named(0, dateFromParts, slices.Concat(calendarFields, isoFields, clockFields, []string{"timezone"})...),
		"$tsSecond":      unary(func(c *call) bson.RawValue { seconds, _ := c.timestamp(); return value.Long(seconds) }),
		"$tsIncrement":   unary(func(c *call) bson.RawValue { _, counter := c.timestamp(); return value.Long(counter) }),
	}
	for name, part := range dateParts {
		all[name] = operator{parse: func(p *Parser, name string, argument bson.RawValue) (Expression, error) {
			op := unary(func(c *call) bson.RawValue { return value.Int(int64(part(c.date(0).In(c.zone(1))))) })
			if argument.Type != bson.TypeEmbeddedDocument || value.Operator(argument) != "" {
				return p.positional(name, op, argument)
			}
			op.names = []string{"date", "timezone"}
			return p.named(name, op, argument)
		}}
	}
	return all
}

func (c *call) date(i int) time.Time {
	t, isTime := timeOf(c.args[i])
	if !isTime {
		c.wrongType(16006, "a date", c.args[i])
	}
	return t
}

func (c *call) timestamp() (seconds, counter int64) {
	t, i, isTimestamp := c.args[0].TimestampOK()
	if !isTimestamp {
		c.wrongType(5687301, "a timestamp", c.args[0])
	}
	return int64(t), int64(i)
}

// dateOf returns a time as a date, and fails if a date cannot hold it.
func (c *call) dateOf(t time.Time) bson.RawValue {
	if !time.UnixMilli(t.UnixMilli()).Equal(t) {
		return c.refuse(5166406, "has overflowed")
	}
	return value.Date(t.UnixMilli())
}

func (c *call) unit(i int) unit {
	u, known := units[c.text(i, 5439013)]
	if !known {
		c.refuse(code.FailedToParse, "takes a unit from millisecond to year, not %s", describe(c.args[i]))
		return units["day"]
	}
	return u
}

// startOfWeek returns the day of the week that the optional argument i names, or Sunday if it was not
// given.
func (c *call) startOfWeek(i int) time.Weekday {
	if !c.has(i) {
		return time.Sunday
	}
	name := c.text(i, 5439015)
	for day := time.Sunday; day <= time.Saturday; day++ {
		if strings.EqualFold(name, day.String()) || strings.EqualFold(name, day.String()[:3]) {
			return day
		}
	}
	c.refuse(5439016, "takes a day of the week, not %s", describe(c.args[i]))
	return time.Sunday
}

// adding returns the function of $dateAdd for a direction of 1, and that of $dateSubtract for -1.
func adding(direction int64) func(*call) bson.RawValue {
	return func(c *call) bson.RawValue {
		start, u, amount := c.date(0).In(c.zone(3)), c.unit(1), c.long(2, 5166405)
		if !u.fits(amount) {
			return c.refuse(5976500, "cannot take so large an amount")
		}
		return c.dateOf(u.add(start, direction*amount))
	}
}

func dateDiff(c *call) bson.RawValue {
	zone, u, weekday := c.zone(3), c.unit(2), c.startOfWeek(4)
	start, end := u.count(c.date(0).In(zone), weekday), u.count(c.date(1).In(zone), weekday)
	difference, overflowed := value.Subtract.Apply(value.Long(end), value.Long(start))
	if overflowed {
		return c.refuse(5166308, "has overflowed")
	}
	return difference
}

func dateTrunc(c *call) bson.RawValue {
	t, u, size := c.date(0).In(c.zone(3)), c.unit(1), int64(1)
	if c.has(2) {
		size = c.long(2, 5439017)
	}
	if size < 1 || !u.fits(size) {
		return c.refuse(5439018, "takes a binSize above 0, and within the range of dates")
	}
	return c.dateOf(u.truncate(t, size, c.startOfWeek(4)))
}

// These are the fields of $dateToParts and $dateFromParts.
var (
	calendarFields = []string{"year", "month", "day"}
	isoFields      = []string{"isoWeekYear", "isoWeek", "isoDayOfWeek"}
	clockFields    = []string{"hour", "minute", "second", "millisecond"}
)

func dateToParts(c *call) bson.RawValue {
	t, fields := c.date(0).In(c.zone(1)), calendarFields
	if c.has(2) && c.args[2].Type != bson.TypeBoolean {
		return c.wrongType(40521, "true or false for iso8601", c.args[2])
	}
	if value.Truthy(c.args[2]) {
		fields = isoFields
	}
	var out value.Doc
	for _, field := range slices.Concat(fields, clockFields) {
		part := dateParts["$"+field]
		if field == "day" {
			part = time.Time.Day
		}
		out.Add(field, value.Int(int64(part(t))))
	}
	return out.Value()
}

func dateFromParts(c *call) bson.RawValue {
	const calendarAt, isoAt, clockAt, zoneAt = 0, 3, 6, 10
	first, other := calendarAt, isoAt
	if c.has(isoAt) {
		first, other = isoAt, calendarAt
	}
	if !c.has(first) || c.has(other) || c.has(other+1) || c.has(other+2) {
		return c.refuse(40489, "takes either year, month and day, or isoWeekYear, isoWeek and isoDayOfWeek")
	}
	part := func(i, otherwise int) int {
		if !c.has(i) {
			return otherwise
		}
		return c.int(i, 40515)
	}
	year, month, day := part(first, 0), part(first+1, 1), part(first+2, 1)
	if year < 1 || year > 9999 {
		return c.refuse(40523, "takes a year from 1 to 9999")
	}
	if first == isoAt {
		month, day = 1, isoDayOfJanuary(year, month, day)
	}
	t := time.Date(year, time.Month(month), day, part(clockAt, 0), part(clockAt+1, 0), part(clockAt+2, 0), 0, c.zone(zoneAt))
	return c.dateOf(t.Add(time.Duration(part(clockAt+3, 0)) * time.Millisecond))
}

// isoDayOfJanuary returns a day of an ISO 8601 week as a day of January, which may be outside that month.
func isoDayOfJanuary(year, week, weekday int) int {
	// The fourth of January is always in week 1.
	return 4 - dateParts["$isoDayOfWeek"](time.Date(year, time.January, 4, 0, 0, 0, 0, time.UTC)) + 7*(week-1) + weekday
}
