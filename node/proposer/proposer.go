// Package proposer merges the leader's waiting commands into log entries, and stamps each entry with the leader's time. An
// entry costs a disk write on every member, so the more commands share an entry, the less each one costs. The leader has
// one Proposer for each term.
//
// Invariants:
//
//   - One entry is in flight at a time.
//   - An entry is stamped only while the clock is trusted, and after all its commands have arrived.
//   - A command is refused as Unavailable only if it can never apply. Once Raft has taken it, any failure is reported as
//     ErrUnknown.
//
// Start with Submit and Run. order.go decides which commands go into the next entry.
package proposer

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
	"github.com/lapse/lapse/ttl"
)

const (
	// An entry holds at least one command, and more up to these bounds.
	entryCommands, entryBytes = 512, 1 << 20
	// A client's command is refused as Overloaded if it would take the queue beyond these bounds.
	queueCommands, queueBytes = 8192, 64 << 20
	// The leader counts as busy for busyFor after an entry has held at least busyCommands commands, or busyBytes
	// of clients' commands.
	busyCommands, busyBytes = 4, 32 << 10
	busyFor                 = 20 * time.Millisecond
	// maxBatchWait is the longest that awaitExpected delays an entry.
	maxBatchWait = 2 * time.Millisecond
)

// Priority says where a command goes in the queue.
type Priority int

const (
	// Ordinary is for clients' commands.
	Ordinary Priority = iota
	// Urgent is for the leader's own commands, which go to the front of the queue even if it is full. The
	// queue is still bounded, because each of the leader's duties has at most one such command outstanding.
	Urgent
)

var (
	errOverloaded = errcode.New(errcode.Overloaded, "the leader's queue of writes is full; slow down and try again")
	// ErrWithdrawn is the error of a command whose caller gave up before it could reach the log.
	ErrWithdrawn = errcode.New(errcode.Unavailable, "the write timed out before it reached the log; try again")
	// ErrUnknown is the error of a command that may have reached the log.
	ErrUnknown = errcode.New(errcode.OutcomeUnknown,
		"the write may or may not have been applied; repeat it with the same request id, or read the record to find out")
)

// Config is what a Proposer needs from the leader.
type Config struct {
	// Leadership is the leader's term. Run ends with it.
	Leadership *consensus.Leadership
	// Opened is closed once an entry of the term has applied.
	Opened     <-chan struct{}
	Machine    *fsm.Machine
	Clock      *ttl.Clock
	StepFilter *ttl.StepFilter
	// Version is this release's version, and Secured is set if security is on. Entries state both.
	Version string
	Secured bool

	// AwaitClock waits until a majority of voters agrees with the leader's clock.
	AwaitClock func(context.Context) (ttl.Time, error)
	// CheckFormat refuses a command that needs a later format than the cluster's.
	CheckFormat func(*pb.Command) error
	// CheckSpace returns once every member has room for a client's command, or with a refusal.
	CheckSpace func(context.Context, *pb.Command) error
	// CheckDoubt refuses a client's command whose outcome depends on a step of the clock that is in doubt. The command is
	// alone in the next entry.
	CheckDoubt func(command *pb.Command, now ttl.Time, step time.Duration) error
	// ReplyRoom returns the room for the stored replies of the next entry.
	ReplyRoom func() *pb.ReplyRoom
}

// Proposer is the queue of one term's commands. Its methods may be called from any goroutine.
type Proposer struct {
	config Config
	work   chan struct{}
	// readAt and smallWriteAt are when the last read and the last small write arrived, in Unix nanoseconds.
	readAt, smallWriteAt atomic.Int64
	// pauseLimit is the latest time at which the pause of large writes ends. pauseGrows is set if further slow
	// entries lengthen that pause. Only the goroutine of Run uses them.
	pauseLimit time.Time
	pauseGrows bool

	mu     sync.Mutex
	queue  []*Proposal
	bytes  int
	closed bool
	busyAt time.Time
	// expected is the length that the queue will have if the clients that were just answered write again. It is 0
	// if the proposer should not wait for them.
	expected int
	// pausedUntil is when the next large write may be taken.
	pausedUntil time.Time
}

