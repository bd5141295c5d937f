package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/lapse/lapse/internal/base/wait"
)

// askRetryPause is the wait before a voter that has not confirmed the term is asked again.
const askRetryPause = 20 * time.Millisecond

// confirmer proves to a read that this member still led after the read arrived. The proof is that a majority of
// voters, each asked after the read arrived, had seen no later term.
//
// Raft's VerifyLeader is not enough. It counts non-voters, and responses to heartbeats that were sent before
// the read. A lease is not enough either, since a frozen process cannot tell that its lease has run out.
//
// A question is one call of Config.AskTerm, and concurrent reads share questions. Each read takes the next
// sequence number. Each voter has at most one question outstanding, and its response acknowledges every
// sequence number that was taken before the question was sent.
//
// The voters are those of the latest configuration, committed or not. They change one at a time, so a majority
// of them overlaps any majority that has elected a later leader.
type confirmer struct {
	leadership *Leadership

	mu sync.Mutex
	// lastSeq is the sequence number of the latest read, and waiting is the number of reads in Confirm.
	lastSeq uint64
	waiting int
	acks    map[string]*voterAck // by the voter's id
	closed  bool
	// progress is closed, and replaced, whenever a voter responds or the voters change.
	progress chan struct{}
	askers   sync.WaitGroup
}

// voterAck is how far one voter has confirmed this member's term.
type voterAck struct {
	// seq is the highest sequence number that the voter has acknowledged.
	seq uint64
	// wake prompts the goroutine that asks the voter.
	wake chan struct{}
}

func newConfirmer(l *Leadership) *confirmer {
	return &confirmer{leadership: l, acks: map[string]*voterAck{}, progress: make(chan struct{})}
}

// run waits for the term to end, and then for the goroutines that ask the voters.
func (c *confirmer) run() {
	<-c.leadership.ctx.Done()
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.askers.Wait()
}

// Confirm returns nil once a majority of voters has confirmed that this member still led after the call began.
// It may be called only if OwnTerm is set.
func (l *Leadership) Confirm(ctx context.Context) error {
	c := l.confirmer
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSeq++
	c.waiting++
	defer func() { c.waiting-- }()
	for seq := c.lastSeq; ; {
		if c.closed || l.Raft.Term() != l.OwnTerm {
			return ErrNotLeading
		}
		if c.hasMajority(seq) {
			return nil
		}
		progress := c.progress
		c.mu.Unlock()
		err := l.Wait(ctx, progress)
		c.mu.Lock()
		if err != nil {
			return err
		}
	}
}

// hasMajority reports whether a majority of voters has acknowledged seq, and wakes the goroutine that asks each
// voter that has not. The caller holds mu.
func (c *confirmer) hasMajority(seq uint64) bool {
	r := c.leadership.Raft
	voters := r.Voters()
	count := 0
	for _, voter := range voters {
		if voter.ID == r.self.ID {
			count++
		} else if ack := c.ackOf(voter.ID); ack.seq >= seq {
			count++
		} else {
			wait.Nudge(ack.wake)
		}
	}
	return count >= voters.Majority()
}

// ackOf returns a voter's state, and on first use starts the goroutine that asks it. The caller holds mu.
func (c *confirmer) ackOf(id string) *voterAck {
	ack := c.acks[id]
	if ack == nil {
		ack = &voterAck{wake: make(chan struct{}, 1)}
		c.acks[id] = ack
		c.askers.Go(func() { c.runAsker(id, ack) })
	}
	return ack
}

// runAsker asks one voter for its term whenever a read is waiting for it, until this member's term ends.
func (c *confirmer) runAsker(id string, ack *voterAck) {
	l := c.leadership
	for l.Wait(l.ctx, ack.wake) == nil && l.ctx.Err() == nil {
		c.mu.Lock()
		seq, wanted := c.lastSeq, c.waiting > 0 && ack.seq < c.lastSeq
		c.mu.Unlock()
		// A member that is no longer a voter may never respond again.
		if !wanted || !l.Raft.Voters().Has(id) {
			continue
		}
		if !c.acceptsTerm(id) {
			wait.For(l.ctx, askRetryPause)
			wait.Nudge(ack.wake)
			continue
		}
		c.mu.Lock()
		ack.seq = seq
		c.mu.Unlock()
		c.recount()
	}
}

// acceptsTerm asks a voter once, and reports whether it has seen no later term. The question has a timeout,
// because a voter has only one question outstanding, and a question that hung would keep the voter from
// confirming any read.
func (c *confirmer) acceptsTerm(id string) bool {
	l := c.leadership
	ctx, cancel := context.WithTimeout(l.ctx, l.Raft.config.AskTermTimeout)
	defer cancel()
	term, err := l.Raft.config.AskTerm(ctx, id)
	return err == nil && term <= l.OwnTerm
}

// recount wakes the waiting reads, so that each checks again whether it has a majority.
func (c *confirmer) recount() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.progress)
	c.progress = make(chan struct{})
}
