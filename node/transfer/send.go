// Package transfer sends the state to a follower that needs entries which the leader's log no longer has, and installs it
// there. Package consensus decides when that is needed.
//
// A large state takes many minutes to send, so no deadline bounds the whole transfer. If its connection breaks, the leader
// makes a new call, and repeats the pieces that may not have arrived. Each side gives up once it has waited its Timeout for
// the other, and Raft then has the leader start again.
//
// Invariants:
//
//   - A member installs one state at a time. A new transfer cancels the one before it.
//   - The pieces of a state are read once each, and in order.
//   - A member refuses a state that its disk has no room for.
//
// Start with Sender.Send in send.go, and then Receiver.Receive in receive.go.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/cluster"
	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/loglimit"
)

const (
	// pieceBytes bounds one message, so that progress is seen even inside a large record.
	pieceBytes = 256 << 10
	// keptBytes is how many of the most recently sent bytes the leader keeps, to send again if the call breaks.
	// It is twice what gRPC lets be in flight on a stream.
	keptBytes = 2 * (cluster.StreamWindow + 2*pieceBytes)
	// retryPause is the wait before a broken call is made again, or an install looks again whether it may begin.
	retryPause = 20 * time.Millisecond
)

// Sender is the leader's side of a transfer. The caller sets every exported field.
type Sender struct {
	Machine *fsm.Machine
	Log     *slog.Logger
	Timeout time.Duration
	// Peer returns the client of the member with an id, and Address that member's address for the log.
	Peer    func(id string) (pb.PeerClient, error)
	Address func(id string) string
	Probe   func(ctx context.Context, id string) (*pb.ProbeResponse, error)
	// BeginRead is called when a view is taken to send to a member, and the function that it returns is called
	// when the view is released. The view delays erasure.
	BeginRead func(id string) (end func())

	// refusals limits the warnings about a lack of space, by the id of the member that lacks it.
	refusals loglimit.Limiter
}

func errNoProgress(timeout time.Duration) error {
	return fmt.Errorf("the snapshot has made no progress for %s", timeout)
}

// Send streams the latest state to a follower, unless the follower has already applied the entry at index.
func (s *Sender) Send(ctx context.Context, id string, index uint64) error {
	sending, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(s.Timeout, func() { cancel(errNoProgress(s.Timeout)) })
	defer deadline.Stop()
	progressed := func() { deadline.Reset(s.Timeout) }

	answer, err := s.Probe(sending, id)
	if err != nil && sending.Err() == nil {
		return err // The transport logs that a follower is unreachable.
	}
	if err == nil && answer.Applied < index {
		progressed()
		err = s.streamState(sending, id, index, progressed)
	}
	if err != nil && sending.Err() != nil {
		err = context.Cause(sending)
	}
	if err == nil {
		s.refusals.Forget(id)
	} else if ctx.Err() == nil && (!errcode.Is(err, errcode.NoSpace) || s.refusals.Allow(id)) {
		s.Log.Warn("could not send a snapshot", "to", s.Address(id), "error", err)
	}
	return err
}

// streamState sends a follower a state that has applied index. It calls progressed after each piece.
func (s *Sender) streamState(ctx context.Context, id string, index uint64, progressed func()) error {
	peer, err := s.Peer(id)
	if err != nil {
		return err
	}
	view, err := s.Machine.Await(ctx, index)
	if err != nil {
		return err
	}
	defer view.Release()
	defer s.BeginRead(id)()
	w := &stateWriter{ctx: ctx, peer: peer, progressed: progressed, transfer: rand.Uint64() | 1}
	if w.stateBytes, err = view.DiskBytes(); err != nil {
		return err
	}
	if w.stream, err = peer.Install(ctx); err != nil {
		return cluster.DecodeError(err)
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
		if cluster.AnsweredError(err) != nil || !wait.For(w.ctx, retryPause) {
			return cluster.DecodeError(err)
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
