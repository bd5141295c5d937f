package ttl

import (
	"sync"
	"time"
)

// Manual is a Source that stands still until it is advanced.
type Manual struct {
	mu     sync.Mutex
	now    Reading
	alarms map[chan time.Time]time.Duration
}

// NewManual returns clocks that stand at start.
func NewManual(start time.Time) *Manual {
	return &Manual{now: Reading{Wall: start.Round(0)}, alarms: map[chan time.Time]time.Duration{}}
}

// Read implements Source.
func (m *Manual) Read() Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now
}

// Boot implements Source.
func (m *Manual) Boot() Boot { return Boot{Since: m.Read().Mono} }

// Alarm implements Source.
func (m *Manual) Alarm(at time.Duration) (<-chan time.Time, func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ring := make(chan time.Time, 1)
	m.alarms[ring] = at
	m.fireDueAlarms()
	return ring, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.alarms, ring)
	}
}

// Advance lets d pass on both clocks.
func (m *Manual) Advance(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now = Reading{Wall: m.now.Wall.Add(d), Mono: m.now.Mono + d}
	m.fireDueAlarms()
}

func (m *Manual) fireDueAlarms() {
	for ring, at := range m.alarms {
		if at <= m.now.Mono {
			ring <- m.now.Wall
			delete(m.alarms, ring)
		}
	}
}
