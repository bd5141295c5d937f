package node

import (
	"slices"
	"time"
)

// keepVigil has a follower give its leader up as soon as that has been silent
// for the election timeout. Raft itself looks only now and then, and takes up to
// three timeouts. The voters take turns, so that they do not split the vote.
func (n *Node) keepVigil(r *leaderState) {
	timeout := n.config.ElectionTimeout
	for r.ctx.Err() == nil {
		turn := slices.IndexFunc(slices.DeleteFunc(r.engine.voters(), func(m member) bool { return m.ID == r.Leader.ID }),
			func(m member) bool { return m.ID == n.id })
		left := timeout + time.Duration(max(turn, 0))*timeout/5 - time.Since(r.engine.raft.LastContact())
		if left <= 0 {
			r.engine.checkSilence()
			left = timeout
		}
		r.await(r.ctx, left)
	}
}

// checkSilence has a follower look at once at how long it has had no leader,
// which is what Raft does when that timeout is lowered.
func (e *engine) checkSilence() {
	for _, timeout := range []time.Duration{e.node.config.ElectionTimeout + 1, e.node.config.ElectionTimeout} {
		config := e.raft.ReloadableConfig()
		config.HeartbeatTimeout = timeout
		_ = e.raft.ReloadConfig(config) // At worst Raft looks in its own time.
	}
}
