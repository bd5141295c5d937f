package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/loglimit"
)

// This file installs the state that transfer.go sends. An install outlasts the call that began it, so that a later call can
// continue it.

// installs is what a member keeps between the snapshots that it sends or receives.
type installs struct {
	// mu guards latest, the install that most recently began.
	mu     sync.Mutex
	latest *install
	// receiving is held while a snapshot is installed. It guards lastOutOfSpace.
	receiving      sync.Mutex
	lastOutOfSpace outOfSpace
	// refusals limits the warnings about a lack of space, by the id of the member that lacks it.
	refusals loglimit.Limiter
}

// install is one state on its way into this member. It reads as a state stream, and fails if the next piece is late, or if
// the disk has no room for it.
type install struct {
	node     *Node
	transfer uint64
	ctx      context.Context
	cancel   context.CancelCauseFunc
	// pieces is fed by the transfer's calls. It may repeat pieces.
	pieces chan *pb.InstallRequest
	// outcome is set before ended is closed.
	ended   chan struct{}
	outcome error

	unread   []byte
	received uint64
	// readErr is the first error of a read, which every later read repeats.
	readErr error
}

var (
	errSuperseded      = errors.New("another snapshot has begun")
	errUnknownTransfer = errors.New("the snapshot cannot be continued, since this member lacks its earlier part")
)

func (n *Node) errNoProgress() error {
	return fmt.Errorf("the snapshot has made no progress for %s", n.config.InstallTimeout)
}

// receiveState passes the pieces of one call to their install, and returns the outcome of that.
func (n *Node) receiveState(stream pb.Peer_InstallServer) error {
	// Recv takes no deadline, so it runs in a goroutine of its own. It fails once the gRPC handler has returned,
	// and the goroutine then ends.
	found, broken := make(chan *install, 1), make(chan error, 1)
	go func() {
		if err := n.forwardPieces(stream, found); err != nil {
			broken <- err
		}
	}()
	var ended chan struct{}
	for in, silence := (*install)(nil), time.After(n.config.InstallTimeout); ; {
		select {
		case in = <-found:
			ended, silence = in.ended, nil
		case <-silence:
			return n.errNoProgress()
		case err := <-broken:
			return err
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-ended:
			if in.outcome != nil {
				return in.outcome
			}
			return stream.SendAndClose(&pb.InstallResponse{})
		}
	}
}

// forwardPieces reads a call until its last piece, or until its install has ended. It sends that install to found.
func (n *Node) forwardPieces(stream pb.Peer_InstallServer, found chan<- *install) error {
	piece, err := stream.Recv()
	if err != nil {
		return err
	}
	in, err := n.installFor(piece)
	if err != nil {
		return err
	}
	for found <- in; ; {
		select {
		case in.pieces <- piece:
		case <-in.ended:
			return nil
		}
		if piece.Last {
			return nil
		}
		switch piece, err = stream.Recv(); {
		case err == nil:
		case in.transfer != 0:
			return err
		case errors.Is(err, io.EOF):
			piece = &pb.InstallRequest{Last: true}
		default:
			in.cancel(err) // A sender of release 1.0.0 does not continue.
			return err
		}
	}
}

// installFor returns the install that the first piece of a call belongs to. A new one cancels the one before, whose leader
// may have been cut off, so that it need not wait for that one's timeout.
func (n *Node) installFor(first *pb.InstallRequest) (*install, error) {
	n.installs.mu.Lock()
	defer n.installs.mu.Unlock()
	switch latest := n.installs.latest; {
	case latest != nil && first.Transfer != 0 && first.Transfer == latest.transfer:
		n.log.Info("continuing a snapshot", "from", first.Offset)
		return latest, nil
	case first.Offset > 0:
		return nil, errUnknownTransfer
	case n.ctx.Err() != nil:
		return nil, errStopping
	case latest != nil:
		latest.cancel(errSuperseded)
	}
	in := &install{node: n, transfer: first.Transfer, pieces: make(chan *pb.InstallRequest), ended: make(chan struct{})}
	in.ctx, in.cancel = context.WithCancelCause(n.ctx)
	n.installs.latest = in
	// The state machine waits for this install before it closes.
	go func() {
		defer close(in.ended)
		defer in.cancel(nil)
		in.outcome = in.run()
	}()
	return in, nil
}