// Proposal is a command that has been queued.
type Proposal struct {
	command *pb.Command
	size    int
	rank    Priority
	done    chan struct{}
	result  *pb.Result
	err     error
	// deferred is set on a large write that did not fit into an entry, so that the next entry takes it whatever
	// its size. taken is set only while take runs.
	deferred, taken bool
}

func (p *Proposal) finish(result *pb.Result, err error) {
	p.result, p.err = result, err
	close(p.done)
}

// New returns a Proposer, which proposes nothing until Run is called.
func New(config Config) *Proposer { return &Proposer{config: config, work: make(chan struct{}, 1)} }

func newProposal(command *pb.Command, rank Priority) *Proposal {
	return &Proposal{command: command, rank: rank, size: proto.Size(command), done: make(chan struct{})}
}

// Submit queues a command and waits for its result.
func (p *Proposer) Submit(ctx context.Context, command *pb.Command, rank Priority) (_ *pb.Result, err error) {
	var next *Proposal
	if rank == Urgent {
		// Only RaiseFormat may use a format that the cluster does not have yet.
		if err := p.config.CheckFormat(command); err != nil && command.GetRaiseFormat() == nil {
			return nil, err
		}
		next = newProposal(command, Urgent)
		p.pushFront([]*Proposal{next})
	} else if next, err = p.Enqueue(ctx, command); err != nil {
		return nil, err
	}
	return p.Await(ctx, next)
}

// Await returns the result of a proposal from Enqueue. If ctx ends first, it withdraws the proposal.
func (p *Proposer) Await(ctx context.Context, next *Proposal) (*pb.Result, error) {
	select {
	case <-next.done:
		return next.result, next.err
	case <-ctx.Done():
		return nil, p.withdraw(next)
	}
}

// Enqueue checks a client's command against the format and the members' disks, and adds it to the queue.
func (p *Proposer) Enqueue(ctx context.Context, command *pb.Command) (*Proposal, error) {
	if err := p.config.CheckFormat(command); err != nil {
		return nil, err
	}
	if err := p.config.CheckSpace(ctx, command); err != nil {
		return nil, err
	}
	// Until the term has opened, the state may lack the previous leader's entries, and ReplyRoom would not count
	// their replies.
	if p.config.Leadership.Wait(ctx, p.config.Opened) != nil {
		return nil, ErrWithdrawn
	}
	next := newProposal(command, Ordinary)
	if !next.large() {
		p.smallWriteAt.Store(time.Now().UnixNano())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, consensus.ErrNotLeading
	case len(p.queue) >= queueCommands || p.bytes+next.size > queueBytes:
		return nil, errOverloaded
	}
	p.queue, p.bytes = append(p.queue, next), p.bytes+next.size
	wait.Nudge(p.work)
	return next, nil
}

// pushFront puts proposals that have not been applied at the front of the queue.
func (p *Proposer) pushFront(proposals []*Proposal) {
	if len(proposals) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		failAll(proposals, consensus.ErrNotLeading)
		return
	}
	for _, next := range proposals {
		p.bytes += next.size
	}
	p.queue, p.expected = slices.Insert(p.queue, 0, proposals...), 0
	wait.Nudge(p.work)
}

// withdraw removes a proposal whose caller has given up, and returns the caller's error. If the proposal has
// already left the queue, its outcome is unknown.
func (p *Proposer) withdraw(abandoned *Proposal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.queue, abandoned)
	if i < 0 {
		return ErrUnknown
	}
	p.queue, p.bytes = slices.Delete(p.queue, i, i+1), p.bytes-abandoned.size
	return ErrWithdrawn
}

// NoteRead tells the Proposer that a read has arrived, which large writes must not hold up for long.
func (p *Proposer) NoteRead() { p.readAt.Store(time.Now().UnixNano()) }

// Busy reports whether a recent entry has held many commands, or many bytes of clients' commands.
func (p *Proposer) Busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.busyAt) < busyFor
}

