package node

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/raft"
)

var errNoSuccessor = errors.New("no other voter can take the lead")

// handOver passes the lead to the fittest voter that answers. Left to choose,
// Raft goes by the length of the log, and may pick one that is dead or stopping.
func (t *term) handOver(ctx context.Context) error {
	n := t.node
	voters := t.engine.voters()
	var fit []sighting
	for s := range n.survey(ctx, voters, n.config.ElectionTimeout) {
		if s.answer != nil && !s.answer.Stopping && s.id != n.id {
			fit = append(fit, s)
		}
	}
	if len(fit) == 0 {
		return errNoSuccessor
	}
	agreeing := func(s sighting) (count int) {
		for _, other := range append(fit, sighting{}) { // The last is this member.
			if (other.offset.Estimate - s.offset.Estimate).Abs() <= n.config.MaxClockOffset {
				count++
			}
		}
		return min(count, majority(voters))
	}
	successor := slices.MaxFunc(fit, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(agreeing(a), agreeing(b)), cmp.Compare(a.answer.Applied, b.answer.Applied))
	})
	n.log.Info("handing over the lead", "to", successor.name)
	return t.transfer(ctx, successor.member)
}

func (t *term) transfer(ctx context.Context, to member) error {
	return t.engine.await(ctx, t.engine.raft.LeadershipTransferToServer(raft.ServerID(to.id), raft.ServerAddress(to.name)))
}
