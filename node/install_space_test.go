package node

import (
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm/verify"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const (
	ampleSpace = 4 << 30
	// installMargin is what an install leaves free on a gauged disk.
	installMargin = 128 << 20
)

// fakeDiskUsage gives the member, from its next start on, a disk whose free space the test sets.
func (s *testMember) fakeDiskUsage(free uint64) *atomic.Uint64 {
	disk := &fakeUsageFS{FS: vfs.Default}
	disk.free.Store(free)
	s.config.StateFS = disk
	return &disk.free
}

func (s *testMember) stateFiles() (names []string) {
	entries, err := os.ReadDir(s.dir.StatePath())
	must(s.testCluster.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestSnapshotWaitsForRoomOnTheDisk(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	r := startTestCluster(t, 3, shortLog)
	away := r.others(r.leader())[0]
	away.put("ada", nil)
	away.get("ada")
	r.leaveBehind(away, size)
	free := away.fakeDiskUsage(installMargin + size/2)
	away.launch()
	files := away.stateFiles()
	away.awaitLog("refused a snapshot")
	leader := r.leader(r.others(away)...)
	for range 5 {
		// One of Raft's own attempts may supersede this one.
		eventually(t, "the snapshot is refused again", func() bool {
			return errcode.Is(leader.sender.Send(t.Context(), away.id, leader.machine.Applied()), errcode.NoSpace)
		})
	}
	if own, leaders := away.logged("has no room for a snapshot"), leader.logged("has no room for a snapshot"); own != 1 || leaders != 1 {
		t.Fatalf("the refusals are logged %d times by the follower and %d times by the leader, want once each", own, leaders)
	}
	if away.logged("receiving a snapshot") > 0 || !slices.Equal(away.stateFiles(), files) || away.Err() != nil {
		t.Fatalf("the refused snapshots have changed the state, whose files are %v: %v", away.stateFiles(), away.Err())
	}
	view, err := away.machine.View()
	must(t, err)
	report, err := verify.Run(t.Context(), view)
	view.Release()
	if must(t, err); report.Records == 0 || len(report.Problems) > 0 {
		t.Fatalf("the old state is not whole: %v", report)
	}
	free.Store(ampleSpace)
	r.awaitReady(away)
	r.verify()
}

// Lapse 1.0.0 does not say how large its state is.
func TestSnapshotOfUnknownSizeStopsBeforeTheDiskIsFull(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	r := newTestCluster(t, 2)
	sender, receiver := r.members[0], r.members[1]
	free := receiver.fakeDiskUsage(ampleSpace)
	r.start(r.members...)
	sender.fill("code", 100, size/100, nil)
	must(t, sender.catchUp(t.Context())) // As a follower it may not yet have applied its own writes.
	state, files := sender.exported(), receiver.stateFiles()
	send := func(between func()) error {
		stream := sender.openInstall(receiver)
		for i, piece := range [][]byte{state[:size/2], state[size/2:]} {
			if i > 0 {
				between()
			}
			if err := stream.Send(&pb.InstallRequest{Data: piece}); err != io.EOF { //nolint:errorlint // gRPC returns it bare.
				must(t, err)
			}
		}
		_, err := stream.CloseAndRecv()
		return cluster.DecodeError(err)
	}

	err := send(func() {
		receiver.awaitLog("receiving a snapshot")
		free.Store(installMargin - 1)
	})
	if !errcode.Is(err, errcode.NoSpace) || !strings.Contains(err.Error(), receiver.name) {
		t.Fatalf("on a disk that filled, the snapshot ended with %v", err)
	}
	if !slices.Equal(receiver.stateFiles(), files) {
		t.Fatalf("the state's files are %v, and were %v", receiver.stateFiles(), files)
	}
	r.verify()

	free.Store(installMargin + size/4)
	if err := send(func() {}); !errcode.Is(err, errcode.NoSpace) || receiver.logged("receiving a snapshot") != 1 {
		t.Fatalf("with less room than the last attempt took, the snapshot began again and ended with %v", err)
	}
	free.Store(installMargin + 2*size)
	must(t, send(func() {}))
}
