package ttl

import (
	"errors"
	"time"
)

// Time is an instant on the cluster's clock, in milliseconds since 1970.
type Time int64

const (
	// Never is the deadline of a record that has none. It is the first instant
	// of the year 10000, so that the earliest of several deadlines is their min.
	Never Time = 253_402_300_800_000
	// zero is Go's zero time, which is always a mistake as a deadline.
	zero Time = -62_135_596_800_000
)

var (
	errNotPositive = errors.New("a TTL must be above zero; to remove a record now, delete it")
	errTooLate     = errors.New("the deadline is after the year 9999; for a record that stays, give none")
	errZeroTime    = errors.New("the deadline is the zero time (0001-01-01), which usually means that it was never set")
)

// At returns the millisecond in which t falls.
func At(t time.Time) Time { return Time(t.UnixMilli()) }

// Std returns t as a time.Time in UTC.
func (t Time) Std() time.Time { return time.UnixMilli(int64(t)).UTC() }

// Due reports whether a record with the given deadline is absent at now.
func Due(deadline, now Time) bool { return deadline <= now }

// CheckTTL refuses a TTL, in milliseconds, that is not positive or is too long to give a deadline.
func CheckTTL(millis int64) error {
	switch {
	case millis <= 0:
		return errNotPositive
	case millis >= int64(Never):
		return errTooLate
	}
	return nil
}

// CheckDeadline refuses an absolute deadline that is out of range. One in the
// past is in range.
func CheckDeadline(deadline Time) error {
	switch {
	case deadline <= zero:
		return errZeroTime
	case deadline >= Never:
		return errTooLate
	}
	return nil
}

// After returns the deadline of a TTL, in milliseconds, that starts at now.
func After(now Time, millis int64) (Time, error) {
	if err := CheckTTL(millis); err != nil {
		return 0, err
	}
	deadline := now + Time(millis)
	return deadline, CheckDeadline(deadline)
}

// Slot returns the time under which the expiry index lists a record that is written at now. That is its deadline,
// unless the deadline has already passed. Such a record is listed at now, so that it does not land far behind the
// sweeper, among entries that are already deleted.
func Slot(deadline, now Time) Time { return max(deadline, now) }
