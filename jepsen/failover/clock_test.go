package failover

import (
	"strings"
	"testing"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/testkit/testcluster"
)

func TestClockThatWasLeftAheadIsReset(t *testing.T) {
	t.Parallel()
	hooked := need(testcluster.Build(t.Context(), t.TempDir(), "-tags", "chaos"))(t)
	s := startWith(t, testcluster.Config{Binary: hooked, Hooks: true, Alone: true})
	setClock := func(offset time.Duration) {
		s.must(s.Members[0].Inject(s.ctx, func(f *inject.Faults) { f.ClockOffset = offset }))
	}
	warns := func() bool {
		return strings.Contains(string(need(s.command("status").Output())(t)), "lapse clock reset")
	}
	setClock(24 * time.Hour)
	s.exits(3, "put c ada body --ttl 1h --timeout 2s", "lapse clock accept")
	s.lapse("clock accept")
	s.lapse("put c ada body --ttl 1h")
	fixed := need(s.db.Collection("c").Put(s.ctx, "cy", "body", client.ExpiresAt(time.Now().Add(48*time.Hour))))(t)
	setClock(0)
	s.await("status warns", warns)

	s.lapse("clock reset", "lowered")
	c := s.db.Collection("c")
	ada, cy := need(c.Get(s.ctx, "ada", nil))(t), need(c.Get(s.ctx, "cy", nil))(t)
	bob := need(c.Put(s.ctx, "bob", "body", client.TTL(time.Hour)))(t)
	if warns() || !cy.ExpiresAt.Equal(fixed.ExpiresAt) {
		t.Errorf("status still warns, or the deadline of cy has gone from %v to %v", fixed.ExpiresAt, cy.ExpiresAt)
	}
	for _, r := range []client.Record{ada, bob} {
		if left := time.Until(r.ExpiresAt); left < 50*time.Minute || left > 61*time.Minute {
			t.Errorf("%s has %v left of its hour", r.Key, left)
		}
	}
}
