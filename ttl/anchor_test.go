package ttl

import (
	"testing"
	"time"
)

// steppedWall is a Manual whose wall clock can be set apart from it.
type steppedWall struct {
	*Manual
	offset time.Duration
}

func (s *steppedWall) Read() Reading {
	r := s.Manual.Read()
	r.Wall = r.Wall.Add(s.offset)
	return r
}

func TestClockStaysAboveTheLogWhenAWallClockThatWasBackIsCorrected(t *testing.T) {
	source := &steppedWall{Manual: NewManual(time.Unix(2e9, 0))}
	clock := NewClock(source, 500*time.Millisecond)
	ahead := At(source.Read().Wall) + 200
	clock.Observe(Stamp{Time: ahead})
	source.offset = -time.Hour
	source.Advance(3 * time.Second)
	clock.Observe(Stamp{Time: ahead + 3000})
	source.offset = 0
	if got := clock.Estimate(); got < ahead+3000 {
		t.Fatalf("the clock reads %d ms below the log", ahead+3000-got)
	}
}
