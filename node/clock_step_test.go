package node

import (
	"testing"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

const year = 365 * 24 * time.Hour

// inDoubt returns a lone voter whose clock has stepped a year, with a record that expires in between, and one that never does.
func inDoubt(t *testing.T) *testMember {
	s := startTestCluster(t, 1).members[0]
	s.put("session", lasting(time.Hour))
	s.put("kept", nil)
	s.wall.Set(year)
	return s
}

func (s *testMember) wantDoubt(what string, err error) {
	s.testCluster.t.Helper()
	if !errcode.Is(err, errcode.Unavailable) || !s.warns("lapse clock accept") {
		s.testCluster.t.Fatalf("%s gave %v, and the warnings are %q", what, err, s.status().Warnings)
	}
}

func (s *testMember) tryGet(consistency Consistency, key string) error {
	_, _, err := s.Get(within(s.testCluster.t, forever), consistency, collection, []byte(key))
	return err
}

func TestLoneVoterRefusesOnlyWhatDependsOnADoubtedStep(t *testing.T) {
	t.Parallel()
	s := inDoubt(t)
	s.wantDoubt("a get", s.tryGet(Linearizable, "session"))
	s.wantDoubt("a stale get", s.tryGet(Stale, "session"))
	_, err := s.Read(t.Context(), Linearizable, access.Need{}, func(r *query.Reader) error {
		_, err := r.Count(t.Context(), query.Selection{Collection: collection})
		return err
	})
	s.wantDoubt("a count", err)
	s.wantDoubt("a put with a TTL", failure(s.Do(t.Context(), writeOf(putOp("code", nil, lasting(time.Minute))))))

	must(t, s.tryGet(Linearizable, "kept"))
	nearNow(t, "the time of a write", s.put("other", nil).UpdatedAt, 0)

	s.wall.Set(0)
	if s.get("session") == nil || s.warns("lapse clock") {
		t.Fatalf("after the clock has returned, the record is gone, or the warnings are %q", s.status().Warnings)
	}
}

func TestDoubtOutlastsARestartAndEndsWhenAccepted(t *testing.T) {
	t.Parallel()
	s := inDoubt(t)
	s.awaitLog("has stepped forward")
	s.halt()
	s.testCluster.start(s)
	s.wantDoubt("a get after the restart", s.tryGet(Linearizable, "session"))

	step, err := s.AcceptClock(t.Context())
	if must(t, err); millis(step).Round(time.Hour) != year {
		t.Fatalf("it has accepted a step of %v", millis(step))
	}
	s.awaitExpiry("session")
}

func TestReplicaOfALoneVoterRefusesWhatDependsOnItsDoubt(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 1)
	voter, replica := r.members[0], r.add("r1")
	replica.config.Replica = true
	r.start(replica)
	voter.put("session", lasting(time.Hour))
	voter.wall.Set(year)
	replica.wantDoubt("a get", replica.tryGet(Linearizable, "session"))
	_, err := replica.AcceptClock(t.Context())
	must(t, err)
	replica.awaitExpiry("session")
}

func TestClockLeftAheadDropsNoWriteAndItsResetKeepsTTLs(t *testing.T) {
	t.Parallel()
	s := inDoubt(t)
	_, err := s.AcceptClock(t.Context())
	must(t, err)
	s.put("code", lasting(30*time.Minute))
	s.wall.Set(0)

	tomorrow := &pb.Expiry{Kind: &pb.Expiry_At{At: int64(ttl.At(time.Now().Add(24 * time.Hour)))}}
	if _, err := s.Do(t.Context(), writeOf(putOp("offer", nil, tomorrow))); !errcode.Is(err, errcode.Invalid) {
		t.Fatalf("a write that would be absent at once gave %v", err)
	}
	must(t, failure(s.ResetClock(t.Context())))
	nearNow(t, "the deadline of the code", s.get("code").Deadline, 30*time.Minute)
	if s.put("offer", tomorrow); s.get("offer") == nil {
		t.Fatal("the write is absent")
	}
	s.testCluster.verify()
}

func TestRetryGetsItsAnswerDespiteADoubt(t *testing.T) {
	t.Parallel()
	s := startTestCluster(t, 1).members[0]
	put := writeOf(putOp("code", nil, lasting(time.Minute)))
	put.RequestId = &pb.RequestId{Id: []byte("request-1"), IssuedAt: int64(s.Now())}
	must(t, failure(s.Do(t.Context(), put)))
	s.wall.Set(year)
	must(t, failure(s.Do(t.Context(), put)))
}
