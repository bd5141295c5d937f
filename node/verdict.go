package node

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/ttl"
)

// ExpiryState is about the removal of due records, which reads hide in every state.
type ExpiryState int

// The states, least grave first. lapsev1 says what each means.
const (
	KeepingUp ExpiryState = iota
	InvalidValues
	RateLimited
	Paused
	Behind
	ClockTrouble
	NoLeader
	Unknown
)

// Verdict answers whether expiry is working.
type Verdict struct {
	// State is the gravest of all that Summary says, in one line.
	State   ExpiryState
	Summary string
}

// evidence is what a Verdict needs beside the rest of a Status.
type evidence struct {
	self, leader string
	// confirmed is set if the leader has shown that it leads, trusts its clock,
	// and has committed nothing that this member lacks. now is then its time.
	confirmed bool
	now       ttl.Time
	// offsets describes each clock that is too far from this member's.
	offsets     []string
	leaderClock string
	collections []fsm.Summary
	// short names the members that say they are short of space.
	short []string
}

func (s *Status) verdict() Verdict {
	if !s.evidence.confirmed {
		return s.unconfirmed()
	}
	var v Verdict
	var findings []string
	note := func(state ExpiryState, format string, args ...any) {
		v.State, findings = max(v.State, state), append(findings, fmt.Sprintf(format, args...))
	}
	e := s.evidence
	if trouble := e.clockTrouble(); trouble != "" {
		note(ClockTrouble, "%s", trouble)
	}
	if s.BacklogAge >= lateBacklog {
		note(Behind, "the sweeper is %v behind, with %d due", s.BacklogAge.Round(time.Second), e.among(unpaced).backlog)
	}
	if in := e.among(func(c fsm.Summary) bool { return c.Settings.Paused }); in.collections > 0 {
		note(Paused, "the sweep is paused in %s, with %d due", in, in.backlog)
	}
	if in := e.among(e.rateLimited); in.collections > 0 {
		note(RateLimited, "a sweep rate holds back %d due in %s", in.backlog, in)
	}
	if in := e.among(func(c fsm.Summary) bool { return c.Invalid > 0 }); in.collections > 0 {
		note(InvalidValues, "a rule cannot expire %d with an invalid value, in %s (lapse policy invalid %s)", in.invalid, in, in.first)
	}
	switch {
	case len(findings) > 0:
		v.Summary = "working, but " + strings.Join(findings, "; ")
	case s.Backlog > 0:
		// Not "keeping up": the age of a cascade is not known.
		v.Summary = fmt.Sprintf("working, with %d due and being removed", s.Backlog)
	default:
		v.Summary = "keeping up"
	}
	return v
}

// unconfirmed draws nothing from the counts, which may be out of date. Nor can
// a member that is cut off tell what the others do.
func (s *Status) unconfirmed() Verdict {
	e, voters, reached := s.evidence, 0, 0
	for _, m := range s.Members {
		if m.Voter {
			voters++
		}
		if m.Voter && m.Reachable {
			reached++
		}
	}
	serving := slices.ContainsFunc(s.Members, func(m MemberStatus) bool { return m.Healthy })
	switch {
	case voters == 0:
		return Verdict{NoLeader, fmt.Sprintf("not started: %s is not yet in a cluster", e.self)}
	case !serving && 2*reached > voters && e.clockTrouble() != "":
		return Verdict{ClockTrouble, "stopped: " + e.clockTrouble()}
	case !serving && e.leader == "":
		return Verdict{NoLeader, fmt.Sprintf("stopped, as far as %s can tell: it knows no leader, and reaches %d of %d voters", e.self, reached, voters)}
	}
	return Verdict{Unknown, fmt.Sprintf("unknown: %s could not confirm with a leader that it is up to date; ask again, or ask another member", e.self)}
}

func (e evidence) clockTrouble() string {
	if e.leaderClock != "" || len(e.offsets) == 0 {
		return e.leaderClock
	}
	return fmt.Sprintf("the clocks disagree: by that of %s, %s", e.self, strings.Join(e.offsets, ", "))
}

func unpaced(c fsm.Summary) bool { return !c.Paced }

// rateLimited goes by the size of a backlog whose age is not known, as that of a cascade.
func (e evidence) rateLimited(c fsm.Summary) bool {
	rate := uint64(c.Settings.SweepRate)
	return rate > 0 && !c.Settings.Paused &&
		(ttl.Due(c.BacklogSince, e.now-ttl.Time(lateBacklog.Milliseconds())) || c.Backlog > rate*uint64(lateBacklog.Seconds()))
}

// group is some collections together.
type group struct {
	first            string
	collections      int
	backlog, invalid uint64
}

func (e evidence) among(belongs func(fsm.Summary) bool) (g group) {
	for _, c := range slices.Backward(e.collections) {
		if belongs(c) {
			g = group{c.Settings.Name, g.collections + 1, g.backlog + c.Backlog, g.invalid + c.Invalid}
		}
	}
	return g
}

func (g group) String() string {
	if g.collections == 1 {
		return g.first
	}
	return fmt.Sprintf("%s and %d more", g.first, g.collections-1)
}
