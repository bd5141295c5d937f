package datadir

import (
	"fmt"
	"time"
)

const (
	testClockFile = "clock.json"
	// testClockFormat is the lowest format of a directory with a test clock. A release that knows nothing of test
	// clocks therefore refuses the directory.
	testClockFormat = 2
)

// TestClock is the saved state of a test clock.
type TestClock struct {
	Time time.Time `json:"time"`
	// Requests are the latest requests to advance the clock, oldest first.
	Requests []ClockRequest `json:"requests,omitempty"`
}

// ClockRequest is a request that has advanced the test clock. It is kept so that a retry does not advance the clock
// again.
type ClockRequest struct {
	ID []byte        `json:"id"`
	By time.Duration `json:"by"`
}

// HasTestClock reports whether the member's directory was created with a test clock.
func (m Member) HasTestClock() bool { return !m.TestClockStart.IsZero() }

// WithTestClock returns the member with a test clock that starts at start. version is this release's version.
func (m Member) WithTestClock(start time.Time, version string) Member {
	m.TestClockStart = start.UTC().Truncate(time.Millisecond)
	return m.WithFormat(testClockFormat, version)
}

// ChooseClock returns the member with a test clock if test is set, and with the real clock otherwise. Only a
// directory that has never held anything can be given a test clock, which starts at now. For any other directory,
// ChooseClock fails unless test matches the clock that the directory has.
func (d *Dir) ChooseClock(m Member, test bool, now time.Time, version string) (Member, error) {
	switch {
	case test == m.HasTestClock():
		return m, nil
	case !test:
		return m, fmt.Errorf("the data directory %s has a test clock, so its times are not real; give --test-clock, or another --data", d)
	case m.Name != "" || exists(d.StatePath()):
		return m, fmt.Errorf("the data directory %s was not created with --test-clock, and advancing its clock would expire real records; "+
			"give a new or empty directory as --data", d)
	}
	return m.WithTestClock(now, version), nil
}

// TestClock returns the state of a member's test clock.
func (d *Dir) TestClock(m Member) (TestClock, error) {
	saved := TestClock{Time: m.TestClockStart}
	if _, err := d.read(testClockFile, &saved); err != nil {
		return saved, fmt.Errorf("the data directory %s is damaged: %w; start again with a new one", d, err)
	}
	return saved, nil
}

// SaveTestClock replaces the state of the test clock, durably.
func (d *Dir) SaveTestClock(c TestClock) error { return d.write(testClockFile, c) }
