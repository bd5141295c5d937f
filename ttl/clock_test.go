package ttl

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

const maxOffset = 500 * time.Millisecond

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func since(d time.Duration) Time { return At(start.Add(d)) }

// machine is a Manual whose wall clock can step.
type machine struct {
	*Manual
	step time.Duration
}

func (m *machine) Read() Reading {
	r := m.Manual.Read()
	r.Wall = r.Wall.Add(m.step)
	return r
}

func trustedClock() (*Clock, *machine) {
	m := &machine{Manual: NewManual(start)}
	c := NewClock(m, maxOffset)
	c.Trust(c.Read())
	return c, m
}

func wantStamp(t *testing.T, c *Clock, want time.Duration) {
	t.Helper()
	if got, ok := c.Stamp(); !ok || got.Time != since(want) {
		t.Fatalf("the stamp is %v (given: %v), want %v", got.Time.Std().Sub(start), ok, want)
	}
}

func wantNoStamp(t *testing.T, c *Clock) {
	t.Helper()
	if got, ok := c.Stamp(); ok {
		t.Fatalf("a clock in doubt gave the stamp %v", got.Time.Std())
	}
}

func TestOnlyATrustedClockStamps(t *testing.T) {
	m := NewManual(start)
	c := NewClock(m, maxOffset)
	wantNoStamp(t, c)
	c.Trust(c.Read())
	m.Advance(time.Hour)
	wantStamp(t, c, time.Hour)
	c.Distrust()
	wantNoStamp(t, c)
}

func TestAStepForwardThatIsUndoneLeavesNoTrace(t *testing.T) {
	c, m := trustedClock()
	m.step = time.Hour
	wantNoStamp(t, c)
	c.Estimate()
	c.Ahead()
	m.step = 0
	wantStamp(t, c, 0)
}

func TestAStepForwardThatAMajoritySharesIsTimePassing(t *testing.T) {
	c, m := trustedClock()
	m.step = time.Hour
	c.Trust(c.Read())
	wantStamp(t, c, time.Hour)
}

func TestAStepDuringTheCheckVoidsIt(t *testing.T) {
	c, m := trustedClock()
	checked := c.Read()
	m.step = time.Hour
	c.Trust(checked)
	wantNoStamp(t, c)
}

func TestSmallStepsAddUp(t *testing.T) {
	c, m := trustedClock()
	m.step = 40 * time.Millisecond
	wantStamp(t, c, m.step)
	m.step *= 2
	wantNoStamp(t, c)
}

func TestATTLKeepsItsLengthWhenAllClocksAreSetBack(t *testing.T) {
	c, m := trustedClock()
	wantStamp(t, c, 0)
	m.step = -time.Hour
	wantNoStamp(t, c)
	if _, by := c.Ahead(); by != 0 {
		t.Errorf("a wall clock in doubt would lower the cluster's by %v", by)
	}
	c.Trust(c.Read())
	m.Advance(10 * time.Second)
	wantStamp(t, c, 10*time.Second)
	if wall, by := c.Ahead(); by != time.Hour || wall != since(10*time.Second-time.Hour) {
		t.Errorf("ahead of %v by %v, want an hour", wall.Std(), by)
	}
}

func TestTheLeadOfAFasterLeaderIsWornOff(t *testing.T) {
	c, m := trustedClock()
	c.Observe(Stamp{Time: since(400 * time.Millisecond)})
	wantStamp(t, c, 400*time.Millisecond)
	if _, by := c.Ahead(); by != 0 {
		t.Errorf("ordinary skew is reported as %v ahead", by)
	}
	m.Advance(1600 * time.Millisecond)
	wantStamp(t, c, 1900*time.Millisecond)
	m.Advance(8400 * time.Millisecond)
	wantStamp(t, c, 10*time.Second)
}

func TestOnlyANewEpochLowersTheClock(t *testing.T) {
	c, _ := trustedClock()
	c.Observe(Stamp{Time: since(time.Hour)})
	c.Observe(Stamp{Time: since(0)})
	wantStamp(t, c, time.Hour)
	reset := Stamp{Time: since(0), Epoch: 1}
	c.Observe(reset)
	if got, _ := c.Stamp(); got != reset {
		t.Errorf("after a reset the stamp is %+v, want %+v", got, reset)
	}
}

func TestAlarmsRingByTheClustersTime(t *testing.T) {
	c, m := trustedClock()
	c.Observe(Stamp{Time: since(time.Hour)})
	past, _ := c.Alarm(0)
	soon, _ := c.Alarm(since(time.Hour + time.Second))
	never, _ := c.Alarm(Never)
	cancelled, cancel := c.Alarm(since(time.Hour + time.Second))
	cancel()
	m.Advance(999 * time.Millisecond)
	if len(past) != 1 || len(soon) != 0 {
		t.Errorf("a moment early: past rang %d times, soon %d", len(past), len(soon))
	}
	m.Advance(time.Millisecond)
	if len(soon) != 1 || len(never) != 0 || len(cancelled) != 0 {
		t.Errorf("on time: soon rang %d times, never %d, cancelled %d", len(soon), len(never), len(cancelled))
	}
}

