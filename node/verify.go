package node

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/verify"
	"github.com/lapse/lapse/model/pb"
)

// Verification is what one member found in its own state.
type Verification struct {
	Member string
	// Report is nil if the member could not be examined, for the reason in Err.
	Report *pb.AuditResponse
	Err    error
}

// Verify has every member hash and check its state at one index of the log.
func (n *Node) Verify(ctx context.Context) (index uint64, found []Verification, err error) {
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
	found = make([]Verification, 0, len(members))
	var examinations sync.WaitGroup
	// A verification has no timeout, so each member is probed first, and a frozen member is not asked for one.
	for probed := range n.probeAll(ctx, members, probeTimeout) {
		found = append(found, Verification{Member: probed.Name, Err: probed.err})
		if a := &found[len(found)-1]; probed.err == nil {
			examinations.Go(func() { a.Report, a.Err = n.verifyMember(ctx, probed.ID, pinned.Index) })
		}
	}
	examinations.Wait()
	slices.SortFunc(found, func(a, b Verification) int { return cmp.Compare(a.Member, b.Member) })
	return pinned.Index, found, ctx.Err()
}

func (n *Node) verifyMember(ctx context.Context, id string, index uint64) (*pb.AuditResponse, error) {
	if id == n.id {
		return n.verifyState(ctx, index)
	}
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, err
	}
	report, err := peer.Audit(ctx, &pb.AuditRequest{Index: index})
	return report, cluster.DecodeError(err)
}

func (n *Node) verifyState(ctx context.Context, index uint64) (*pb.AuditResponse, error) {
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
	report, err := verify.Run(ctx, view)
	if err != nil {
		return nil, err
	}
	return report, nil
}
