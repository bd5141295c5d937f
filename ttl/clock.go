package ttl

import (
	"sync"
	"time"
)

// Stamp is a leader's time, as it goes into a log entry.
type Stamp struct {
	Time Time
	// Epoch counts the resets of the cluster's clock. A stamp from before a
	// reset is ignored after it, or an entry in flight would undo the reset.
	Epoch uint64
}

// Clock is one member's view of the cluster's time.
//
// The replicated clock is the highest stamp in the log, so it stands still while nothing is written. A Clock
// advances it between entries. Invariants:
//
//   - It never reads below the replicated clock that it last observed.
//   - It gives stamps only while the wall clock is trusted: a majority was seen to agree with it, and it has not
//     stepped since. One stamp from the future would expire every record, and then hold time still until the wall
//     clock caught up.
//   - When trust ends, a stamp that did not reach the log is forgotten. Other leaders have not seen it, and it
//     must not come back in a later term.
//   - While trust lasts, stamps never decrease within an epoch. They keep advancing when the wall clock is behind
//     them, so that a TTL keeps its length.
//   - What the monotonic clock gains by running fast is dropped at each ObserveLeader. Otherwise the gain would look as
//     if the wall clock had been set back, and this member would move the cluster's time forward by that gain when it
//     next leads.
//
// The simpler max(wall, replicated) fails the fourth point: with every machine set back an hour, nothing would
// expire for an hour.
type Clock struct {
	source    Source
	maxOffset time.Duration

	mu    sync.Mutex
	epoch uint64
	// replicated is the latest time in the log, in microseconds.
	replicated int64
	// logged is the latest time seen in the log, and stamped is the latest that Stamp has returned.
	logged, stamped anchor
	// leader is the answer to the latest request that ObserveLeader was given, which began at leaderAsked. It is zero if
	// there has been none in this epoch.
	leader      anchor
	leaderAsked time.Duration
	trusted     *Reading // the reading that a majority agreed with; nil if none
}

// anchor pairs a cluster time, in microseconds, with the monotonic time at which it was current.
type anchor struct {
	micros int64
	at     time.Duration
}

const (
	// While a Clock is slightly ahead of the wall clock, it runs slower by one part in slew. Otherwise a leader
	// with a fast clock would leave the cluster's time ahead for ever.
	slew = 16
	// maxAlarm keeps far deadlines within the range of a time.Duration.
	maxAlarm = 24 * time.Hour
)

// NewClock returns an untrusted Clock. Members whose wall clocks are within
// maxOffset of each other count as agreeing.
func NewClock(source Source, maxOffset time.Duration) *Clock {
	start := anchor{at: source.Read().Mono}
	return &Clock{source: source, maxOffset: maxOffset, logged: start, stamped: start}
}

// Read returns the machine's own clocks.
func (c *Clock) Read() Reading { return c.source.Read() }

// Epoch returns the epoch of the last Stamp observed.
func (c *Clock) Epoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// Observe takes note of the replicated clock, after an entry has applied.
func (c *Clock) Observe(replicated Stamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.source.Read()
	seen := anchor{micros(replicated.Time), now.Mono}
	if replicated.Epoch != c.epoch {
		c.epoch, c.logged, c.stamped, c.leader = replicated.Epoch, seen, seen, anchor{}
	}
	c.advance(now)
	c.replicated, c.logged.micros = seen.micros, max(c.logged.micros, seen.micros)
}

// RequestStart is the moment at which a member began a request for the leader's time.
type RequestStart struct {
	epoch uint64
	at    time.Duration
}

// BeginRequest returns the present moment, for ObserveLeader.
func (c *Clock) BeginRequest() RequestStart {
	c.mu.Lock()
	defer c.mu.Unlock()
	return RequestStart{c.epoch, c.source.Read().Mono}
}

// ObserveLeader takes note of the time that the leader gave in answer to a request. If this member has extrapolated
// a later time than the leader can have reached, its own time is lowered to that limit.
func (c *Clock) ObserveLeader(asked RequestStart, leader Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if asked.epoch != c.epoch {
		return
	}
	now := c.source.Read()
	// The latest answer counts, and not the highest, since a time that has not reached the log can be taken back.
	if c.advance(now); asked.at >= c.leaderAsked {
		c.leader, c.leaderAsked = anchor{micros(leader), now.Mono}, asked.at
	}
	// The leader's time was cut to the millisecond.
	limit := max(micros(leader+1)+(now.Mono-asked.at).Microseconds(), c.replicated)
	if c.logged.micros = min(c.logged.micros, limit); c.trusted == nil {
		c.stamped.micros = min(c.stamped.micros, limit)
	}
}