func TestStampsNeverFall(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, m := trustedClock()
		var floor Time
		span := func(t *rapid.T, least int64) time.Duration {
			return time.Duration(rapid.Int64Range(least, 5e9).Draw(t, "span"))
		}
		t.Repeat(map[string]func(*rapid.T){
			"advance": func(t *rapid.T) { m.Advance(span(t, 0)) },
			"step":    func(t *rapid.T) { m.step += span(t, -5e9) },
			"trust":   func(*rapid.T) { c.Trust(c.Read()) },
			"observe": func(t *rapid.T) {
				seen := since(m.Read().Mono + span(t, -5e9))
				c.Observe(Stamp{Time: seen})
				floor = max(floor, seen)
			},
			"stamp": func(t *rapid.T) {
				if stamp, ok := c.Stamp(); ok && stamp.Time < floor {
					t.Fatalf("the stamp %d follows %d", stamp.Time, floor)
				} else if ok {
					floor = stamp.Time
				}
			},
			"": func(t *rapid.T) {
				if got := c.Estimate(); got < floor {
					t.Fatalf("the estimate %d follows %d", got, floor)
				}
			},
		})
	})
}

func TestClockStaysAboveTheLogWhenAWallClockThatWasBackIsCorrected(t *testing.T) {
	clock, source := trustedClock()
	ahead := At(source.Read().Wall) + 200
	clock.Observe(Stamp{Time: ahead})
	source.step = -time.Hour
	source.Advance(3 * time.Second)
	clock.Observe(Stamp{Time: ahead + 3000})
	source.step = 0
	if got := clock.Estimate(); got < ahead+3000 {
		t.Fatalf("the clock reads %d ms below the log", ahead+3000-got)
	}
}

func TestALeadThatWasGivenBackDoesNotReturnWhenTheWallClockIsSetBack(t *testing.T) {
	clock, source := trustedClock()
	clock.Observe(Stamp{Time: since(200 * time.Millisecond)})
	source.Advance(2 * time.Second)
	clock.Observe(Stamp{Time: since(2*time.Second + 70*time.Millisecond)})
	before := clock.Estimate()
	source.step = -time.Hour
	if after := clock.Estimate(); after != before || before != since(2*time.Second+75*time.Millisecond) {
		t.Fatalf("the clock has gone from %v to %v", before.Std(), after.Std())
	}
}

func TestWhatAFastClockHasGainedIsDropped(t *testing.T) {
	m := &machine{Manual: NewManual(start)}
	c := NewClock(m, maxOffset)
	c.Observe(Stamp{Time: since(0)})
	// The machine's clocks count a minute while the leader's count 55 s, and its wall clock is then corrected.
	m.Advance(time.Minute)
	c.Observe(Stamp{Time: since(55 * time.Second)})
	c.ObserveLeader(c.BeginRequest(), since(55*time.Second))
	m.step = -5 * time.Second
	c.Trust(c.Read())
	wantStamp(t, c, 55*time.Second+time.Millisecond)
}

func TestLeadersTimeNeverTakesTheClockBelowTheLogOrAStamp(t *testing.T) {
	c, m := trustedClock()
	m.Advance(time.Minute)
	wantStamp(t, c, time.Minute)
	m.step = -time.Hour
	c.Trust(c.Read())
	c.Observe(Stamp{Time: since(30 * time.Second)})
	c.ObserveLeader(c.BeginRequest(), since(0))
	wantStamp(t, c, time.Minute)
	if c.Distrust(); c.Estimate() != since(30*time.Second) {
		t.Errorf("the estimate is %v", c.Estimate().Std().Sub(start))
	}
}

func TestLeaderTimeIgnoresTheWallClock(t *testing.T) {
	c, m := trustedClock()
	beforeReset := c.BeginRequest()
	c.ObserveLeader(c.BeginRequest(), since(0))
	m.Advance(time.Second)
	for _, m.step = range []time.Duration{time.Hour, -time.Hour} {
		if got := c.LeaderTime(); got != since(time.Second) {
			t.Errorf("after a step of %v it is %v", m.step, got.Std().Sub(start))
		}
	}
	c.Observe(Stamp{Time: since(time.Second - time.Hour), Epoch: 1})
	c.ObserveLeader(beforeReset, since(time.Second))
	if got := c.LeaderTime(); got != since(time.Second-time.Hour) {
		t.Errorf("after a reset it is %v", got.Std().Sub(start))
	}
}

func TestLeaderTimeIsTheLatestAnswerAndNotTheHighest(t *testing.T) {
	c, m := trustedClock()
	first := c.BeginRequest()
	c.ObserveLeader(first, since(time.Hour))
	m.Advance(time.Second)
	c.ObserveLeader(c.BeginRequest(), since(time.Second))
	c.ObserveLeader(first, since(time.Hour))
	if got := c.LeaderTime(); got != since(time.Second) {
		t.Errorf("it is %v", got.Std().Sub(start))
	}
}
