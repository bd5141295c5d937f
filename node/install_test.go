package node

import (
	"bytes"
	"context"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"google.golang.org/grpc"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/model/pb"
)

const noProgress = "the snapshot has made no progress"

func installTimeout(d time.Duration) func(*Config) {
	return func(c *Config) { c.InstallTimeout = d }
}

// openInstall begins a snapshot whose pieces the test sends itself.
func (s *testMember) openInstall(to *testMember) (stream pb.Peer_InstallClient) {
	t := s.testCluster.t
	t.Helper()
	peer, err := s.cluster.Peer(to.id)
	must(t, err)
	eventually(t, to.name+" takes a call", func() bool {
		stream, err = peer.Install(within(t, forever))
		return err == nil
	})
	return stream
}

// exported returns the member's state stream.
func (s *testMember) exported() []byte {
	view, err := s.machine.View()
	must(s.testCluster.t, err)
	defer view.Release()
	var stream bytes.Buffer
	must(s.testCluster.t, view.Export(&stream))
	return stream.Bytes()
}

// leaveBehind stops a follower, and writes until it can catch up only by a snapshot of about that size.
func (r *testCluster) leaveBehind(away *testMember, size int) {
	r.t.Helper()
	left := away.lastIndex()
	away.halt()
	r.leader().fill("missed", 400, size/400, nil)
	for _, s := range r.others(away) {
		s.awaitCutPast(left)
	}
}

// logged counts a text in the logs of all members.
func (r *testCluster) logged(text string) (count int) {
	for _, s := range r.members {
		count += s.logged(text)
	}
	return count
}

// A leader that is cut off while it sends leaves its stream open, and silent.
func TestSnapshotThatHasStalledGivesWayToTheNext(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 2)
	sender, receiver := r.members[0], r.members[1]
	stalled := sender.openInstall(receiver)
	must(t, stalled.Send(&pb.InstallRequest{Data: []byte("lapse")}))
	receiver.awaitLog("receiving a snapshot")

	next := sender.openInstall(receiver)
	must(t, next.Send(&pb.InstallRequest{Data: sender.exported()}))
	_, err := next.CloseAndRecv()
	must(t, err)
	if err := stalled.RecvMsg(&pb.InstallResponse{}); err == nil || !strings.Contains(err.Error(), "another snapshot has begun") {
		t.Fatalf("the stalled snapshot ended with %v", err)
	}
}

func TestReceiverGivesUpASnapshotWhoseSenderFallsSilent(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 2, installTimeout(100*time.Millisecond))
	sender, receiver := r.members[0], r.members[1]
	for _, sent := range []string{"", "lapse"} {
		stream := sender.openInstall(receiver)
		if sent != "" {
			_ = stream.Send(&pb.InstallRequest{Data: []byte(sent)}) // The answer tells of any failure.
		}
		if err := stream.RecvMsg(&pb.InstallResponse{}); err == nil || !strings.Contains(err.Error(), noProgress) {
			t.Fatalf("after %q and then silence, the snapshot ended with %v", sent, err)
		}
	}
	r.verify()
}

func TestSenderGivesUpASnapshotWhoseProbeHangs(t *testing.T) {
	t.Parallel()
	r := newTestCluster(t, 2, installTimeout(100*time.Millisecond))
	sender, receiver := r.members[0], r.members[1]
	trap := trapProbes(t, receiver)
	r.start(r.members...)
	trap.set.Store(true)
	if err := sender.sender.Send(within(t, forever), receiver.id, math.MaxUint64); err == nil || !strings.Contains(err.Error(), noProgress) {
		t.Fatalf("the snapshot ended with %v", err)
	}
}

