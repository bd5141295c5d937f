package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/fsm"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/internal/consensus"
	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/pb"
)

const (
	// An entry holds at least one command, and more up to these bounds.
	entryCommands, entryBytes = 512, 1 << 20
	queueCommands, queueBytes = 8192, 64 << 20
	// Clients crowd the leader for busyFor after an entry has held this many commands, or bytes.
	busyCommands, busyBytes = 4, 32 << 10
	busyFor                 = 20 * time.Millisecond
	// longestBatchWait is the longest that a crowd is waited for.
	longestBatchWait = 2 * time.Millisecond
)

type priority int

const (
	ordinary priority = iota
	// urgent goes to the front, and past a full queue. Each of the leader's
	// duties has at most one such command outstanding.
	urgent
)

var (
	errOverloaded = errcode.New(errcode.Overloaded, "the leader's queue of writes is full; slow down and try again")
	errWithdrawn  = errcode.New(errcode.Unavailable, "the write timed out before it reached the log; try again")
	errUnknown    = errcode.New(errcode.OutcomeUnknown,
		"the write may or may not have been applied; repeat it with the same request id, or read the record to find out")
)

// proposer merges waiting commands into log entries. An entry costs a disk
// write on every member, so the more that wait, the less each one costs. One
// entry is in flight at a time.
//
// A command is refused as Unavailable only if it can never apply. Once Raft has
// taken it, anything but a result is an unknown outcome.
type proposer struct {
	term *term
	work chan struct{}
	// readAt and smallWriteAt are when the last of each came, in Unix nanoseconds.
	readAt, smallWriteAt atomic.Int64
	// pauseLimit is when the large writes' rest ends at the latest, and pauseGrows is set if slow entries lengthen it. Only run uses them.
	pauseLimit time.Time
	pauseGrows bool

	mu     sync.Mutex
	queue  []*proposal
	bytes  int
	closed bool
	busyAt time.Time
	// expected is how long the queue will be if those just answered write again; 0 not to wait for that.
	expected int
	// pausedUntil is when the next large write may be taken.
	pausedUntil time.Time
}

type proposal struct {
	command *pb.Command
	size    int
	rank    priority
	done    chan struct{}
	result  *pb.Result
	err     error
	// passedOver is set for a large write that an entry has had no room for. taken is set only during take.
	passedOver, taken bool
}

func (p *proposal) finish(result *pb.Result, err error) {
	p.result, p.err = result, err
	close(p.done)
}

func newProposer(t *term) *proposer { return &proposer{term: t, work: make(chan struct{}, 1)} }

func newProposal(command *pb.Command, rank priority) *proposal {
	return &proposal{command: command, rank: rank, size: proto.Size(command), done: make(chan struct{})}
}

func (p *proposer) submit(ctx context.Context, command *pb.Command, rank priority) (_ *pb.Result, err error) {
	var next *proposal
	if rank == urgent {
		// Only RaiseFormat may use a format that the cluster does not have yet.
		if err := p.term.checkCommandFormat(command); err != nil && command.GetRaiseFormat() == nil {
			return nil, err
		}
		next = newProposal(command, urgent)
		p.putBack([]*proposal{next})
	} else if next, err = p.enqueue(ctx, command); err != nil {
		return nil, err
	}
	return p.await(ctx, next)
}

func (p *proposer) await(ctx context.Context, next *proposal) (*pb.Result, error) {
	select {
	case <-next.done:
		return next.result, next.err
	case <-ctx.Done():
		return nil, p.withdraw(next)
	}
}

func (p *proposer) enqueue(ctx context.Context, command *pb.Command) (*proposal, error) {
	if err := p.term.checkCommandFormat(command); err != nil {
		return nil, err
	}
	if err := p.checkSpace(ctx, command); err != nil {
		return nil, err
	}
	// Until the term has opened, the room for replies may not count the last leader's entries.
	if p.term.Wait(ctx, p.term.opened) != nil {
		return nil, errWithdrawn
	}
	next := newProposal(command, ordinary)
	if !next.large() {
		p.smallWriteAt.Store(time.Now().UnixNano())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, errNotLeading
	case len(p.queue) >= queueCommands || p.bytes+next.size > queueBytes:
		return nil, errOverloaded
	}
	p.queue, p.bytes = append(p.queue, next), p.bytes+next.size
	wait.Nudge(p.work)
	return next, nil
}

