package node

import (
	"testing"
	"time"

	"github.com/lapse/lapse/internal/consensus"
)

func TestMemberThatIsBackIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 3, longElectionTimeout)
	away := r.others(r.leader())[0]
	sought := consensus.Member{ID: away.id, Name: away.name}
	for range 3 {
		away.halt()
		// The attempts to reach it grow further apart.
		for until := time.Now().Add(time.Second / 2); time.Now().Before(until); time.Sleep(retryPause) {
			for _, s := range r.others(away) {
				if s.probeOne(t.Context(), sought).err == nil {
					t.Fatalf("%s sees a member that has stopped", s.name)
				}
			}
		}
		r.start(away)
		for _, s := range r.others(away) {
			must(t, s.probeOne(t.Context(), sought).err)
		}
	}
}
