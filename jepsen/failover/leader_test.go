package failover

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
)

func TestThawedLeaderNeitherSweepsNorServesWhatItKnew(t *testing.T) {
	t.Parallel()
	s := start(t)
	frozen := s.leader()
	direct := s.dial(frozen.Address).Collection("sessions")
	sessions := s.db.Collection("sessions")
	old := need(sessions.Put(s.ctx, "ada", "old", client.TTL(8*time.Second)))(t)
	s.must(frozen.Freeze())
	renewed := need(sessions.Put(s.ctx, "ada", "renewed", client.TTL(time.Hour), client.IfRevision(old.Revision)))(t)

	// The reads wait in its socket, and are the first thing that it sees.
	var reads errgroup.Group
	for range 8 {
		reads.Go(func() error {
			record, err := direct.Get(s.ctx, "ada", nil)
			if record.Revision != renewed.Revision {
				t.Errorf("the thawed member served %+v, %v", record, err)
			}
			return err
		})
	}
	time.Sleep(time.Until(old.ExpiresAt))
	s.must(frozen.Thaw())
	s.must(reads.Wait())
	s.verify()
	for event, err := range direct.Watch(s.ctx, client.AfterRevision(renewed.Revision), client.NoFollow()) {
		t.Fatalf("the renewed record has the event %+v, %v", event, err)
	}
}

// count keeps writers incrementing while disturb runs. No request may fail, and each must count once.
func (s *scene) count(disturb func(progress func())) {
	counters := s.db.Collection("counters")
	var acknowledged atomic.Int64
	running, stop := context.WithCancel(s.ctx)
	defer stop()
	writers, running := errgroup.WithContext(running)
	for range 8 {
		writers.Go(func() error {
			for running.Err() == nil {
				if _, _, err := counters.Increment(s.ctx, "hits", "n", 1); err != nil {
					return err
				}
				acknowledged.Add(1)
			}
			return nil
		})
	}
	progress := func() {
		for enough := acknowledged.Load() + 200; acknowledged.Load() < enough && running.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
	}
	progress()
	disturb(progress)
	progress()
	stop()
	s.must(writers.Wait())
	var got struct{ N int64 }
	if need(counters.Get(s.ctx, "hits", &got))(s.t); got.N != acknowledged.Load() {
		s.t.Fatalf("%d increments were acknowledged, and the counter is at %d", acknowledged.Load(), got.N)
	}
	s.verify()
}

func TestIncrementsCountOnceThroughKills(t *testing.T) {
	t.Parallel()
	s := start(t, "--trailing-log", "64KiB")
	s.count(func(progress func()) {
		for range 3 {
			s.leader().Kill()
			progress()
			s.must(s.Start(s.ctx))
		}
		for _, m := range s.Members {
			m.Kill()
		}
		s.must(s.Start(s.ctx))
	})
}

func TestTerminatedLeaderHandsOverBeforeItStops(t *testing.T) {
	t.Parallel()
	// With so long a timeout, a leader that is there at once was handed the lead.
	s := start(t, "--election-timeout", "3s")
	s.count(func(progress func()) {
		for range 3 {
			leader := s.leader()
			s.must(leader.Terminate())
			_, stopping, _ := strings.Cut(leader.LogTail(12), "msg=stopping")
			if !strings.Contains(stopping, "handing over the lead") || !strings.Contains(stopping, "msg=following") {
				t.Fatalf("%s stopped with:\n%s", leader.Name, stopping)
			}
			progress()
			s.must(s.Start(s.ctx))
		}
	})
}

func TestReadinessFollowsTheMajority(t *testing.T) {
	t.Parallel()
	s := start(t)
	status := func(path string) int {
		resp := need(http.Get("http://" + s.Members[0].HTTPAddress + path))(t) //nolint:bodyclose // It is closed below.
		s.must(resp.Body.Close())
		return resp.StatusCode
	}
	await := func(want int) {
		for status("/readyz") != want {
			s.must(s.ctx.Err())
			time.Sleep(10 * time.Millisecond)
		}
	}
	await(http.StatusOK)
	s.Members[1].Kill()
	s.Members[2].Kill()
	await(http.StatusServiceUnavailable)
	if code := status("/livez"); code != http.StatusOK {
		t.Fatalf("/livez gives %d without a majority", code)
	}
	s.must(s.Members[1].Start())
	await(http.StatusOK)
}
