package node

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// sightingTimeout is how long a member has to answer before it counts as unreachable.
const sightingTimeout = time.Second

// sighting is how a member answered a probe.
type sighting struct {
	member
	// answer is nil if there was none, for the reason in err.
	answer *pb.ProbeResponse
	err    error
	offset ttl.Offset
}

func (n *Node) probe(ctx context.Context, id string) (*pb.ProbeResponse, error) {
	if id == n.id {
		return n.describe()
	}
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return nil, err
	}
	answer, err := peer.Probe(ctx, &pb.ProbeRequest{})
	return answer, fromPeer(err)
}

// describe answers a probe.
func (n *Node) describe() (*pb.ProbeResponse, error) {
	r := n.regime.Load()
	if r.engine == nil {
		// A term of 0 would vouch for any leader.
		return nil, errcode.New(errcode.Unavailable, "%s is starting or stopping", n.name)
	}
	answer := &pb.ProbeResponse{
		Term: r.engine.raft.CurrentTerm(), WallMicros: n.clock.Read().Wall.UnixMicro(),
		Applied: n.machine.Applied(), Ready: n.Ready(), Stopping: n.serving.Err() != nil, ShortOfSpace: n.Disk().Short,
		Release: n.release(), KeepFormat: n.config.KeepFormat,
	}
	if r.term != nil {
		answer.ClockWarning = r.term.clock.warning()
	}
	// An engine that has been replaced meanwhile would give an old term.
	if n.regime.Load().engine != r.engine {
		return nil, errcode.New(errcode.Unavailable, "%s is restarting", n.name)
	}
	return answer, nil
}

// survey probes members at once, and yields each as it answers or times out.
func (n *Node) survey(ctx context.Context, members []member, timeout time.Duration) iter.Seq[sighting] {
	return func(yield func(sighting) bool) {
		var probes sync.WaitGroup
		defer probes.Wait()
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		sightings := make(chan sighting, len(members))
		for _, m := range members {
			probes.Go(func() {
				n.cluster.Reconnect(ctx, m.id) // First, so that it is no part of the round trip.
				s, sent := sighting{member: m}, n.clock.Read()
				if s.answer, s.err = n.probe(ctx, m.id); s.err == nil && m.id != n.id {
					s.offset = ttl.Measure(sent, time.UnixMicro(s.answer.WallMicros), n.clock.Read())
				}
				sightings <- s
			})
		}
		for range members {
			if !yield(<-sightings) {
				return
			}
		}
	}
}

// sight probes one member.
func (n *Node) sight(ctx context.Context, m member) sighting {
	return slices.Collect(n.survey(ctx, []member{m}, sightingTimeout))[0]
}