// checkSpace returns once every member has room for a client's command, or with a refusal.
func (p *proposer) checkSpace(ctx context.Context, command *pb.Command) error {
	if changesNothing(command) {
		return nil // Reads depend on these commands, and must work on a full disk.
	}
	err := p.term.space.Admit(ctx, command)
	if err != nil && errors.Is(err, ctx.Err()) {
		return errWithdrawn
	}
	return err
}

// putBack puts proposals that have not been applied at the front of the queue.
func (p *proposer) putBack(proposals []*proposal) {
	if len(proposals) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		failAll(proposals, errNotLeading)
		return
	}
	for _, next := range proposals {
		p.bytes += next.size
	}
	p.queue, p.expected = slices.Insert(p.queue, 0, proposals...), 0
	wait.Nudge(p.work)
}

func (p *proposer) withdraw(abandoned *proposal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.queue, abandoned)
	if i < 0 {
		return errUnknown
	}
	p.queue, p.bytes = slices.Delete(p.queue, i, i+1), p.bytes-abandoned.size
	return errWithdrawn
}

func (p *proposer) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.busyAt) < busyFor
}

func (p *proposer) run() {
	for p.term.Wait(p.term.ctx, p.work) == nil && p.term.ctx.Err() == nil {
		p.awaitExpected()
		p.proposeNext()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	failAll(p.queue, errNotLeading)
	p.queue, p.closed = nil, true
}

// awaitExpected gives a crowd that has just been answered a moment to write again.
// It would otherwise split into two that take turns, at twice the entries.
func (p *proposer) awaitExpected() {
	short := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.queue) < p.expected
	}
	if short() {
		brief, cancel := context.WithTimeout(p.term.ctx, longestBatchWait)
		defer cancel()
		for short() && p.term.Wait(brief, p.work) == nil {
			continue
		}
	}
}

func (p *proposer) proposeNext() {
	t := p.term
	if _, err := t.clock.stamp(t.ctx); err != nil {
		return
	}
	// The stamp is read again after the commands have arrived, so that none is
	// judged by a time before its own start.
	doubted := t.node.stepFilter.Doubted()
	batch := p.take(doubted > 0)
	stamp, trusted := t.node.clock.Stamp()
	if len(batch) == 0 || !trusted {
		p.putBack(batch)
		return
	}
	if doubted > 0 && batch[0].rank == ordinary {
		if err := t.node.checkIndependentOfDoubt(batch[0].command, stamp.Time, doubted); err != nil {
			failAll(batch, err)
			return
		}
	}
	entry := &pb.Entry{Term: t.OwnTerm, Stamp: int64(stamp.Time), ClockEpoch: stamp.Epoch, Commands: make([]*pb.Command, len(batch))}
	for i, next := range batch {
		entry.Commands[i] = next.command
	}
	format := t.node.machine.Format()
	if wall, ahead := t.node.clock.Ahead(); ahead > 0 && format >= 2 {
		entry.Wall = int64(wall)
	}
	if format >= 2 {
		entry.ReplyRoom = t.node.replyRoom()
	}
	data, err := fsm.EncodeEntry(entry, format, t.node.config.Version)
	if err != nil {
		failAll(batch, err)
		return
	}
	began := time.Now()
	outcome, err := t.Propose(data)
	switch {
	case errors.Is(err, consensus.ErrNotAppended):
		wait.For(t.ctx, time.Millisecond)
		p.putBack(batch)
	case err != nil:
		failAll(batch, errUnknown)
	default:
		p.pauseLargeWrites(batch, time.Since(began))
		p.deliver(batch, outcome)
	}
}

// deliver gives each proposal its result. The state machine may stop before the end of an entry, and the
// commands that it did not reach go back to the front of the queue.
func (p *proposer) deliver(batch []*proposal, outcome consensus.ApplyResult) {
	if outcome.Err != nil {
		failAll(batch, errUnknown)
		return
	}
	p.expect(batch)
	for i, result := range outcome.Results {
		batch[i].finish(result, nil)
	}
	p.putBack(batch[len(outcome.Results):])
}

// expect waits only for many small writes, and not while the leader has work of its own.
func (p *proposer) expect(answered []*proposal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bulky := func(one *proposal) bool { return one.rank == urgent || one.large() }
	if len(answered) >= busyCommands && !slices.ContainsFunc(answered, bulky) && !slices.ContainsFunc(p.queue, bulky) {
		p.expected = min(len(p.queue)+len(answered), entryCommands)
	}
}

func failAll(proposals []*proposal, err error) {
	for _, p := range proposals {
		p.finish(nil, err)
	}
}

// queuedBytes is the size of the commands that wait for an entry.
func (p *proposer) queuedBytes() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return uint64(p.bytes)
}
