package consensus

import (
	"slices"
	"time"
)

// watchLeaderTimeout makes a follower check for a silent leader as soon as the election timeout has passed. Left
// alone, Raft checks at random intervals, and takes up to three timeouts to notice. The voters' checks are
// staggered by a fifth of the timeout, so that two do not become candidates at once and split the vote.
func (l *Leadership) watchLeaderTimeout() {
	r, timeout := l.Raft, l.Raft.config.ElectionTimeout
	for l.ctx.Err() == nil {
		position := slices.IndexFunc(r.Voters().Without(l.Leader.ID), func(m Member) bool { return m.ID == r.self.ID })
		left := timeout + time.Duration(max(position, 0))*timeout/5 - time.Since(r.lib.LastContact())
		if left <= 0 {
			r.checkLeaderTimeout()
			left = timeout
		}
		l.Sleep(l.ctx, left)
	}
}

// checkLeaderTimeout makes a follower check now whether its leader has timed out. The library has no call for that,
// but it checks whenever HeartbeatTimeout is lowered. So the timeout is raised by 1 ns and lowered again.
func (r *Raft) checkLeaderTimeout() {
	for _, timeout := range []time.Duration{r.config.ElectionTimeout + 1, r.config.ElectionTimeout} {
		config := r.lib.ReloadableConfig()
		config.HeartbeatTimeout = timeout
		_ = r.lib.ReloadConfig(config) // If this fails, Raft still checks at its own next interval.
	}
}
