package node

import (
	"context"
	"errors"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

var errSuperseded = errors.New("another snapshot has begun")

// receiveState gives up a stream for any later one. The leader that sent the
// first may have been cut off, and the next should not wait for its timeout.
func (n *Node) receiveState(stream pb.Peer_InstallServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	if cancelEarlier := n.installs.cancelLatest.Swap(&cancel); cancelEarlier != nil {
		(*cancelEarlier)(errSuperseded)
	}
	// If the disk hangs, so does the earlier install. Lock would then keep a
	// goroutine for each attempt that the leader has given up.
	for !n.installs.receiving.TryLock() {
		if !wait.For(ctx, retryPause) {
			return context.Cause(ctx)
		}
	}
	defer n.installs.receiving.Unlock()
	switch err := n.install(newStateReader(ctx, n, stream)); {
	case err == nil:
		n.installs.refusals.forget(n.id)
		return stream.SendAndClose(&pb.InstallResponse{})
	case !errcode.Is(err, errcode.NoSpace):
		n.log.Warn("could not install a snapshot", "error", err)
		return err
	default:
		if n.installs.refusals.allow(n.id) {
			n.log.Warn("refused a snapshot", "error", errcode.As(err))
		}
		return err
	}
}

func (n *Node) install(in *stateReader) error {
	// The first piece gives the size, so a refusal comes before anything is written.
	if err := in.next(); err != nil {
		return err
	}
	n.log.Info("receiving a snapshot")
	started := time.Now()
	if err := n.machine.Install(in); err != nil {
		return err
	}
	n.log.Info("installed a snapshot", "applied", n.machine.Applied(), "bytes", in.received, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

// stateReader reads a state stream from its pieces. It fails if the next piece
// is late, or if the disk has no room for it.
type stateReader struct {
	ctx      context.Context
	node     *Node
	results  <-chan recvResult
	unread   []byte
	received uint64
	// err is the first error, which every later read repeats.
	err error
}

// recvResult is the result of one Recv.
type recvResult struct {
	piece *pb.InstallRequest
	err   error
}

func newStateReader(ctx context.Context, n *Node, stream pb.Peer_InstallServer) *stateReader {
	results := make(chan recvResult)
	// Recv takes no deadline. The return of the handler ends it, and with that this goroutine.
	go func() {
		for {
			piece, err := stream.Recv()
			select {
			case results <- recvResult{piece, err}:
			case <-ctx.Done():
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return &stateReader{ctx: ctx, node: n, results: results}
}

func (r *stateReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		r.err = r.next()
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

// next waits for a piece. Time spent on this member's own disk does not count against the sender.
func (r *stateReader) next() error {
	select {
	case a := <-r.results:
		if a.err != nil {
			return a.err
		}
		if err := r.node.checkInstallSpace(r.received, a.piece.StateBytes); err != nil {
			return err
		}
		r.unread, r.received = a.piece.Data, r.received+uint64(len(a.piece.Data))
		return nil
	case <-time.After(r.node.config.InstallTimeout):
		return r.node.errNoProgress()
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}
