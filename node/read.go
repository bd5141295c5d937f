package node

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/ttl"
)

// Consistency is how fresh a read must be.
type Consistency int

const (
	// Linearizable sees every write that was acknowledged before it began.
	Linearizable Consistency = iota
	// Stale sees this member's copy, and judges it by this member's clock.
	Stale
)

// Get reads one record, and returns the time by which it was judged.
func (n *Node) Get(ctx context.Context, consistency Consistency, collection string, key []byte) (record *pb.Record, now ttl.Time, err error) {
	now, err = n.Read(ctx, consistency, access.Read(collection), func(r *query.Reader) (err error) {
		record, err = r.Get(collection, key)
		return err
	})
	return record, now, err
}

// Read runs read on the state, and returns the time by which it was judged. It is
// every read but a frozen one. It may run read several times; only the last run counts.
func (n *Node) Read(ctx context.Context, consistency Consistency, need access.Need, read func(*query.Reader) error) (ttl.Time, error) {
	if err := n.limiters.requests.acquire(ctx); err != nil {
		return n.Now(), err
	}
	defer n.limiters.requests.release()
	request := admission.From(ctx)
	for {
		var short, kept int
		request.Yield()
		now, err := n.readOnce(ctx, consistency, func(r *query.Reader) error {
			if err := n.Permit(ctx, need); err != nil {
				return err
			}
			err := readMetered(ctx, r, read)
			short, kept = r.MemoryShortfall()
			return err
		})
		if short == 0 {
			return now, err
		}
		// The caller still has what the failed run gave it.
		request.Retain(kept)
		if err := request.AwaitRoom(ctx, short); err != nil {
			return now, err
		}
	}
}

// readMetered runs read within the memory and the turns that its request is granted.
func readMetered(ctx context.Context, r *query.Reader, read func(*query.Reader) error) error {
	request := admission.From(ctx)
	if err := request.BeginRead(ctx); err != nil {
		return err
	}
	r.Meter(ctx, request)
	err := read(r)
	// The caller may have put the meter's refusal aside, and gone on with a part of the state.
	return cmp.Or(r.MeterErr(), err)
}

// readOnce finds the state and the time for a read.
//
// A linearizable read keeps two promises that pull apart. It must hide what is
// due by the leader's clock, or it would be late. But it may hide only what is
// due by the replicated clock, or a successor with a slower clock could show
// the record again. So a read that meets a record between the two commits a
// tick, and reads again by the replicated clock alone. The sweeper keeps the
// two clocks together wherever there is a deadline, so that is rare.
func (n *Node) readOnce(ctx context.Context, consistency Consistency, read func(*query.Reader) error) (ttl.Time, error) {
	if consistency == Stale {
		if err := n.checkTokenIsCurrent(ctx); err != nil {
			return n.Now(), err
		}
		return n.readStale(read)
	}
	view, point, err := n.barrier(ctx)
	if err != nil {
		return n.Now(), err
	}
	reader := query.At(view, ttl.Time(point.Now))
	err = readDespiteDoubt(reader, point.DoubtedStep, read)
	view.Release()
	if !reader.AheadOfClock() {
		return reader.Now(), err
	}
	admission.From(ctx).Yield()
	ticked, err := n.propose(ctx, tick())
	if err == nil {
		view, err = n.awaitView(ctx, ticked.Index)
	}
	if err != nil {
		return n.Now(), err
	}
	defer view.Release()
	reader = query.At(view, view.Clock())
	return reader.Now(), readDespiteDoubt(reader, point.DoubtedStep, read)
}

// readDespiteDoubt fails a read whose result depends on a doubted step, in milliseconds, which may be 0.
func readDespiteDoubt(r *query.Reader, step int64, read func(*query.Reader) error) error {
	if step == 0 {
		return read(r)
	}
	refusal := errDependsOnDoubt(millis(step))
	r.Doubt(step, refusal)
	err := read(r)
	if r.DependsOnDoubt() {
		return refusal
	}
	return err
}

func (n *Node) readStale(read func(*query.Reader) error) (ttl.Time, error) {
	if n.removed.Load() {
		return n.Now(), n.errRemoved()
	}
	if err := n.checkNotClaimed(); err != nil {
		return n.Now(), err
	}
	if !n.replayed.Load() {
		// After a crash the state is older than this member has already shown.
		return n.Now(), errcode.New(errcode.Unavailable, "%s has not caught up since it started; try another member", n.name)
	}
	view, err := n.machine.View()
	if err != nil {
		return n.Now(), err
	}
	defer view.Release()
	step := n.stepFilter.Doubted()
	reader := query.At(view, n.Now())
	return reader.Now(), readDespiteDoubt(reader, step.Milliseconds(), read)
}

