package node

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/ttl"
)

func (s *testMember) warns(text string) bool {
	return slices.ContainsFunc(s.status().Warnings, func(w string) bool { return strings.Contains(w, text) })
}

func nearNow(t *testing.T, what string, got int64, offset time.Duration) {
	t.Helper()
	if off := ttl.Time(got).Std().Sub(time.Now().Add(offset)); off.Abs() > 5*time.Minute {
		t.Fatalf("%s is off by %v", what, off)
	}
}

func TestLeaderWhoseClockStepsGivesUpTheLead(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]time.Duration{"forward": time.Hour, "back": -time.Hour} {
		t.Run(name, func(t *testing.T) {
			r := startTestCluster(t, 3)
			stepped := r.leader()
			stepped.put("gone", lasting(time.Millisecond))
			stepped.awaitExpiry("gone")
			stepped.put("ada", lasting(30*time.Minute))

			stepped.wall.Set(step)
			code := stepped.put("code", lasting(100*time.Millisecond))
			nearNow(t, "a deadline given after the step", code.Deadline, 0)
			stepped.awaitLog("cannot lead, because no majority")
			stepped.awaitExpiry("code")
			for _, s := range r.members {
				if s.get("ada") == nil || s.get("gone") != nil {
					t.Fatalf("%s has purged a record, or brought one back", s.name)
				}
			}
			if leader := r.leader(); leader == stepped || !leader.warns("correct the clocks") {
				t.Fatalf("%s leads, with %v", leader.name, leader.status().Warnings)
			}
		})
	}
}

func TestMemberWithABadClockStampsNothingWhenElected(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	bad := r.others(leader)[0]
	leader.put("ada", lasting(30*time.Minute))
	bad.wall.Set(time.Hour)
	eventually(t, "it has been elected", func() bool {
		if term := r.leader().leaderState.Load().term; term != nil {
			_ = term.Transfer(t.Context(), consensus.Member{ID: bad.id, Name: bad.name})
		}
		return bad.logged("cannot lead") > 0
	})
	if bad.get("ada") == nil {
		t.Fatal("the record was purged")
	}
	nearNow(t, "the time of a write", bad.put("bob", nil).UpdatedAt, 0)
}

func TestClocksThatAllDisagreeStopTheCluster(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	s := r.leader()
	s.put("ada", lasting(30*time.Minute))
	r.others(s)[0].wall.Set(2 * time.Hour)
	s.wall.Set(time.Hour)
	if _, err := s.Do(t.Context(), writeOf(putOp("bob", nil, nil))); !errcode.Is(err, errcode.Unavailable) {
		t.Fatalf("a write gave %v", err)
	}
	s.wall.Set(0)
	if s.get("ada") == nil {
		t.Fatal("the record was purged")
	}
}

func TestStepThatAllShareIsTimePassing(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		r := startTestCluster(t, size)
		s := r.members[0]
		s.put("ada", lasting(30*time.Minute))
		s.put("bob", lasting(2*time.Hour))
		for _, s := range r.members {
			if size == 1 {
				s.wall.Suspend(time.Hour) // A lone voter needs its boot clock to agree.
			} else {
				s.wall.Set(time.Hour)
			}
		}
		s.awaitExpiry("ada")
		if s.get("bob") == nil {
			t.Fatalf("with %d members, a record went an hour early", size)
		}
	}
}

func TestClocksSetBackKeepTTLsUntilTheReset(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	s := r.others(r.leader())[0]
	s.put("gone", lasting(time.Millisecond))
	s.put("ada", lasting(30*time.Minute))
	if result, err := s.ResetClock(t.Context()); err != nil || result.LoweredBy != 0 {
		t.Fatalf("a reset of a valid clock gave %v, %v", result, err)
	}
	for _, s := range r.members {
		s.wall.Set(-time.Hour)
	}
	nearNow(t, "a deadline given after the step", s.put("code", lasting(100*time.Millisecond)).Deadline, 0)
	s.awaitExpiry("code")
	eventually(t, "status warns", func() bool { return s.warns("lapse clock reset") })

	result, err := s.ResetClock(t.Context())
	must(t, err)
	if by := time.Duration(result.LoweredBy) * time.Millisecond; by.Round(10*time.Minute) != time.Hour {
		t.Fatalf("the clock was lowered by %v", by)
	}
	nearNow(t, "a deadline given after the reset", s.put("later", lasting(100*time.Millisecond)).Deadline, -time.Hour)
	s.awaitExpiry("later")
	if s.get("gone") != nil || s.get("code") != nil || s.get("ada") == nil || s.warns("lapse clock reset") {
		t.Fatal("the reset has changed which records live, or still warns")
	}
	r.verify()
}

func TestWhatFellDueInAnOutageIsGone(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	r.leader().put("ada", lasting(time.Hour))
	kept := r.leader().put("bob", lasting(3*time.Hour))
	for _, s := range r.members {
		s.halt()
	}
	for _, s := range r.members {
		s.wall.Set(2 * time.Hour)
	}
	r.start(r.members...)
	if s := r.members[0]; s.get("ada") != nil || s.get("bob").GetDeadline() != kept.Deadline {
		t.Fatal("the outage has moved a deadline")
	}
	r.members[0].awaitExpiry("ada")
}

// While it leads an idle cluster, every clock is an hour ahead for a moment.
func TestTimeThatNeverReachedTheLogDoesNotComeBackWithItsLeader(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	first := r.leader()
	term := r.makeLeader(first)
	r.passTime(time.Hour)
	now, err := term.Now(t.Context())
	must(t, err)
	nearNow(t, "the leader's time", int64(now), time.Hour)
	r.passTime(0)
	r.makeLeader(r.others(first)[0])
	first.put("ada", lasting(30*time.Minute))
	r.makeLeader(first)
	if first.get("ada") == nil {
		t.Fatal("an election has expired the record")
	}
}

func TestLeaderNoticesThatTheMajorityHasMovedAway(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	leader.put("ada", lasting(30*time.Minute))
	for _, s := range r.others(leader) {
		s.wall.Set(time.Hour)
	}
	leader.awaitExpiry("ada")
}

func TestLeaderWhoseClockDriftsStopsEvenIfOneVoterIsDown(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	r.others(leader)[0].halt()
	leader.wall.Drift(0.3)
	eventually(t, "the leader stops using its clock", func() bool { return !leader.Ready() })
}

func TestLeaderThatCannotMeasureTheClocksSaysSo(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 3, func(c *Config) { c.MaxClockOffset = 10 * time.Millisecond })
	r.slow(15 * time.Millisecond)
	for _, s := range r.members {
		s.launch()
	}
	eventually(t, "status warns", func() bool { return r.members[0].warns("raise --max-clock-offset") })
}