// Run proposes entries until the term ends, and then refuses the commands that are left.
func (p *Proposer) Run() {
	ctx := p.config.Leadership.Context()
	for p.config.Leadership.Wait(ctx, p.work) == nil && ctx.Err() == nil {
		p.awaitExpected(ctx)
		p.proposeNext(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	failAll(p.queue, consensus.ErrNotLeading)
	p.queue, p.closed = nil, true
}

// awaitExpected waits briefly for the clients that were just answered to write again. Without the wait, they would
// split into two groups that alternate, and need twice as many entries.
func (p *Proposer) awaitExpected(ctx context.Context) {
	short := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.queue) < p.expected
	}
	if short() {
		brief, cancel := context.WithTimeout(ctx, maxBatchWait)
		defer cancel()
		for short() && p.config.Leadership.Wait(brief, p.work) == nil {
			continue
		}
	}
}

// proposeNext builds one entry from the queue, stamps it, and waits until it has applied.
func (p *Proposer) proposeNext(ctx context.Context) {
	c := &p.config
	// This call only waits until the clock is trusted. The entry's stamp is read below.
	if _, err := c.AwaitClock(ctx); err != nil {
		return
	}
	doubted := c.StepFilter.Doubted()
	// While a step of the clock is in doubt, each command gets an entry of its own, as CheckDoubt requires.
	batch := p.take(doubted > 0)
	// The time is read again after the commands have been taken, so that no command is stamped with a time from
	// before it arrived.
	stamp, trusted := c.Clock.Stamp()
	if len(batch) == 0 || !trusted {
		p.pushFront(batch)
		return
	}
	if doubted > 0 && batch[0].rank == Ordinary {
		if err := c.CheckDoubt(batch[0].command, stamp.Time, doubted); err != nil {
			failAll(batch, err)
			return
		}
	}
	entry := &pb.Entry{Term: c.Leadership.OwnTerm, Stamp: int64(stamp.Time), ClockEpoch: stamp.Epoch, Commands: make([]*pb.Command, len(batch))}
	for i, next := range batch {
		entry.Commands[i] = next.command
	}
	format := c.Machine.Format()
	if wall, ahead := c.Clock.Ahead(); ahead > 0 && format >= 2 {
		entry.Wall = int64(wall)
	}
	if format >= 2 {
		entry.ReplyRoom, entry.Secured = c.ReplyRoom(), c.Secured
	}
	data, err := fsm.EncodeEntry(entry, format, c.Version)
	if err != nil {
		failAll(batch, err)
		return
	}
	began := time.Now()
	outcome, err := c.Leadership.Propose(data)
	switch {
	case errors.Is(err, consensus.ErrNotAppended):
		wait.For(ctx, time.Millisecond)
		p.pushFront(batch)
	case err != nil:
		failAll(batch, ErrUnknown)
	default:
		p.pauseLargeWrites(batch, time.Since(began))
		p.deliver(batch, outcome)
	}
}

// deliver gives each proposal its result. The state machine may leave commands at the end of an entry unapplied,
// or all of them if the entry was stamped in another term. Those go back to the front of the queue.
func (p *Proposer) deliver(batch []*Proposal, outcome consensus.ApplyResult) {
	if outcome.Err != nil {
		failAll(batch, ErrUnknown)
		return
	}
	p.expect(batch)
	for i, result := range outcome.Results {
		batch[i].finish(result, nil)
	}
	p.pushFront(batch[len(outcome.Results):])
}

// expect sets how many commands awaitExpected waits for. It does so only after an entry of several small writes,
// and only if no large write and none of the leader's own commands is involved.
func (p *Proposer) expect(answered []*Proposal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	largeOrUrgent := func(one *Proposal) bool { return one.rank == Urgent || one.large() }
	if len(answered) >= busyCommands && !slices.ContainsFunc(answered, largeOrUrgent) && !slices.ContainsFunc(p.queue, largeOrUrgent) {
		p.expected = min(len(p.queue)+len(answered), entryCommands)
	}
}

func failAll(proposals []*Proposal, err error) {
	for _, p := range proposals {
		p.finish(nil, err)
	}
}

// Queued returns how many commands wait for an entry, and their size.
func (p *Proposer) Queued() (commands int, bytes uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.queue), uint64(p.bytes)
}
