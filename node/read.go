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

// A linearizable read keeps three promises:
//
//   - It sees every write that was acknowledged before it began. The leader notes its commit index and its time
//     (readPoint), and a majority of voters confirms that it still leads. Any member can then wait until it has
//     applied that index (barrier), and read its own copy.
//   - It hides every record that is due by the leader's time, whether or not the sweeper has removed it yet.
//   - A record that it hides as expired never comes back, even under a later leader whose clock is slower.
//
// The last two promises conflict. The replicated clock, which is the highest timestamp in the log, is the only
// time that every later leader is sure to know, and it lags the leader's time. So if a read hides a record that
// is due by the leader's time but not yet by the replicated clock, its result is discarded. The read commits a
// tick, which advances the replicated clock, and runs again by that clock alone (readOnce). This is rare, because
// the sweeper commits an entry at each deadline anyway.
//
// A stale read makes none of these promises. It reads the member's own copy by the member's own clock.

// Consistency is how fresh a read must be.
type Consistency int

const (
	// Linearizable sees every write that was acknowledged before it began.
	Linearizable Consistency = iota
	// Stale reads this member's own copy, and decides what is due by this member's clock.
	Stale
)

// Get reads one record. It also returns the time by which it decided whether the record was due.
func (n *Node) Get(ctx context.Context, consistency Consistency, collection string, key []byte) (record *pb.Record, now ttl.Time, err error) {
	now, err = n.Read(ctx, consistency, access.Read(collection), func(r *query.Reader) (err error) {
		record, err = r.Get(collection, key)
		return err
	})
	return record, now, err
}

// Read runs read on the state, and returns the time by which it decided what was due. Every client's read of records
// goes through it, except for exports and backups (ReadFixedView), the search of an erase, and evaluateUnconfirmed. It
// may run read several times, and only the last run counts.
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
		// The run found too little memory. The caller still holds that run's partial results, so their memory stays
		// charged to the request while it waits for more.
		request.Retain(kept)
		if err := request.AwaitRoom(ctx, short); err != nil {
			return now, err
		}
	}
}

// readMetered runs read under admission control, which charges its memory to the request and gives it turns on a
// processor.
func readMetered(ctx context.Context, r *query.Reader, read func(*query.Reader) error) error {
	request := admission.From(ctx)
	if err := request.BeginRead(ctx); err != nil {
		return err
	}
	r.Meter(ctx, request)
	err := read(r)
	// read may have ignored the meter's refusal, and returned a result from only a part of the state.
	return cmp.Or(r.MeterErr(), err)
}

// readOnce chooses the state and the time for a read, and runs it. The comment at the top of this file explains
// how.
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
	if view, err = n.viewAfterTick(ctx); err != nil {
		return n.Now(), err
	}
	defer view.Release()
	reader = query.At(view, view.Clock())
	return reader.Now(), readDespiteDoubt(reader, point.DoubtedStep, read)
}

// viewAfterTick commits a tick, and returns a view whose replicated clock has reached it. The caller must release
// the view.
func (n *Node) viewAfterTick(ctx context.Context) (*state.View, error) {
	ticked, err := n.propose(ctx, tick())
	if err != nil {
		return nil, err
	}
	return n.awaitView(ctx, ticked.Index)
}

