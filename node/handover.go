package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

var errNoSuccessor = errors.New("no other voter can take the lead")

// handOver passes the lead to the fittest voter that answers. Left to choose,
// Raft goes by the length of the log, and may pick one that is dead or stopping.
func (t *term) handOver(ctx context.Context) error {
	n := t.node
	voters := t.Raft.Voters()
	var fit []probeResult
	for s := range n.probeAll(ctx, voters, n.config.ElectionTimeout) {
		if s.response != nil && !s.response.Stopping && s.ID != n.id {
			fit = append(fit, s)
		}
	}
	if len(fit) == 0 {
		return errNoSuccessor
	}
	agreeing := func(s probeResult) (count int) {
		for _, other := range append(fit, probeResult{}) { // The last is this member.
			if (other.offset.Estimate - s.offset.Estimate).Abs() <= n.config.MaxClockOffset {
				count++
			}
		}
		return min(count, voters.Majority())
	}
	successor := slices.MaxFunc(fit, func(a, b probeResult) int {
		return cmp.Or(cmp.Compare(agreeing(a), agreeing(b)), cmp.Compare(a.response.Applied, b.response.Applied))
	})
	n.log.Info("handing over the lead", "to", successor.Name)
	return t.Transfer(ctx, successor.Member)
}
