package transfer

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/diskspace"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/loglimit"
)

// Receiver is the follower's side of a transfer. An install outlasts the call that began it, so that a later call can
// continue it. The caller sets every exported field.
type Receiver struct {
	// Context ends when the member is closed, which cancels the install.
	Context context.Context
	// Name is the member's name, for refusals.
	Name    string
	Machine *fsm.Machine
	Log     *slog.Logger
	Timeout time.Duration
	// DiskUsage measures the file system of the state.
	DiskUsage func() (vfs.DiskUsage, error)

	// mu guards latest, the install that most recently began.
	mu     sync.Mutex
	latest *install
	// receiving is held while a snapshot is installed. It guards lastOutOfSpace.
	receiving      sync.Mutex
	lastOutOfSpace outOfSpace
	// refusals limits the warnings about a lack of space.
	refusals loglimit.Limiter
}

// install is the receipt of one state by this member. It is an io.Reader of the state stream. A read fails if the next
// piece is late, or if the disk has no room for that piece.
type install struct {
	receiver *Receiver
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
	errStopping        = errcode.New(errcode.Unavailable, "this member is stopping; try another")
)

// Receive passes the pieces of one gRPC call to the install that they belong to, and returns the outcome of
// the install.
func (r *Receiver) Receive(stream pb.Peer_InstallServer) error {
	// Recv takes no deadline, so it runs in a goroutine of its own. It fails once the gRPC handler has returned,
	// and the goroutine then ends.
	found, broken := make(chan *install, 1), make(chan error, 1)
	go func() {
		if err := r.forwardPieces(stream, found); err != nil {
			broken <- err
		}
	}()
	var ended chan struct{}
	for in, silence := (*install)(nil), time.After(r.Timeout); ; {
		select {
		case in = <-found:
			ended, silence = in.ended, nil
		case <-silence:
			return errNoProgress(r.Timeout)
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
func (r *Receiver) forwardPieces(stream pb.Peer_InstallServer, found chan<- *install) error {
	piece, err := stream.Recv()
	if err != nil {
		return err
	}
	in, err := r.installFor(piece)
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
			in.cancel(err) // A sender of release 1.0.0 does not resume a broken transfer.
			return err
		}
	}
}

// installFor returns the install that the first piece of a call belongs to. A new install cancels the previous one,
// whose leader may have been cut off. The new install then need not wait for the previous one to time out.
func (r *Receiver) installFor(first *pb.InstallRequest) (*install, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch latest := r.latest; {
	case latest != nil && first.Transfer != 0 && first.Transfer == latest.transfer:
		r.Log.Info("continuing a snapshot", "from", first.Offset)
		return latest, nil
	case first.Offset > 0:
		return nil, errUnknownTransfer
	case r.Context.Err() != nil:
		return nil, errStopping
	case latest != nil:
		latest.cancel(errSuperseded)
	}
	in := &install{receiver: r, transfer: first.Transfer, pieces: make(chan *pb.InstallRequest), ended: make(chan struct{})}
	in.ctx, in.cancel = context.WithCancelCause(r.Context)
	r.latest = in
	// The state machine waits for this install before it closes.
	go func() {
		defer close(in.ended)
		defer in.cancel(nil)
		in.outcome = in.run()
	}()
	return in, nil
}

func (in *install) run() error {
	r := in.receiver
	// This polls because the earlier install may hang on the disk. With Lock, each attempt that the leader has
	// given up would leave a goroutine blocked here.
	for !r.receiving.TryLock() {
		if !wait.For(in.ctx, retryPause) {
			return context.Cause(in.ctx)
		}
	}
	defer r.receiving.Unlock()
	err := in.load()
	switch {
	case err == nil:
		r.refusals.Forget(r.Name)
	case !errcode.Is(err, errcode.NoSpace):
		r.Log.Warn("could not install a snapshot", "error", err)
	case r.refusals.Allow(r.Name):
		r.Log.Warn("refused a snapshot", "error", errcode.As(err))
	}
	return err
}

func (in *install) load() error {
	// The first piece gives the size, so a refusal comes before anything is written.
	if err := in.next(); err != nil {
		return err
	}
	r, started := in.receiver, time.Now()
	r.Log.Info("receiving a snapshot")
	if err := r.Machine.Install(in); err != nil {
		return err
	}
	r.Log.Info("installed a snapshot", "applied", r.Machine.Applied(), "bytes", in.received, "took", time.Since(started).Round(time.Millisecond))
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
		if err := in.receiver.checkInstallSpace(in.received, piece.StateBytes); err != nil {
			return err
		}
		in.unread, in.received = piece.Data, in.received+uint64(len(piece.Data))
		return nil
	case <-time.After(in.receiver.Timeout):
		return errNoProgress(in.receiver.Timeout)
	case <-in.ctx.Done():
		return context.Cause(in.ctx)
	}
}

// A snapshot is built beside the old state, and must leave a margin of the disk free. That margin is less than
// disk.Status.Reserve, because a member that is short of space must still be able to replace its state with a smaller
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
// r.receiving.
func (r *Receiver) checkInstallSpace(received, announced uint64) error {
	usage, err := r.DiskUsage()
	if err != nil {
		return nil //nolint:nilerr // If the free space is unknown, go on: the write itself fails if the disk is full.
	}
	free, margin := usage.AvailBytes, diskspace.PlanFor(usage.TotalBytes).InstallMargin
	if received > 0 {
		if free >= margin {
			return nil
		}
		r.lastOutOfSpace = outOfSpace{received, time.Now()}
		return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: only %s were free after %s of it; give it more space",
			r.Name, humanize.IBytes(free), humanize.IBytes(received))
	}
	size := announced
	if last := r.lastOutOfSpace; time.Since(last.at) < outOfSpaceMaxAge {
		size = max(size, last.bytes)
	}
	if free >= margin && free-margin >= size {
		return nil
	}
	return errcode.New(errcode.NoSpace, "the disk of %s has no room for a snapshot: %s are free, and it needs at least %s; give it more space",
		r.Name, humanize.IBytes(free), humanize.IBytes(size+margin))
}
