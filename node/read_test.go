package node

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

func TestEveryMemberReadsWhatAnyHasWritten(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	for i := range 90 {
		writer, reader := r.members[i%3], r.members[i/3%3]
		written := writer.put("ada", nil)
		if got := reader.get("ada"); got.GetRevision() != written.Revision {
			t.Fatalf("%s read revision %d after %s wrote %d", reader.name, got.GetRevision(), writer.name, written.Revision)
		}
	}
}

// Raft still calls it the leader for its lease, and the non-voter still answers.
func TestLeaderWithoutItsVotersServesNoRead(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	leader, replica := r.leader(), r.add("n4")
	r.start(replica)
	term := r.makeLeader(leader)
	must(t, library(term).DemoteVoter(raft.ServerID(replica.id), 0, 0).Error())
	leader.put("ada", nil)
	r.isolate(leader, replica)
	var record *pb.Record
	for _, s := range []*testMember{leader, replica} {
		if _, err := s.Read(within(t, 200*time.Millisecond), Linearizable, access.Need{}, getting("ada", &record)); err == nil || record != nil {
			t.Fatalf("%s served %v without a majority of voters", s.name, record)
		}
	}
	if _, err := leader.Read(t.Context(), Stale, access.Need{}, getting("ada", &record)); err != nil {
		t.Fatalf("a stale read needs no majority, and gave %v", err)
	}
}

// The leader's clock is ahead, within the limit, and its sweeper cannot tell the others first.
func TestRecordSeenExpiredStaysSoUnderASlowerLeader(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, func(c *Config) { c.MaxClockOffset = time.Minute })
	fast := r.leader()
	record := fast.put("ada", lasting(4*time.Second))
	// So small a step is neither checked nor noticed by the sleeping sweeper.
	fast.wall.Set(5 * time.Second)
	if fast.get("ada") != nil {
		t.Fatal("the record is readable after its deadline")
	}
	fast.halt()
	successor := r.leader()
	view, err := successor.machine.View()
	must(t, err)
	defer view.Release()
	if successor.get("ada") != nil || view.Clock() < ttl.Time(record.Deadline) {
		t.Fatal("the record has come back")
	}
}

func TestStaleReadHidesByItsOwnClock(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	leader := r.leader()
	follower := r.others(leader)[0]
	leader.put("ada", lasting(time.Hour))
	follower.get("ada")
	r.isolate(follower)
	var record *pb.Record
	must(t, follower.read(Stale, getting("ada", &record)))
	follower.wall.Set(time.Hour)
	if err := follower.read(Stale, getting("ada", &record)); !errcode.Is(err, errcode.NotFound) {
		t.Fatalf("a stale read after the deadline gave %v", err)
	}
}

func TestMemberWithoutALeaderSaysSo(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3)
	alone := r.members[0]
	watching, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		ended <- alone.Watch(t.Context(), Watch{FeedQuery: query.FeedQuery{Collection: collection}}, func(query.FeedPage) error {
			wait.Nudge(watching)
			return nil
		})
	}()
	<-watching
	r.members[1].halt()
	r.members[2].halt()
	if err := <-ended; !errcode.Is(err, errcode.Unavailable) {
		t.Fatalf("the watch ended with %v", err)
	}
	if _, err := alone.Do(t.Context(), writeOf(putOp("ada", nil, nil))); !errors.Is(err, errNoLeader) {
		t.Fatalf("a write gave %v", err)
	}
	if status := alone.status(); alone.Ready() || len(status.Warnings) != 4 {
		t.Fatalf("it is ready: %v, with the warnings %s", alone.Ready(), fmt.Sprint(status.Warnings))
	}
}
