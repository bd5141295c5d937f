package node

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

// This file sends the state to a follower that needs entries which the leader's log no longer has, and install.go
// installs it there. A large state takes many minutes to send, so no deadline bounds the whole transfer. If its connection
// breaks, the leader makes a new call, and repeats the pieces that may not have arrived. Each side gives up once it has
// waited InstallTimeout for the other, and Raft then has the leader start again.

const (
	// pieceBytes bounds one message, so that progress is seen even inside a large record.
	pieceBytes = 256 << 10
	// keptBytes is how much of what it has sent the leader keeps. It is twice what gRPC lets be in flight on a stream.
	keptBytes = 2 * (cluster.StreamWindow + 2*pieceBytes)
)

// sendState streams the latest state to a follower, unless the follower has already applied the entry at index.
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
		n.installs.refusals.Forget(id)
	} else if ctx.Err() == nil && (!errcode.Is(err, errcode.NoSpace) || n.installs.refusals.Allow(id)) {
		n.log.Warn("could not send a snapshot", "to", n.cluster.Addresses(id).Peer, "error", err)
	}
	return err
}

// streamState sends a follower a state that has applied index. It calls progressed after each piece.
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
	defer n.readers.Begin("transfer", n.name, "the state is being sent to "+n.leaderState.Load().Raft.Members().WithID(id).Name, n.Now())()
	w := &stateWriter{ctx: ctx, peer: peer, progressed: progressed, transfer: rand.Uint64() | 1}
	if w.stateBytes, err = view.DiskBytes(); err != nil {
		return err
	}
	if w.stream, err = peer.Install(ctx); err != nil {
		return fromPeer(err)
	}
	if err := view.Export(w); err != nil {
		return err
	}
	return w.send(&pb.InstallRequest{Last: true})
}

// stateWriter sends a state stream in pieces.
type stateWriter struct {
	ctx        context.Context
	peer       pb.PeerClient
	progressed func()
	// stateBytes is the size of the whole state. It is sent with the first piece only.
	stateBytes, transfer, offset uint64

	// stream is the current call. kept has the latest pieces, and unsent is how many of those the call has yet to send.
	stream pb.Peer_InstallClient
	kept   []*pb.InstallRequest
	unsent int
}

func (w *stateWriter) Write(data []byte) (written int, _ error) {
	for piece := range slices.Chunk(data, pieceBytes) {
		if err := w.send(&pb.InstallRequest{Data: slices.Clone(piece)}); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// send sends the next piece, through as many calls as that takes. After the last piece it waits for the follower's answer.
func (w *stateWriter) send(piece *pb.InstallRequest) error {
	piece.Transfer, piece.Offset, piece.StateBytes = w.transfer, w.offset, w.stateBytes
	w.offset, w.stateBytes = w.offset+uint64(len(piece.Data)), 0
	w.kept = slices.DeleteFunc(w.kept, func(old *pb.InstallRequest) bool { return w.offset-old.Offset > keptBytes })
	w.kept, w.unsent = append(w.kept, piece), 1
	for {
		err := w.sendUnsent()
		if err == nil {
			w.progressed()
			return nil
		}
		// Only a call that has ended without the follower's answer is made again.
		if peerFailure(err) != nil || !wait.For(w.ctx, retryPause) {
			return fromPeer(err)
		}
		w.stream, w.unsent = nil, len(w.kept)
	}
}

func (w *stateWriter) sendUnsent() (err error) {
	if w.stream == nil {
		if w.stream, err = w.peer.Install(w.ctx); err != nil {
			return err
		}
	}
	for ; w.unsent > 0 && err == nil; w.unsent-- {
		err = w.stream.Send(w.kept[len(w.kept)-w.unsent])
	}
	// io.EOF means that the call has ended, and CloseAndRecv then returns the reason.
	if errors.Is(err, io.EOF) || err == nil && w.kept[len(w.kept)-1].Last {
		_, err = w.stream.CloseAndRecv()
	}
	return err
}
