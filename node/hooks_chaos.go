//go:build chaos

package node

// HandOver hands the lead to another voter, if this member leads. Unlike after Drain, the member goes on serving.
func (n *Node) HandOver() {
	if t := n.leaderState.Load().term; t != nil {
		_ = t.handOver(n.ctx) // The test finds out for itself whether the leader has changed.
	}
}
