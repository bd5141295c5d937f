package node

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/fsm/query/redaction"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/testkit/markers"
	"github.com/lapse/lapse/ttl"
)

// plantAndRemove stores a record with a marker for its body, and deletes it.
func (s *testMember) plantAndRemove() string {
	marker := markers.New()
	s.write(putOp("marked", []byte(marker), nil))
	s.write(&pb.Operation{Collection: putOp("", nil, nil).Collection, Key: []byte("marked"), Kind: &pb.Operation_Delete{Delete: &pb.Delete{}}})
	return marker
}

func (s *testMember) holds(marker string) bool {
	found, err := markers.Search(vfs.Default, s.config.Dir)
	must(s.testCluster.t, err)
	return found[marker] != nil
}

func (s *testMember) retainedBy(kind, name string) *pb.Retainer {
	for _, r := range s.status().Erasure.Retained {
		if r.Kind == kind && r.Name == name {
			return r
		}
	}
	return nil
}

func shortErasure(c *Config) { c.EraseWithin = 5 * time.Second }

func TestIdleMemberErasesOnceAndThenDoesNoWork(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1, shortErasure).members[0]
	marker := s.plantAndRemove()
	if removed := s.Now(); !s.holds(marker) || s.status().Erasure.Through > removed {
		t.Fatal("the marker is gone, or is reported gone, before any pass")
	}
	eventually(t, "a pass has ended", func() bool { return s.eraser.Passes() == 1 })
	if s.holds(marker) {
		t.Fatal("the pass has left the marker")
	}
	applied, flushes, since := s.machine.Applied(), s.machine.Flushes(), s.Now()
	eventually(t, "erased_through has moved on by more than the wait for a pass", func() bool { return s.status().Erasure.Through > since+4000 })
	if s.eraser.Passes() != 1 || s.machine.Applied() != applied || s.machine.Flushes() != flushes {
		t.Errorf("with nothing to erase, there were %d passes, %d entries and %d flushes", s.eraser.Passes()-1, s.machine.Applied()-applied, s.machine.Flushes()-flushes)
	}
}

func TestAbsentMemberHoldsErasureBackAndErasesBeforeItIsReady(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortErasure)
	leader := r.leader()
	away, marker := r.others(leader)[0], markers.New()
	leader.write(putOp("marked", []byte(marker), nil))
	eventually(t, "the marker has reached the follower", func() bool { return away.holds(marker) })
	eventually(t, "the leader knows how far all have erased", func() bool { return leader.status().Erasure.Through != 0 })
	name := away.name
	away.halt()
	left := leader.Now()
	leader.put("marked", nil)

	eventually(t, "the status warns of the absent member", func() bool {
		return slices.ContainsFunc(leader.status().Warnings, func(w string) bool { return strings.HasPrefix(w, name+" may hold data") })
	})
	eventually(t, "the leader has erased", func() bool { return leader.eraser.Report(0).Through > int64(left) })
	// The leader remembers the absent member's time through a restart of its own.
	leader.halt()
	r.start(leader)
	if through := leader.status().Erasure.Through; through == 0 || through > left || leader.retainedBy("member", name) == nil {
		t.Fatalf("erased_through is %d ms after the member left, and the status lists %v", through-left, leader.status().Erasure.Retained)
	}
	if !away.holds(marker) {
		t.Fatal("the absent member has lost the marker by itself")
	}
	if r.start(away); away.holds(marker) {
		t.Error("the member is ready, and still holds the marker")
	}
	eventually(t, "erased_through moves on", func() bool { return leader.status().Erasure.Through > left })
}

// The leader sends its latest state, and then its log from its last snapshot on. That has entries which the state has
// applied already.
func TestNewMemberErasesTheOldEntriesThatFollowItsSnapshot(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, shortLog)
	leader := r.leader()
	wiped := r.others(leader)[0]
	wiped.halt()
	leader.fill("code", 500, 200, nil)
	leader.awaitCutPast(1)
	marker := leader.plantAndRemove()
	removed := leader.Now()
	wiped.wipe()
	r.start(wiped)
	wiped.awaitLog("installed a snapshot")
	eventually(t, "the new member has erased", func() bool { return wiped.eraser.Report(0).Through > int64(removed) })
	if wiped.holds(marker) {
		t.Fatal("the new member holds a marker that was released before its erased_through")
	}
}

func TestBackupHoldsAnEraseBackAndShowsInTheStatus(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	s, marker := r.others(r.leader())[0], markers.New()
	s.write(putOp(marker, nil, nil))
	collection := putOp("", nil, nil).Collection
	var index uint64
	must(t, s.ReadFixedView(t.Context(), access.Admin(""), func(ctx context.Context, _ *state.View) error {
		id := s.identified(&pb.Command{}).RequestId
		for range 2 { // A retry counts the record again, and does not take it for the last step.
			step, err := s.Erase(ctx, EraseRequest{ID: id, Selection: redaction.Selection{Collection: collection, Key: []byte(marker)}})
			if err != nil || step.Erased != 1 || step.Done != (index == 0) {
				t.Fatalf("the step is %+v, %v", step, err)
			}
			index = step.Index
		}
		eventually(t, "only the member with the backup has yet to erase", func() bool {
			erased, waiting, err := s.AwaitErasure(ctx, collection, index)
			return err == nil && len(erased) == 2 && waiting[0].Name == s.name && strings.Contains(waiting[0].Description, "a backup")
		})
		if s.retainedBy("backup", s.name) == nil || s.retainedBy("feed", collection) == nil || !s.holds(marker) {
			t.Errorf("the status lists %v", s.status().Erasure.Retained)
		}
		return nil
	}))
	eventually(t, "every member has erased", func() bool {
		erased, _, _ := s.AwaitErasure(t.Context(), collection, index)
		return len(erased) == 3
	})
	for _, m := range r.members {
		if m.holds(marker) {
			t.Errorf("%s holds the key", m.name)
		}
	}
	r.verify()
}

func TestLoweredClockDoesNotLeaveErasedThroughAhead(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	eventually(t, "erased_through is known", func() bool { return s.status().Erasure.Through != 0 })
	s.put("ada", nil)
	s.wall.Set(-10 * time.Minute)
	eventually(t, "the clock is lowered", func() bool {
		result, err := s.ResetClock(t.Context())
		return err == nil && result.LoweredBy > 0
	})
	removed := s.Now()
	if marker := s.plantAndRemove(); !s.holds(marker) || ttl.Time(s.eraser.Report(0).Through) > removed+60_000 {
		t.Error("the removal has been erased at once, or erased_through is after it")
	}
}

func TestAMemberThatIsDownIsNamedWithinAShortTimeout(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	s := r.leader()
	down := r.others(s)[0]
	name := down.name
	down.halt()
	_, waiting, err := s.AwaitErasure(within(t, awaitErasureFor), "c", 1)
	if err != nil || !slices.ContainsFunc(waiting, func(m *pb.Retainer) bool { return m.Name == name }) {
		t.Errorf("it waits for %v, %v", waiting, err)
	}
}