// A small state fits in the stream's window, so the sender waits for the answer. A large one waits in Send.
func TestSenderGivesUpASnapshotWhoseReceiverHangs(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"for the answer": 100 << 10, "in a send": 4 << 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTestCluster(t, 3, shortLog, installTimeout(time.Second))
			away := r.others(r.leader())[0]
			r.leaveBehind(away, size)
			var blocked sync.RWMutex
			away.config.StateFS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if op.Kind == errorfs.OpCreate {
					blocked.RLock()
					defer blocked.RUnlock()
				}
				return nil
			}))
			r.isolate(away)
			away.launch()
			blocked.Lock()
			mend := sync.OnceFunc(blocked.Unlock)
			defer mend()
			r.isolate()
			eventually(t, "the leader has given up twice", func() bool { return r.logged(noProgress) >= 2 })
			if begun := away.logged("receiving a snapshot"); begun > 1 {
				t.Fatalf("%d installs wait for the disk", begun)
			}
			mend()
			r.awaitReady(away)
			r.verify()
		})
	}
}

func TestSlowSnapshotOutlastsItsTimeoutWhileItMakesProgress(t *testing.T) {
	t.Parallel()
	// The stream's window is 1 MiB, so the snapshot takes at least 12 round trips.
	const size, delay, timeout = 13 << 20, 150 * time.Millisecond, 3 * time.Second
	r := startTestCluster(t, 3, shortLog, installTimeout(timeout))
	away := r.others(r.leader())[0]
	r.leaveBehind(away, size)
	for _, s := range r.others(away) {
		s.network.Set(map[string]inject.Link{away.config.Name: {Delay: delay}})
	}
	away.launch()
	started := time.Now()
	eventually(t, "the snapshot has ended", func() bool { return away.logged("installed a snapshot")+r.logged(noProgress) > 0 })
	if took := time.Since(started); took < timeout || r.logged(noProgress) > 0 {
		t.Fatalf("the snapshot was given up, or took only %s", took)
	}
}

// cuttingPeer cancels each call of Install after a number of pieces, with some of those still in flight.
type cuttingPeer struct {
	pb.PeerClient
	cutAfter, calls int
}

func (p *cuttingPeer) Install(ctx context.Context, options ...grpc.CallOption) (pb.Peer_InstallClient, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := p.PeerClient.Install(ctx, options...)
	p.calls++
	return &cutStream{stream, p.cutAfter, cancel}, err
}

type cutStream struct {
	pb.Peer_InstallClient
	left int
	cut  func()
}

func (s *cutStream) Send(piece *pb.InstallRequest) error {
	if s.left--; s.left < 0 {
		s.cut()
	}
	return s.Peer_InstallClient.Send(piece)
}

func TestSnapshotContinuesAfterItsCallIsCut(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 2)
	sender := r.leader()
	receiver := r.others(sender)[0]
	for _, collection := range []string{"a", "b"} {
		sender.fill(collection, 50, 100<<10, nil)
	}
	sender.get("b000049") // The sender may have lost the lead, and a read makes it catch up.
	peer, err := sender.cluster.Peer(receiver.id)
	must(t, err)
	// A call is too short for half of the state, so only one that continues can end the transfer.
	cutting := &cuttingPeer{PeerClient: peer, cutAfter: 18}
	s := sender.newSender()
	s.Peer = func(string) (pb.PeerClient, error) { return cutting, nil }
	s.Probe = func(context.Context, string) (*pb.ProbeResponse, error) { return &pb.ProbeResponse{}, nil } // The receiver seems to be behind.
	must(t, s.Send(within(t, forever), receiver.id, sender.machine.Applied()))
	if begun := receiver.logged("receiving a snapshot"); begun != 1 || cutting.calls < 3 || receiver.logged("installed a snapshot") != 1 {
		t.Fatalf("%d calls began %d installs", cutting.calls, begun)
	}
}

func TestSnapshotWhoseStartWasLostIsRefused(t *testing.T) {
	t.Parallel()
	r := startTestCluster(t, 2)
	stream := r.members[0].openInstall(r.members[1])
	must(t, stream.Send(&pb.InstallRequest{Data: []byte("middle"), Transfer: 1, Offset: 256 << 10}))
	if _, err := stream.CloseAndRecv(); cluster.AnsweredError(err) == nil || !strings.Contains(err.Error(), "lacks its earlier part") {
		t.Fatalf("the snapshot ended with %v", err)
	}
}
