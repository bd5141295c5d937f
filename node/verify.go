package node

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/lapse/lapse/fsm/audit"
	"github.com/lapse/lapse/model/pb"
)

// Audit is what one member found in its own state.
type Audit struct {
	Member string
	// Report is nil if the member could not be examined, for the reason in Err.
	Report *pb.AuditResponse
	Err    error
}

// Verify has every member hash and check its state at one index of the log.
func (n *Node) Verify(ctx context.Context) (index uint64, audits []Audit, err error) {
	done, err := n.beginAdminTask(ctx)
	if err != nil {
		return 0, nil, err
	}
	defer done()
	pinned, err := n.propose(ctx, &pb.Command{Kind: &pb.Command_Pin{Pin: &pb.Pin{}}})
	if err != nil {
		return 0, nil, err
	}
	// Catch up first, so that the members are those as of the pin, even if this member has only just joined.
	view, err := n.awaitView(ctx, pinned.Index)
	if err != nil {
		return 0, nil, err
	}
	view.Release()
	members := n.leaderState.Load().Raft.Members()
	if len(members) == 0 {
		return 0, nil, errStopping
	}
	audits = make([]Audit, 0, len(members))
	var examinations sync.WaitGroup
	// An audit has no timeout, so each member is probed first, and a frozen member is not asked for one.
	for probed := range n.probeAll(ctx, members, probeTimeout) {
		audits = append(audits, Audit{Member: probed.Name, Err: probed.err})
		if a := &audits[len(audits)-1]; probed.err == nil {
			examinations.Go(func() { a.Report, a.Err = n.auditMember(ctx, probed.ID, pinned.Index) })
		}
	}
	examinations.Wait()
	slices.SortFunc(audits, func(a, b Audit) int { return cmp.Compare(a.Member, b.Member) })
	return pinned.Index, audits, ctx.Err()
}

func (n *Node) auditMember(ctx context.Context, id string, index uint64) (*pb.AuditResponse, error) {
	if id == n.id {
		return n.audit(ctx, index)
	}
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, err
	}
	report, err := peer.Audit(ctx, &pb.AuditRequest{Index: index})
	return report, fromPeer(err)
}

func (n *Node) audit(ctx context.Context, index uint64) (*pb.AuditResponse, error) {
	latest, err := n.awaitView(ctx, index)
	if err != nil {
		return nil, err
	}
	latest.Release()
	view, err := n.machine.Pinned(index)
	if err != nil {
		return nil, err
	}
	defer view.Release()
	defer n.readers.Begin("verify", n.name, "the state is being verified", n.Now())()
	report, err := audit.Run(ctx, view)
	if err != nil {
		return nil, err
	}
	return report, nil
}
