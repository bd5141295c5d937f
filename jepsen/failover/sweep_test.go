package failover

import (
	"errors"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/testkit/testcluster"
)

func TestWatcherSeesEachExpiryOnceWhenTheLeaderFailsMidSweep(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testcluster.Member) error{
		"killed":     func(m *testcluster.Member) error { m.Kill(); return nil },
		"frozen":     (*testcluster.Member).Freeze,
		"terminated": (*testcluster.Member).Terminate,
	} {
		t.Run(name, func(t *testing.T) {
			const count = 30_000
			s := start(t)
			s.loadForOneDeadline("codes", count)
			codes, leader := s.db.Collection("codes"), s.leader()
			loaded := need(codes.Put(s.ctx, "loaded", ""))(t)
			var failedAt time.Time
			seen, last := map[string]bool{}, client.Event{Revision: loaded.Revision}
			for event, err := range codes.Watch(s.ctx, client.AfterRevision(loaded.Revision)) {
				if s.must(err); event.Key == "end" {
					break
				}
				if seen[event.Key] || event.Revision != last.Revision+1 || event.Cause != client.Expired {
					t.Fatalf("%+v follows %+v", event, last)
				}
				if seen[event.Key], last = true, event; len(seen) == 1 {
					failedAt = time.Now()
					s.must(fail(leader))
				} else if len(seen) == count {
					need(codes.Put(s.ctx, "end", ""))(t)
				}
			}
			if !last.Time.After(failedAt) {
				t.Fatal("the sweep was over before the leader failed")
			}
			leader.Kill()
			s.verify()
		})
	}
}

func TestHundredThousandRecordsShareADeadline(t *testing.T) {
	t.Parallel()
	const count = 100_000
	s := start(t)
	deadline := s.loadForOneDeadline("exports", count)
	exports, codes := s.db.Collection("exports"), s.db.Collection("codes")
	code := need(codes.Put(s.ctx, "ada", "", client.ExpiresAt(deadline.Add(50*time.Millisecond))))(t)
	time.Sleep(time.Until(deadline))

	if _, err := exports.Get(s.ctx, key(count-1), nil); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("at the deadline a read gave %v", err)
	}
	// Revisions order the other work against the sweep, without a clock.
	var written []uint64
	for backlog := uint64(1); backlog > 0; {
		for range 10 {
			written = append(written, need(s.db.Collection("sessions").Put(s.ctx, "bob", ""))(t).Revision)
		}
		info := need(exports.Info(s.ctx))(t)
		if backlog = info.Backlog; info.Records != 0 {
			t.Fatalf("after the deadline there are %+v", info)
		}
	}
	var sweep []uint64
	for event, err := range exports.Watch(s.ctx, client.AfterRevision(code.Revision), client.NoFollow()) {
		s.must(err)
		sweep = append(sweep, event.Revision)
	}
	if len(sweep) != count || len(written) < 10 || written[9] > sweep[count-1] {
		t.Fatalf("%d records expired, and other writes waited for them", len(sweep))
	}
	for event, err := range codes.Watch(s.ctx, client.AfterRevision(code.Revision)) {
		if s.must(err); event.Revision > sweep[count/2] {
			t.Fatalf("a record of another collection expired at revision %d, behind half of the sweep from %d", event.Revision, sweep[0])
		}
		break
	}
}
