package ttl

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// Position is a place in one collection's expiry index.
type Position struct {
	Slot Time
	Key  string
}

// Candidate is a record that the index lists as due.
type Candidate struct {
	Key      []byte
	Revision uint64
}

// Batch is the work of one round in one collection.
type Batch struct {
	Collection uint64
	Candidates []Candidate
	// Cascade is how many children of removed parents to remove at most.
	Cascade int
	// Upkeep is how many records to process at most for background work other than removals, such as rebuilding
	// the index.
	Upkeep int
}

func (b Batch) removals() int { return len(b.Candidates) + b.Cascade }

// Query asks for the head of one collection's expiry index.
type Query struct {
	Collection uint64
	// From and Horizon are the start and the end of the part of the index to read.
	From    Position
	Horizon Time
	// Entries up to Now are due.
	Now Time
	// Records and Bytes bound the answer; the last candidate may exceed Bytes.
	Records, Bytes int
	// Throttled asks for no removals, because the collection has reached its sweep rate.
	Throttled bool
}

// Head is the answer to a Query: the due entries at the start of the index.
type Head struct {
	Batch
	// Bytes is the size of the candidates' keys and bodies, and of their entries in indexes of arrays.
	Bytes int
	// Next is the first entry after the candidates, or the horizon if there is no entry before that.
	Next Position
	// Orphans is set if children of removed parents are waiting to be removed, whether or not this Batch includes
	// them.
	Orphans bool
	// Rate is the most removals a second; 0 for no limit.
	Rate int
	// Dropped is set if the collection no longer exists.
	Dropped bool
}

// Index is the expiry index, as the sweeper reads it.
type Index interface {
	CollectionIDs() []uint64
	Head(Query) (Head, error)
}

// Leader is what the sweeper needs from the member that runs it.
type Leader interface {
	// Now waits until the cluster's time can be trusted, and returns it.
	Now(context.Context) (Time, error)
	// Alarm returns a channel that is ready at a time of the cluster's clock, as Clock.Alarm does.
	Alarm(Time) (ring <-chan time.Time, cancel func())
	// Sweep proposes the removals and returns once they have applied.
	Sweep(context.Context, []Batch) error
	// Busy reports whether clients are writing so much that they wait for each other.
	Busy() bool
}

const (
	// A round removes up to this many records and bytes. That bounds how long a client's write waits behind it.
	sweepRecords = 256
	sweepBytes   = 1 << 20
	// minShare is the fewest records that a round asks of one collection, so that it does not read many
	// collections for one record each.
	minShare = 16
	// nearHorizon is how far ahead the sweeper reads the index after it has found work.
	nearHorizon Time = 250
	retryPause       = 20 * time.Millisecond
)

// Sweeper removes due records, for as long as its member leads.
//
// The expiry index is the only persistent state of the sweep. All that a Sweeper holds can be thrown away, so the
// next leader resumes by reading the index. A Sweeper decides nothing: each removal names a revision, and the
// state machine checks the revision and the deadline again when it applies the removal.
//
// It keeps a low-water mark for each collection: no index entry lies before the mark. The mark moves forward only
// past removals that have applied, so a failed proposal is made again. It moves back whenever Notify reports an
// earlier entry.
//
// The index has tombstones before its live entries, from removals, and after them, from renewals. Starting at the
// mark skips the former, and stopping at a horizon skips the latter. The distance to the horizon doubles each time
// that a read finds nothing.
type Sweeper struct {
	index  Index
	leader Leader
	wake   chan struct{}
	// records is the most records in a round.
	records int

	mu       sync.Mutex
	notified map[uint64]Time
	rescan   bool
	// asleepUntil is when the sweeper will wake by itself; Never while it is awake.
	asleepUntil Time
	// draining has a channel for each call of Drain that Run has not yet seen.
	draining []chan<- Drained

	marks map[uint64]*mark
	round uint64
	// swept is set if a round has been proposed since the last Drained was sent.
	swept bool
}

// mark is a collection's low-water mark, at, and the rest of what the sweeper knows of that collection.
type mark struct {
	collection uint64
	at         Position
	// lookAhead is the distance from the present to the horizon of the next read.
	lookAhead Time
	served    uint64 // the last round that read this collection
	// orphans and upkeep are set if the collection has work that the index does not list; see Head.
	orphans, upkeep bool
	// deferred is set if the last round skipped this collection because the collection has a very large record to
	// remove.
	deferred bool
	// throttledUntil is when the collection's rate allows more removals.
	throttledUntil Time
}

// next returns when the collection has to be read again.
func (m *mark) next() Time {
	switch {
	case m.upkeep:
		return 0
	case m.orphans:
		return m.throttledUntil
	}
	return max(m.at.Slot, m.throttledUntil)
}

// Burst is the most removals that one round makes under a rate, which is in removals a second. It is what the rate
// allows in a twentieth of a second, and at least 1.
func Burst(rate int) int { return max(rate/20, 1) }

// NewSweeper returns a Sweeper that will start at the head of the index.
func NewSweeper(index Index, leader Leader) *Sweeper {
	return &Sweeper{
		index: index, leader: leader, records: sweepRecords, wake: make(chan struct{}, 1),
		notified: map[uint64]Time{}, rescan: true, asleepUntil: Never, marks: map[uint64]*mark{},
	}
}

// Notify reports a new index entry, and is called once the entry can be read. A slot of 0 reports a change
// of the collection's settings. It does not block.
func (s *Sweeper) Notify(collection uint64, slot Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, ok := s.notified[collection]; !ok || slot < earlier {
		s.notified[collection] = slot
	}
	if slot < s.asleepUntil {
		s.signal()
	}
}