// barrier returns a view that holds all that was committed before the call,
// and the leader's time.
func (n *Node) barrier(ctx context.Context) (*state.View, *pb.ReadPointResponse, error) {
	point, err := atLeader(ctx, n, leaderCall[*pb.ReadPointResponse]{
		local: func(ctx context.Context, t *term) (*pb.ReadPointResponse, error) { return t.readPoint(ctx) },
		remote: func(ctx context.Context, leader pb.PeerClient) (*pb.ReadPointResponse, error) {
			return leader.ReadPoint(ctx, n.readPointRequest())
		},
	})
	if err != nil {
		return nil, nil, err
	}
	view, err := n.awaitView(ctx, point.Index)
	return view, point, err
}

// awaitView returns a view that has applied index, unless this member is far behind.
func (n *Node) awaitView(ctx context.Context, index uint64) (*state.View, error) {
	if n.machine.Applied() >= index {
		return n.machine.View()
	}
	bounded, cancel := context.WithTimeout(ctx, n.leaderWait())
	defer cancel()
	view, err := n.machine.Await(bounded, index)
	if err != nil && ctx.Err() == nil {
		err = errcode.New(errcode.Unavailable, "%s is catching up with the leader; try another member", n.name)
	}
	return view, err
}

func (t *term) readPoint(ctx context.Context) (*pb.ReadPointResponse, error) {
	if err := t.Wait(ctx, t.opened); err != nil {
		return nil, err
	}
	t.proposer.readAt.Store(time.Now().UnixNano())
	// First, so that a doubt which ends meanwhile is never paired with the earlier time.
	doubted := t.node.stepFilter.Doubted()
	now, err := t.Now(ctx)
	if err != nil {
		return nil, err
	}
	// Not the applied index: a follower may have applied, and shown, more than that.
	point := &pb.ReadPointResponse{Index: t.Raft.CommitIndex(), Now: int64(now), DoubtedStep: doubted.Milliseconds()}
	return point, t.Confirm(ctx)
}

// Lookup is one get, and its answer.
type Lookup struct {
	Collection string
	Key        []byte

	Record *pb.Record
	Err    error
}

// GetEach is linearizable, and returns the time by which the records were
// judged. Once their bodies come to some bytes, it leaves the rest unanswered.
func (n *Node) GetEach(ctx context.Context, lookups []Lookup, bytes int) ttl.Time {
	var sound []*Lookup
	for i := range lookups {
		if lookups[i].Err == nil {
			sound = append(sound, &lookups[i])
		}
	}
	if len(sound) == 0 {
		return n.Now()
	}
	now, err := n.Read(ctx, Linearizable, access.Need{}, func(r *query.Reader) error {
		room := bytes
		for _, l := range sound {
			if l.Record, l.Err = nil, n.Permit(ctx, access.Read(l.Collection)); l.Err == nil && room > 0 {
				l.Record, l.Err = r.Get(l.Collection, l.Key)
				room -= len(l.Record.GetBody())
			}
		}
		return nil
	})
	for _, l := range sound {
		l.Err = cmp.Or(err, l.Err)
	}
	return now
}

// LocalSettings returns a collection's settings as this member has applied them so far, or nil.
func (n *Node) LocalSettings(collection string) *pb.Collection {
	view, err := n.machine.View()
	if err != nil {
		return nil // The node is closed, and takes no command.
	}
	defer view.Release()
	return view.Settings(collection)
}

// frozenBytes is the memory of an export or a backup: a few pages on their way, or a page and two of the largest records.
const frozenBytes = 2*limit.Body + 2<<20

// Freeze runs read once, for as long as it takes, on a linearizable view whose
// own clock is the present. The context that read gets ends with the caller's
// token, and when the node begins to stop, which has to wait for the view.
func (n *Node) Freeze(ctx context.Context, need access.Need, read func(context.Context, *state.View) error) error {
	if err := n.Permit(ctx, need); err != nil {
		return err
	}
	// A backup copies the state whatever the time is. An export leaves out what is due.
	if step := n.stepFilter.Doubted(); step > 0 && need.Collection != "" {
		return errDependsOnDoubt(step)
	}
	if err := n.limiters.exports.acquire(ctx); err != nil {
		return err
	}
	defer n.limiters.exports.release()
	if err := admission.From(ctx).MakeLongLived(ctx, frozenBytes); err != nil {
		return err
	}
	ticked, err := n.propose(ctx, tick())
	if err != nil {
		return err
	}
	view, err := n.awaitView(ctx, ticked.Index)
	if err != nil {
		return err
	}
	defer view.Release()
	if err := n.Permit(ctx); err != nil {
		return err
	}

	var guard sync.WaitGroup
	defer guard.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.serving, func() { cancel(errStopping) })()
	guard.Go(func() {
		for wait.For(ctx, watchHeartbeat) {
			if err := n.Permit(ctx); err != nil {
				cancel(err)
			}
		}
	})
	if err = read(ctx, view); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