// readDespiteDoubt runs read, and fails it if its result depends on a step of the clock that is in doubt (see
// clock_step.go). step is in milliseconds, and is 0 if there is no doubt.
func readDespiteDoubt(r *query.Reader, step int64, read func(*query.Reader) error) error {
	if step == 0 {
		return read(r)
	}
	refusal := errDependsOnDoubt(millis(step))
	r.SetDoubtedStep(step, refusal)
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
		// After a crash, the state may be older than what this member has already shown to clients.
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

// barrier returns a view that holds everything committed before the call, and the leader's read point. The caller
// must release the view.
func (n *Node) barrier(ctx context.Context) (*state.View, *pb.ReadPointResponse, error) {
	asked := n.clock.BeginRequest()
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
	if err == nil {
		n.clock.ObserveLeader(asked, ttl.Time(point.Now))
	}
	return view, point, err
}

func (n *Node) readPointRequest() *pb.ReadPointRequest {
	if n.disk.Status().Short {
		return &pb.ReadPointRequest{ShortOfSpace: n.name}
	}
	return &pb.ReadPointRequest{}
}

// awaitView returns a view that has applied index, which the caller must release. It fails as Unavailable if this
// member does not get that far within leaderWait.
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

// readPoint returns the leader's commit index and time, once a majority of voters has confirmed that it still
// leads.
func (t *term) readPoint(ctx context.Context) (*pb.ReadPointResponse, error) {
	if err := t.Wait(ctx, t.opened); err != nil {
		return nil, err
	}
	t.proposer.NoteRead()
	// The doubted step is read before the time. If the doubt ends in between, the read is at worst refused
	// needlessly, and is not served with a time that leaves the step out.
	doubted := t.node.stepFilter.Doubted()
	now, err := t.Now(ctx)
	if err != nil {
		return nil, err
	}
	// This is the commit index and not the applied index, because a follower may have applied, and shown, more
	// than the leader has applied.
	point := &pb.ReadPointResponse{Index: t.Raft.CommitIndex(), Now: int64(now), DoubtedStep: doubted.Milliseconds()}
	return point, t.Confirm(ctx)
}

// Lookup is one get of GetEach. The caller sets Collection and Key, and GetEach sets Record or Err.
type Lookup struct {
	Collection string
	Key        []byte

	Record *pb.Record
	Err    error
}

// GetEach answers several gets from one linearizable read, and returns the time by which it decided what was due.
// It skips a lookup whose Err is already set. Once the bodies that it has read add up to bytes, it leaves the
// remaining lookups with neither Record nor Err.
func (n *Node) GetEach(ctx context.Context, lookups []Lookup, bytes int) ttl.Time {
	var valid []*Lookup
	for i := range lookups {
		if lookups[i].Err == nil {
			valid = append(valid, &lookups[i])
		}
	}
	if len(valid) == 0 {
		return n.Now()
	}
	now, err := n.Read(ctx, Linearizable, access.Need{}, func(r *query.Reader) error {
		room := bytes
		for _, l := range valid {
			if l.Record, l.Err = nil, n.Permit(ctx, access.Read(l.Collection)); l.Err == nil && room > 0 {
				l.Record, l.Err = r.Get(l.Collection, l.Key)
				room -= len(l.Record.GetBody())
			}
		}
		return nil
	})
	for _, l := range valid {
		l.Err = cmp.Or(err, l.Err)
	}
	return now
}

// LocalSettings returns a collection's settings from this member's own copy, or nil if there is no such
// collection.
func (n *Node) LocalSettings(collection string) *pb.Collection {
	view, err := n.machine.View()
	if err != nil {
		return nil // The node is closed, and takes no command.
	}
	defer view.Release()
	return view.Settings(collection)
}

// exportBytes is the memory that is reserved for an export or a backup. It covers a few pages in transit, or one
// page and two of the largest records.
const exportBytes = 2*limit.Body + 2<<20

// minExportTime is how long a backup or an export may take even though erasure is waiting for it. If --erase-within is
// longer, that is the limit instead.
const minExportTime = time.Hour

// ReadFixedView gives an export or a backup one linearizable view, for as long as read runs. It commits a tick first,
// so the view's replicated clock is the present. The context that read gets ends if the caller's token becomes invalid.
// It also ends when the node begins to stop, because the node cannot close while the view is held, and when the view
// has delayed erasure for too long (see minExportTime).
func (n *Node) ReadFixedView(ctx context.Context, need access.Need, read func(context.Context, *state.View) error) error {
	if err := n.Permit(ctx, need); err != nil {
		return err
	}
	// A backup, which names no collection, copies the state whatever the time is. An export leaves out what is due, so
	// it is refused while a step of the clock is in doubt.
	if step := n.stepFilter.Doubted(); step > 0 && need.Collection != "" {
		return errDependsOnDoubt(step)
	}
	if err := n.limiters.exports.acquire(ctx); err != nil {
		return err
	}
	defer n.limiters.exports.release()
	if err := admission.From(ctx).MakeLongLived(ctx, exportBytes); err != nil {
		return err
	}
	view, err := n.viewAfterTick(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	if err := n.Permit(ctx); err != nil {
		return err
	}

	kind, description := "backup", "a backup is being taken"
	if need.Collection != "" {
		kind, description = "export", need.Collection+" is being exported"
	}
	defer n.readers.Begin(kind, n.name, description, view.Clock())()
	began, allowed := time.Now(), max(n.config.EraseWithin, minExportTime)
	var guard sync.WaitGroup
	defer guard.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.serving, func() { cancel(errStopping) })()
	guard.Go(func() {
		for wait.For(ctx, watchHeartbeat) {
			if err := n.Permit(ctx); err != nil {
				cancel(err)
			} else if time.Since(began) > allowed && n.eraser.WaitingForReaders() {
				cancel(errcode.New(errcode.Unavailable, "the %s has taken more than %v, and kept removed data from being erased; "+
					"read it faster, or raise --erase-within on %s", kind, allowed, n.name))
			}
		}
	})
	if err = read(ctx, view); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
