// Package loglimit keeps a failure that is retried from flooding the log.
package loglimit

import (
	"maps"
	"sync"
	"time"
)

// repeatWarningAfter is how often a condition that lasts is logged again.
const repeatWarningAfter = time.Minute

// Limiter allows one warning a minute about each subject. The zero value is ready for use.
type Limiter struct {
	mu       sync.Mutex
	loggedAt map[string]time.Time
}

// Allow reports whether a warning about a subject may be logged now. If so, it assumes that the caller logs it.
func (l *Limiter) Allow(subject string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.loggedAt, func(_ string, at time.Time) bool { return time.Since(at) >= repeatWarningAfter })
	if _, recent := l.loggedAt[subject]; recent {
		return false
	}
	if l.loggedAt == nil {
		l.loggedAt = map[string]time.Time{}
	}
	l.loggedAt[subject] = time.Now()
	return true
}

// Forget lets the next warning about a subject through, because its condition has ended.
func (l *Limiter) Forget(subject string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.loggedAt, subject)
}
