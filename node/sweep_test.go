package node

import (
	"context"
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// passTime moves every wall clock on by d from the true time.
func (r *testCluster) passTime(d time.Duration) {
	for _, s := range r.members {
		s.wall.Suspend(d)
	}
}

func (s *testMember) awaitDrained() {
	s.testCluster.t.Helper()
	eventually(s.testCluster.t, "the backlog is gone", func() bool { return s.summary().Backlog == 0 })
}

func eachOnce(t *testing.T, events []query.Event, want int) {
	t.Helper()
	keys := map[string]bool{}
	for i, e := range events {
		if keys[string(e.Key)] || i > 0 && e.Revision <= events[i-1].Revision || e.Time < ttl.Time(e.Deadline) {
			t.Fatalf("event %d is a repeat, out of order or early: %v", i, e)
		}
		keys[string(e.Key)] = true
	}
	if len(events) != want {
		t.Fatalf("there are %d expiry events, want %d", len(events), want)
	}
}

func TestElectionsDoNotMoveDeadlines(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	written := r.leader().put("ada", lasting(time.Hour))
	for _, s := range r.members {
		r.makeLeader(s)
		if got := s.get("ada"); got.Deadline != written.Deadline || got.Revision != written.Revision {
			t.Fatalf("under %s the record is %v, and it was written as %v", s.name, got, written)
		}
	}
}

// The sweep is proposed by a leader that has just been cut off, and is lost with it.
func TestLostSweepIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, func(c *Config) { c.MaxClockOffset, c.ElectionTimeout = time.Minute, time.Second })
	leader := r.leader()
	leader.fill("code", 50, 10, until(leader.Now()+4000))
	term := r.makeLeader(leader)
	r.isolate(leader)
	before, _ := leader.store.LastIndex()
	r.passTime(5 * time.Second)
	term.sweeper.Rescan()
	eventually(t, "the sweep is proposed", func() bool { last, _ := leader.store.LastIndex(); return last > before })
	r.leader(r.others(leader)...).awaitDrained()
	r.isolate()
	eachOnce(t, leader.expiries(), 50)
	r.verify()
}

func TestMembersAgreeWhileTheSweepIsBehind(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	leader.fill("due", 8000, 10, lasting(time.Hour))
	leader.fill("live", 10, 10, nil)
	r.slow(20 * time.Millisecond)
	r.passTime(2 * time.Hour)
	behind := 0
	for _, s := range r.members {
		must(t, s.read(Linearizable, func(reader *query.Reader) error {
			summary, err := reader.Collection(t.Context(), collection)
			must(t, err)
			page, err := reader.Scan(context.Background(), query.Scan{Selection: query.Selection{Collection: collection}})
			must(t, err)
			count, err := reader.Count(t.Context(), query.Selection{Collection: collection, Prefix: []byte("due")})
			must(t, err)
			_, getErr := reader.Get(collection, []byte("due007999"))
			if summary.Records != 10 || len(page.Records) != 10 || count != 0 || getErr == nil {
				t.Errorf("%s counts %d and %d, scans %d, and gets %v", s.name, summary.Records, count, len(page.Records), getErr)
			}
			if summary.Backlog > 0 {
				behind++
			}
			return nil
		}))
	}
	if behind == 0 {
		t.Fatal("the sweep was never behind")
	}
	claim := putOp("due007999", nil, nil)
	claim.Condition = &pb.Condition{Absent: true}
	if record := r.others(leader)[0].write(claim); record.CreatedRevision != record.Revision {
		t.Fatalf("a put over a due record gave %v", record)
	}
	r.isolate()
	leader.awaitDrained()
	eachOnce(t, leader.expiries(), 8000)
}

func TestIdleClusterWritesNothing(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	s := r.leader()
	s.put("ada", lasting(time.Hour))
	before := s.machine.Applied()
	// Each pulse of a watch shows that more time has passed.
	pulses := 0
	_ = s.Watch(t.Context(), Watch{FeedQuery: query.FeedQuery{Collection: collection}}, func(query.FeedPage) error {
		r.members[pulses%3].get("ada")
		if pulses++; pulses == 5 {
			return errStopping
		}
		return nil
	})
	if after := s.machine.Applied(); after != before || pulses != 5 {
		t.Fatalf("the log went from %d to %d in %d pulses of reads alone", before, after, pulses)
	}
}
