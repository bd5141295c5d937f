package expr

import (
	"math"
	"time"
)

// unit is a unit of time. Exactly one of its fields is set, since days and months vary in length.
type unit struct{ millis, days, months int64 }

var units = map[string]unit{
	"millisecond": {millis: 1}, "second": {millis: 1000}, "minute": {millis: 60_000}, "hour": {millis: 3_600_000},
	"day": {days: 1}, "week": {days: 7}, "month": {months: 1}, "quarter": {months: 3}, "year": {months: 12},
}

const secondsInDay = 24 * 60 * 60

// fits reports whether a duration of amount units is within the range of dates.
func (u unit) fits(amount int64) bool {
	// The divisor is the length of the unit in milliseconds, with 31 days to a month.
	limit := math.MaxInt64 / (u.millis + (u.days+31*u.months)*secondsInDay*1000)
	return -limit <= amount && amount <= limit
}

// add adds units to a time. Days and months keep the time of day in its zone, and a day beyond the end of the new
// month becomes that month's last day.
func (u unit) add(t time.Time, amount int64) time.Time {
	if millis := amount * u.millis; u.millis != 0 {
		return time.Unix(t.Unix()+millis/1000, int64(t.Nanosecond())+millis%1000*int64(time.Millisecond))
	}
	year, month, day := t.Date()
	month += time.Month(amount * u.months)
	lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return time.Date(year, month, min(day, lastDay)+int(amount*u.days), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location())
}

// count returns how many units have begun between a fixed time and t, by the calendar of t's zone.
func (u unit) count(t time.Time, startOfWeek time.Weekday) int64 {
	_, offset := t.Zone()
	switch {
	case u.months != 0:
		return floorDiv(12*int64(t.Year())+int64(t.Month()-time.January), u.months)
	case u.days != 0:
		// The first of January 1970 was a Thursday.
		return floorDiv(floorDiv(t.Unix()+int64(offset), secondsInDay)+int64(time.Thursday-startOfWeek), u.days)
	}
	// Only the part of the zone's offset that is less than one unit is added, such as the 30 minutes of +05:30 for
	// hours. So a change of the offset by whole units does not change the count.
	return floorDiv(t.UnixMilli()+int64(offset)*1000%u.millis, u.millis)
}

// truncate returns the start of the bin of size units that holds t. As in MongoDB, the bins are counted from the start
// of the year 2000 in t's zone or, for weeks, from the first startOfWeek of that year.
func (u unit) truncate(t time.Time, size int64, startOfWeek time.Weekday) time.Time {
	origin := time.Date(2000, time.January, 1, 0, 0, 0, 0, t.Location())
	if u.days > 1 {
		origin = origin.AddDate(0, 0, int(startOfWeek-origin.Weekday()+7)%7)
	}
	passed := u.count(t, startOfWeek) - u.count(origin, startOfWeek)
	return u.add(origin, floorDiv(passed, size)*size)
}

// floorDiv divides by a positive number, and rounds down.
func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