// Rescan makes the sweeper read the time again, and read every collection's index from its start. Call it when the
// clock has stepped.
func (s *Sweeper) Rescan() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rescan = true
	s.signal()
}

// Drained says that the sweeper has nothing to do for now.
type Drained struct {
	// Next is when it may have work again, or Never.
	Next Time
	// Swept is set if it has proposed a round since the previous Drained.
	Swept bool
}

// Drain returns a channel that gets a value once the sweeper has done all that it may at the present time. That does
// not include the removals in a paused collection, or those that a sweep rate delays. The channel gets nothing if Run
// ends first.
func (s *Sweeper) Drain() <-chan Drained {
	s.mu.Lock()
	defer s.mu.Unlock()
	done := make(chan Drained, 1)
	s.draining = append(s.draining, done)
	s.signal()
	return done
}

func (s *Sweeper) takeDraining() (taken []chan<- Drained) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken, s.draining = s.draining, nil
	return taken
}

func (s *Sweeper) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run sweeps until ctx ends or the index cannot be read.
func (s *Sweeper) Run(ctx context.Context) error {
	var draining []chan<- Drained
	for ctx.Err() == nil {
		// The waiting calls of Drain are collected before the time is read, so that none is answered as of a time
		// before it was made.
		draining = append(draining, s.takeDraining()...)
		now, err := s.leader.Now(ctx)
		if err != nil {
			return err
		}
		s.lowerMarks()
		due, next := s.dueMarks(now)
		if len(due) == 0 {
			for _, done := range draining {
				done <- Drained{Next: next, Swept: s.swept}
			}
			draining, s.swept = nil, s.swept && len(draining) == 0
			s.sleep(ctx, next)
		} else if err := s.sweep(ctx, due, now); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Sweeper) lowerMarks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rescan {
		s.rescan = false
		for _, collection := range s.index.CollectionIDs() {
			s.notified[collection] = 0
		}
	}
	for collection, slot := range s.notified {
		if m := s.marks[collection]; m == nil {
			s.marks[collection] = &mark{collection: collection, at: Position{Slot: slot}, lookAhead: nearHorizon}
		} else if slot <= m.at.Slot {
			m.at, m.lookAhead = Position{Slot: slot}, nearHorizon
			if slot == 0 {
				m.throttledUntil = 0 // The rate has changed, or the clock may have been lowered.
			}
		}
	}
	clear(s.notified)
}

// dueMarks returns the marks whose time has come, least recently served first, and the earliest time of the
// others.
func (s *Sweeper) dueMarks(now Time) (due []*mark, next Time) {
	next = Never
	for _, m := range s.marks {
		if Due(m.next(), now) {
			due = append(due, m)
		} else {
			next = min(next, m.next())
		}
	}
	slices.SortFunc(due, func(a, b *mark) int {
		return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.collection, b.collection))
	})
	return due, next
}

func (s *Sweeper) sleep(ctx context.Context, until Time) {
	ring, cancel := s.leader.Alarm(until)
	defer cancel()
	s.setAsleepUntil(until)
	defer s.setAsleepUntil(Never)
	select {
	case <-ring:
	case <-s.wake:
	case <-ctx.Done():
	}
}

func (s *Sweeper) setAsleepUntil(at Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asleepUntil = at
}

// sweep is one round: one bounded proposal, shared among the due collections.
func (s *Sweeper) sweep(ctx context.Context, due []*mark, now Time) error {
	s.round++
	started := time.Now()
	records, bytes := s.records, sweepBytes
	var batches []Batch
	next := map[*mark]Position{}
	backlog, oversize := false, false
	for i, m := range due {
		if records <= 0 || bytes <= 0 {
			backlog = true
			break
		}
		head, err := s.index.Head(Query{
			Collection: m.collection, From: m.at, Horizon: min(now+m.lookAhead, Never), Now: now,
			Records: min(records, max(records/(len(due)-i), minShare)), Bytes: bytes, Throttled: now < m.throttledUntil,
		})
		if err != nil {
			return err
		}
		// A large record takes long to remove, so the other collections first get a round without it.
		if m.deferred = !m.deferred && head.Bytes > 2*sweepBytes && len(due) > 1; m.deferred {
			continue
		}
		m.served, m.orphans, m.upkeep = s.round, head.Orphans, head.Upkeep > 0
		switch {
		case head.Dropped:
			delete(s.marks, m.collection)
		case head.removals()+head.Upkeep == 0:
			m.at, m.lookAhead = head.Next, min(2*m.lookAhead, Never)
		default:
			head.Collection = m.collection
			batches = append(batches, head.Batch)
			records -= head.removals() + head.Upkeep
			// The first record that exceeds the round's bytes is not counted, so that the other collections still
			// get their share.
			if head.Bytes > bytes && !oversize {
				oversize = true
			} else {
				bytes -= head.Bytes
			}
			next[m], m.lookAhead = head.Next, nearHorizon
			backlog = backlog || Due(head.Next.Slot, now) || m.orphans || m.upkeep
			if head.Rate > 0 && head.removals() > 0 {
				// Wait for as many milliseconds as these removals take at the rate, rounded up.
				m.throttledUntil = now + Time((head.removals()*1000+head.Rate-1)/head.Rate)
			}
		}
	}
	if len(batches) == 0 {
		return nil
	}
	if s.swept = true; s.leader.Sweep(ctx, batches) != nil {
		pause(ctx, retryPause)
		return ctx.Err()
	}
	for m, position := range next {
		m.at = position
	}
	if backlog && s.leader.Busy() {
		// Pause for as long as this round took, so that the sweep takes half of the time and clients the other
		// half.
		pause(ctx, time.Since(started))
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
