//go:build chaos

package node

// HandOver passes the lead on, if this member has it, and goes on serving.
func (n *Node) HandOver() {
	if t := n.leaderState.Load().term; t != nil {
		_ = t.handOver(n.ctx) // The test sees who leads.
	}
}
