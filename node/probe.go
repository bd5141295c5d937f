package node

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// probeTimeout is how long a member has to answer before it counts as unreachable.
const probeTimeout = time.Second

// probeResult is how a member answered a probe.
type probeResult struct {
	consensus.Member
	// response is nil if the member did not answer, and err then says why.
	response *pb.ProbeResponse
	err      error
	offset   ttl.Offset
}

func (n *Node) probe(ctx context.Context, id string) (*pb.ProbeResponse, error) {
	if id == n.id {
		return n.answerProbe()
	}
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, err
	}
	answer, err := peer.Probe(ctx, &pb.ProbeRequest{})
	return answer, cluster.DecodeError(err)
}

// answerProbe describes this member to a member that probes it. The leader confirms reads by the term in the
// answer, so that term must be current.
func (n *Node) answerProbe() (*pb.ProbeResponse, error) {
	r := n.leaderState.Load()
	if r.Raft == nil {
		// Raft is not running. An answer with a term of 0 would confirm any leader's reads.
		return nil, errcode.New(errcode.Unavailable, "%s is starting or stopping", n.name)
	}
	answer := &pb.ProbeResponse{
		Term: r.Raft.Term(), WallMicros: n.clock.Read().Wall.UnixMicro(),
		Applied: n.machine.Applied(), Ready: n.Ready(), Stopping: n.serving.Err() != nil, ShortOfSpace: n.disk.Status().Short,
		Release: n.release(), KeepFormat: n.config.KeepFormat,
	}
	if r.term != nil {
		answer.ClockWarning = r.term.clock.warning()
	}
	// If Raft has been restarted meanwhile, the term came from the old instance, and may be out of date.
	if n.leaderState.Load().Raft != r.Raft {
		return nil, errcode.New(errcode.Unavailable, "%s is restarting", n.name)
	}
	return answer, nil
}

// probeAll probes members in parallel, and yields each result as the member answers or times out.
func (n *Node) probeAll(ctx context.Context, members consensus.Members, timeout time.Duration) iter.Seq[probeResult] {
	return func(yield func(probeResult) bool) {
		var probes sync.WaitGroup
		defer probes.Wait()
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		results := make(chan probeResult, len(members))
		for _, m := range members {
			probes.Go(func() {
				n.cluster.Reconnect(ctx, m.ID) // This comes first, so that it does not lengthen the measured round trip.
				s, sent := probeResult{Member: m}, n.clock.Read()
				if s.response, s.err = n.probe(ctx, m.ID); s.err == nil && m.ID != n.id {
					s.offset = ttl.Measure(sent, time.UnixMicro(s.response.WallMicros), n.clock.Read())
				}
				results <- s
			})
		}
		for range members {
			if !yield(<-results) {
				return
			}
		}
	}
}

// probeOne probes one member.
func (n *Node) probeOne(ctx context.Context, m consensus.Member) probeResult {
	return slices.Collect(n.probeAll(ctx, consensus.Members{m}, probeTimeout))[0]
}

// askSpace asks a member, which may be this one, about its disk.
func (n *Node) askSpace(ctx context.Context, id string, request *pb.SpaceRequest) (*pb.SpaceResponse, error) {
	if id == n.id {
		return n.disk.Report(request)
	}
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return peer.Space(ctx, request)
}
