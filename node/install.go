package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// A large state takes many minutes to send, so no deadline bounds a whole
// snapshot. Each side gives up once it has waited InstallTimeout for the other,
// and Raft then has the leader try again.

// pieceBytes bounds one message, so that progress is seen even inside a large record.
const pieceBytes = 256 << 10

// installs is what a member keeps between the snapshots that it sends or receives.
type installs struct {
	// cancelLatest ends the last snapshot that began to arrive.
	cancelLatest atomic.Pointer[context.CancelCauseFunc]
	// receiving is held while a snapshot is installed. It guards lastOutOfSpace.
	receiving      sync.Mutex
	lastOutOfSpace outOfSpace
	// refusals limits the warnings about a lack of space, by the id of the member that lacks it.
	refusals logLimiter
}

func (n *Node) errNoProgress() error {
	return fmt.Errorf("the snapshot has made no progress for %s", n.config.InstallTimeout)
}

// sendState streams the latest state to a follower that the log no longer reaches.
func (n *Node) sendState(ctx context.Context, id string, index uint64) error {
	sending, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(n.config.InstallTimeout, func() { cancel(n.errNoProgress()) })
	defer deadline.Stop()
	progressed := func() { deadline.Reset(n.config.InstallTimeout) }

	answer, err := n.probe(sending, id)
	if err != nil && sending.Err() == nil {
		return err // The transport logs that a follower is unreachable.
	}
	if err == nil && answer.Applied < index {
		progressed()
		err = n.streamState(sending, id, index, progressed)
	}
	if err != nil && sending.Err() != nil {
		err = context.Cause(sending)
	}
	if err == nil {
		n.installs.refusals.forget(id)
	} else if ctx.Err() == nil && (!errcode.Is(err, errcode.NoSpace) || n.installs.refusals.allow(id)) {
		n.log.Warn("could not send a snapshot", "to", n.cluster.Addresses(id).Peer, "error", err)
	}
	return err
}

// streamState calls progressed each time that the follower has taken a piece.
func (n *Node) streamState(ctx context.Context, id string, index uint64, progressed func()) error {
	peer, err := n.cluster.Peer(id)
	if err != nil {
		return err
	}
	view, err := n.machine.Await(ctx, index)
	if err != nil {
		return err
	}
	defer view.Release()
	size, err := view.DiskBytes()
	if err != nil {
		return err
	}
	stream, err := peer.Install(ctx)
	if err != nil {
		return fromPeer(err)
	}
	// If the follower has ended the stream, its reason comes with the answer.
	if err := view.Export(&stateWriter{stream, size, progressed}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_, err = stream.CloseAndRecv()
	return fromPeer(err)
}

// stateWriter sends a state stream in pieces.
type stateWriter struct {
	stream pb.Peer_InstallClient
	// stateBytes goes with the first piece only.
	stateBytes uint64
	progressed func()
}

func (w *stateWriter) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, pieceBytes) {
		if err := w.stream.Send(&pb.InstallRequest{Data: piece, StateBytes: w.stateBytes}); err != nil {
			return written, err
		}
		written, w.stateBytes = written+len(piece), 0
		w.progressed()
	}
	return written, nil
}
