package ttl

import (
	"errors"
	"strings"
	"time"
)

// A number in a field is taken for a time only from 1990 on. A smaller one is
// far more likely a duration, a zero, or seconds where milliseconds were meant,
// and reading it as a time would delete its record.
const (
	earliestNumber Time = 631_152_000_000
	// latestGuess ends the range, in the year 2300, in which seconds and
	// milliseconds are told apart by size.
	latestGuess Time = 10_413_792_000_000
)

// Each error of this file is worded to follow "the rule needs", which the caller puts before it.
var (
	errNotSeconds = errors.New("Unix seconds between the years 1990 and 9999")      //nolint:staticcheck // A proper noun.
	errNotMillis  = errors.New("Unix milliseconds between the years 1990 and 9999") //nolint:staticcheck // A proper noun.
	errNoGuess    = errors.New("a time, and takes a number for one only as Unix seconds or milliseconds between the years 1990 and 2300")
	errNotRFC3339 = errors.New("an RFC 3339 time with a zone, such as 2030-01-01T00:00:00Z")
	errUnsetTime  = errors.New("a time that has been set, which the zero time has not")
	errFarTime    = errors.New("a time up to the year 9999")
)

// inRange converts Unix milliseconds to a Time, or returns refusal if they are NaN or out of range. It adds half a
// microsecond first, because a float64 can hold a whole millisecond as slightly less.
func inRange(millis float64, end Time, refusal error) (Time, error) {
	if millis += 0.0005; millis >= float64(earliestNumber) && millis < float64(end) {
		return Time(millis), nil
	}
	return 0, refusal
}

// toMillis converts seconds to milliseconds. The explicit conversion forces the product to be rounded. Some
// processors would otherwise fuse it with the addition in inRange, and replicas could differ by a millisecond.
func toMillis(seconds float64) float64 { return float64(seconds * 1000) }

// FromSeconds reads Unix seconds.
func FromSeconds(n float64) (Time, error) { return inRange(toMillis(n), Never, errNotSeconds) }

// FromMillis reads Unix milliseconds.
func FromMillis(n float64) (Time, error) { return inRange(n, Never, errNotMillis) }

// FromNumber reads Unix seconds or milliseconds, whichever is plausible.
func FromNumber(n float64) (Time, error) {
	if t, err := inRange(toMillis(n), latestGuess, errNoGuess); err == nil {
		return t, nil
	}
	return inRange(n, latestGuess, errNoGuess)
}

// FromDate reads a value of the type date. Unlike a number, a date cannot be a duration or be in the wrong
// unit, so a date before 1990 is accepted.
func FromDate(millis int64) (Time, error) {
	// Go's zero time is refused in any time zone, so the limit is a day after it.
	const unset = zero + 24*60*60*1000
	switch t := Time(millis); {
	case t < unset:
		return 0, errUnsetTime
	case t >= Never:
		return 0, errFarTime
	default:
		return t, nil
	}
}

// FromText reads an RFC 3339 time, in which a space may stand for the T.
func FromText(text string) (Time, error) {
	const longest, separator = 64, len("2006-01-02")
	if len(text) > longest || len(text) <= separator {
		return 0, errNotRFC3339
	}
	if text[separator] == ' ' {
		text = text[:separator] + "T" + text[separator+1:]
	}
	t, err := time.ParseInLocation(time.RFC3339, strings.ToUpper(text), time.UTC)
	if err != nil {
		return 0, errNotRFC3339
	}
	return FromDate(t.UnixMilli())
}

// dynamoOldest is five years. DynamoDB does not expire an item whose time is further in the past than that.
const dynamoOldest Time = (5*365 + 1) * 24 * 60 * 60 * 1000

var (
	errLooksLikeMillis = errors.New("Unix seconds, and this looks like milliseconds") //nolint:staticcheck // A proper noun.
	errLongAgo         = errors.New("Unix seconds no more than five years back")      //nolint:staticcheck // A proper noun.
)

// FromRecentSeconds reads Unix seconds by DynamoDB's rules, as of a given time. It refuses a time more than five
// years before asOf, and a number that looks like milliseconds.
func FromRecentSeconds(n float64, asOf Time) (Time, error) {
	if toMillis(n) < float64(asOf-dynamoOldest) {
		return 0, errLongAgo
	}
	if _, err := inRange(n, latestGuess, errNoGuess); err == nil {
		return 0, errLooksLikeMillis
	}
	return FromSeconds(n)
}