func (in *install) run() error {
	n := in.node
	// This polls because the earlier install may hang on the disk. With Lock, each attempt that the leader has
	// given up would leave a goroutine blocked here.
	for !n.installs.receiving.TryLock() {
		if !wait.For(in.ctx, retryPause) {
			return context.Cause(in.ctx)
		}
	}
	defer n.installs.receiving.Unlock()
	err := in.load()
	switch {
	case err == nil:
		n.installs.refusals.Forget(n.id)
	case !errcode.Is(err, errcode.NoSpace):
		n.log.Warn("could not install a snapshot", "error", err)
	case n.installs.refusals.Allow(n.id):
		n.log.Warn("refused a snapshot", "error", errcode.As(err))
	}
	return err
}

func (in *install) load() error {
	// The first piece gives the size, so a refusal comes before anything is written.
	if err := in.next(); err != nil {
		return err
	}
	n, started := in.node, time.Now()
	n.log.Info("receiving a snapshot")
	if err := n.machine.Install(in); err != nil {
		return err
	}
	n.log.Info("installed a snapshot", "applied", n.machine.Applied(), "bytes", in.received, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (in *install) Read(into []byte) (int, error) {
	for len(in.unread) == 0 && in.readErr == nil {
		in.readErr = in.next()
	}
	n := copy(into, in.unread)
	in.unread = in.unread[n:]
	return n, in.readErr
}

// next waits for a piece, and keeps it unless it has come before. Time spent on this member's own disk does not count against
// the sender.
func (in *install) next() error {
	select {
	case piece := <-in.pieces:
		switch {
		case in.transfer != 0 && piece.Offset < in.received:
			return nil
		case piece.Offset > in.received:
			return errUnknownTransfer
		case piece.Last:
			return io.EOF
		}
		if err := in.node.checkInstallSpace(in.received, piece.StateBytes); err != nil {
			return err
		}
		in.unread, in.received = piece.Data, in.received+uint64(len(piece.Data))
		return nil
	case <-time.After(in.node.config.InstallTimeout):
		return in.node.errNoProgress()
	case <-in.ctx.Done():
		return context.Cause(in.ctx)
	}
}

// A snapshot is built beside the old state, and must leave a margin of the disk free. That margin is less than
// Disk.Reserve, because a member that is short of space must still be able to replace its state with a smaller
// one.

// outOfSpaceMaxAge is how long an outOfSpace is remembered. It is forgotten because the leader's state may shrink.
const outOfSpaceMaxAge = time.Minute

// outOfSpace records an install that ran out of space partway, because its sender announced no size or too small a
// size. The next snapshot is assumed to be at least as large as the bytes that had arrived. Otherwise each of
// Raft's retries would fill the disk again.
type outOfSpace struct {
	bytes uint64
	at    time.Time
}

// checkInstallSpace refuses a piece of a snapshot if the disk has no room for it. received is the size of the
// earlier pieces, and announced is the size of the whole state, which only the first piece gives. The caller holds
// installs.receiving.
func (n *Node) checkInstallSpace(received, announced uint64) error {
	usage, err := n.config.StateFS.GetDiskUsage(n.dir.StatePath())
	if err != nil {
		return nil //nolint:nilerr // A file system that cannot tell fails its writes when it is full.
	}
	free, margin := usage.AvailBytes, diskspace.PlanFor(usage.TotalBytes).InstallMargin
	if received > 0 {
		if free >= margin {
			return nil
		}
		n.installs.lastOutOfSpace = outOfSpace{received, time.Now()}
		return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: only %s were free after %s of it; give it more space",
			n.name, humanize.IBytes(free), humanize.IBytes(received))
	}
	size := announced
	if last := n.installs.lastOutOfSpace; time.Since(last.at) < outOfSpaceMaxAge {
		size = max(size, last.bytes)
	}
	if free >= margin && free-margin >= size {
		return nil
	}
	return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: %s are free, and it needs at least %s; give it more space",
		n.name, humanize.IBytes(free), humanize.IBytes(size+margin))
}