// advance moves both anchors to the present, which makes the slewing so far permanent. extrapolate applies no slew
// while the wall clock is far behind, so without this, setting the wall clock back would cancel the slewing since the
// anchor was made.
func (c *Clock) advance(now Reading) {
	c.logged = anchor{c.extrapolate(c.logged, now), now.Mono}
	c.stamped = anchor{c.extrapolate(c.stamped, now), now.Mono}
}

// Trust records that a majority agreed with the wall clock as it read at r.
func (c *Clock) Trust(r Reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trusted = &r
}

// Distrust withdraws Trust. A leader calls it at the start and at the end of its term.
func (c *Clock) Distrust() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trusted, c.stamped = nil, c.logged
}

// Stamp returns the cluster's time, or false if the wall clock has to be
// checked against a majority first.
func (c *Clock) Stamp() (Stamp, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.source.Read()
	if !c.wallIsTrusted(now) {
		return Stamp{}, false
	}
	c.advance(now)
	c.stamped = anchor{c.estimate(now), now.Mono}
	return Stamp{Time: millis(c.stamped.micros), Epoch: c.epoch}, true
}

// Ahead returns the wall clock and how far the cluster's time has been left
// ahead of it, beyond what skew between members explains. It returns 0 if the
// time is not ahead, or if the wall clock is not trusted.
func (c *Clock) Ahead() (wall Time, by time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.source.Read()
	by = time.UnixMicro(c.estimate(now)).Sub(now.Wall)
	if !c.wallIsTrusted(now) || by <= c.skew() {
		by = 0
	}
	return At(now.Wall), by
}

// Estimate returns the cluster's time as well as this member can tell alone.
func (c *Clock) Estimate() Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return millis(c.estimate(c.source.Read()))
}

// LeaderTime returns the cluster's time as the leader last reported it, plus the monotonic time since. Unlike Estimate,
// it does not follow a step of this member's wall clock, and so it also misses a suspend until the leader's next
// answer. Before the first answer, it is Estimate.
func (c *Clock) LeaderTime() Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.source.Read()
	if c.leader == (anchor{}) {
		return millis(c.estimate(now))
	}
	return millis(max(c.extrapolate(c.leader, now), c.extrapolate(c.logged, now)))
}

// Alarm returns a channel that is ready when the cluster's time should have reached t. It may be ready early, and
// it does not notice a step of the wall clock.
func (c *Clock) Alarm(t Time) (ring <-chan time.Time, cancel func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.source.Read()
	wait := min(micros(t)-c.estimate(now), maxAlarm.Microseconds())
	return c.source.Alarm(now.Mono + time.Duration(max(wait, 0))*time.Microsecond)
}

// skew is the largest difference between the wall clocks of two leaders, if each has agreed with a majority.
func (c *Clock) skew() time.Duration { return 2 * c.maxOffset }

// wallIsTrusted reports whether a majority has agreed with the wall clock, and the wall clock has since kept within a
// tenth of maxOffset of the monotonic clock. A larger difference counts as a step.
func (c *Clock) wallIsTrusted(now Reading) bool {
	if c.trusted == nil {
		return false
	}
	expected := c.trusted.Wall.Add(now.Mono - c.trusted.Mono)
	return now.Wall.Sub(expected).Abs() <= c.maxOffset/10
}

func (c *Clock) estimate(now Reading) int64 {
	return max(now.Wall.UnixMicro(), c.extrapolate(c.logged, now), c.extrapolate(c.stamped, now))
}

// extrapolate returns an anchor's time plus the monotonic time that has passed since, less any slew.
func (c *Clock) extrapolate(a anchor, now Reading) int64 {
	elapsed := now.Mono.Microseconds() - a.at.Microseconds()
	if lead := a.micros + elapsed - now.Wall.UnixMicro(); lead > 0 && lead <= c.skew().Microseconds() {
		elapsed -= min(elapsed/slew, lead)
	}
	return a.micros + elapsed
}

func micros(t Time) int64      { return int64(t) * 1000 }
func millis(micros int64) Time { return Time(micros / 1000) }
