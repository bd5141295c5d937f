package node

import (
	"context"
	"sync"

	"github.com/lapse/lapse/internal/base/wait"
)

// confirmer proves to a read that this member still led after the read arrived:
// a majority of voters, each asked after that, had seen no later term.
//
// Raft's VerifyLeader will not do. It counts non-voters, and replies to
// heartbeats that were sent before the read. A lease will not either, since a
// frozen process cannot tell that its lease has run out.
//
// Each read draws a ticket. Each voter has at most one question outstanding,
// and its answer vouches for all the tickets drawn before it was asked.
//
// The voters are those of the latest configuration, committed or not. They
// change one at a time, so their majority meets any that has elected a successor.
type confirmer struct {
	term *term

	mu      sync.Mutex
	drawn   uint64
	waiting int
	voters  map[string]*witness // by id
	closed  bool
	// progress is closed, and replaced, whenever a voter answers or the voters change.
	progress chan struct{}
	askers   sync.WaitGroup
}

type witness struct {
	vouched uint64
	wake    chan struct{}
}

func newConfirmer(t *term) *confirmer {
	return &confirmer{term: t, voters: map[string]*witness{}, progress: make(chan struct{})}
}

// run owns the askers.
func (c *confirmer) run() {
	<-c.term.ctx.Done()
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.askers.Wait()
}

func (c *confirmer) confirm(ctx context.Context) error {
	t := c.term
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drawn++
	c.waiting++
	defer func() { c.waiting-- }()
	for ticket := c.drawn; ; {
		if c.closed || t.engine.raft.CurrentTerm() != t.number {
			return errNotLeading
		}
		if c.vouched(ticket) {
			return nil
		}
		progress := c.progress
		c.mu.Unlock()
		err := t.wait(ctx, progress)
		c.mu.Lock()
		if err != nil {
			return err
		}
	}
}

// vouched reports whether a majority has vouched for a ticket, and has the others asked.
func (c *confirmer) vouched(ticket uint64) bool {
	voters := c.term.engine.voters()
	count := 0
	for _, voter := range voters {
		if voter.ID == c.term.node.id {
			count++
		} else if w := c.witness(voter.ID); w.vouched >= ticket {
			count++
		} else {
			wait.Nudge(w.wake)
		}
	}
	return count >= majority(voters)
}

func (c *confirmer) witness(id string) *witness {
	w := c.voters[id]
	if w == nil {
		w = &witness{wake: make(chan struct{}, 1)}
		c.voters[id] = w
		c.askers.Go(func() { c.ask(id, w) })
	}
	return w
}

func (c *confirmer) ask(id string, w *witness) {
	t := c.term
	for t.wait(t.ctx, w.wake) == nil && t.ctx.Err() == nil {
		c.mu.Lock()
		ticket, wanted := c.drawn, c.waiting > 0 && w.vouched < c.drawn
		c.mu.Unlock()
		// One that is no longer a voter may never answer again.
		if !wanted || withID(t.engine.voters(), id).ID == "" {
			continue
		}
		if !c.acceptsTerm(id) {
			wait.For(t.ctx, retryPause)
			wait.Nudge(w.wake)
			continue
		}
		c.mu.Lock()
		w.vouched = ticket
		c.mu.Unlock()
		c.recount()
	}
}

// acceptsTerm asks a voter once, and reports whether it has seen no later term.
// A voter has only one question outstanding, so one that is never answered would
// keep it from confirming any read. The deadline leaves a read time for a second try.
func (c *confirmer) acceptsTerm(id string) bool {
	t := c.term
	ctx, cancel := context.WithTimeout(t.ctx, t.node.leaderWait()/2)
	defer cancel()
	answer, err := t.node.probe(ctx, id)
	return err == nil && answer.Term <= t.number
}

// recount has the waiting reads count their majority again.
func (c *confirmer) recount() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.progress)
	c.progress = make(chan struct{})
}
