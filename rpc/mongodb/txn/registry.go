package txn

import (
	"context"
	"sync"
	"time"

	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/node/admission"
	"github.com/lapse/lapse/rpc/mongodb/code"
)

const (
	// Lifetime is how long after its first command a transaction is aborted.
	Lifetime = time.Minute
	// maxOpen is the most transactions that are open on a member.
	maxOpen = 1024
	// maxSessions bounds the sessions that the Registry remembers. While it has more, a session is forgotten as
	// soon as its transaction ends.
	maxSessions = 8 * maxOpen
	// baseBytes is about the memory of a transaction that has done nothing.
	baseBytes = 2 << 10
)

// Session names a driver's session. Token is the id of the token that it belongs to.
type Session struct{ Token, ID string }

type phase int

const (
	open phase = iota
	// committing is the phase of a transaction whose commit has an unknown outcome. The only command that it
	// accepts is another commit.
	committing
	committed
	aborted
)

// Transaction is the latest transaction of a session. A command has the sole use of it from Registry.Begin or
// Registry.Join until Release.
type Transaction struct {
	registry *Registry
	session  Session
	number   int64
	// Deadline is when the transaction is aborted.
	Deadline time.Time

	mu       sync.Mutex
	phase    phase
	snapshot *node.ReadSnapshot
	memory   *admission.Account
	writes   *Writes
	reads    readSet
	readers
}

// Registry is a member's transactions.
type Registry struct {
	Node *node.Node
	// OnEnd is called when a transaction has ended.
	OnEnd func(*Transaction)

	mu        sync.Mutex
	bySession map[Session]*Transaction
	open      int
}

func (r *Registry) latest(s Session) *Transaction {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bySession[s]
}

// Begin starts a transaction, and aborts the session's earlier one.
func (r *Registry) Begin(ctx context.Context, s Session, number int64) (*Transaction, error) {
	t := &Transaction{registry: r, session: s, number: number, Deadline: time.Now().Add(Lifetime), writes: &Writes{}, memory: r.Node.Admission().OpenAccount(ctx)}
	t.mu.Lock()
	earlier, err := r.add(t)
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		earlier.mu.Lock()
		earlier.Abort()
		earlier.Release()
	}
	if err = t.memory.Take(baseBytes); err == nil {
		t.snapshot, err = r.Node.OpenReadSnapshot(ctx)
	}
	if err != nil {
		t.Abort()
		t.Release()
		return nil, err
	}
	return t, nil
}

func (r *Registry) add(t *Transaction) (earlier *Transaction, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch earlier = r.bySession[t.session]; {
	case earlier != nil && earlier.number > t.number:
		return nil, errTooOld(t.number)
	case earlier != nil && earlier.number == t.number:
		return nil, code.ConflictingOperationInProgress.Errorf("the transaction %d of this session has already been started", t.number)
	case r.open >= maxOpen:
		return nil, code.ExceededTimeLimit.Errorf("this member has %d open transactions, which is the limit; commit or abort some", maxOpen)
	case r.bySession == nil:
		r.bySession = map[Session]*Transaction{}
	}
	r.bySession[t.session], r.open = t, r.open+1
	return earlier, nil
}

// Join returns an open transaction for its next command.
func (r *Registry) Join(s Session, number int64) (*Transaction, error) {
	t := r.latest(s)
	switch {
	case t == nil || t.number < number:
		return nil, errNoSuchTransaction(number)
	case t.number > number:
		return nil, errTooOld(number)
	}
	t.mu.Lock()
	phase := t.phase
	if phase == open {
		return t, nil
	}
	switch t.Release(); phase {
	case committed:
		return nil, code.TransactionCommitted.Errorf("the transaction %d has been committed", number)
	case committing:
		return nil, code.ConflictingOperationInProgress.Errorf("the commit of the transaction %d has an unknown outcome; commit it again", number)
	}
	return nil, errNoSuchTransaction(number)
}

func errNoSuchTransaction(number int64) error {
	return code.NoSuchTransaction.Errorf("the transaction %d has been aborted, has run for more than %.0f seconds, or was started on another member", number, Lifetime.Seconds())
}

func errTooOld(number int64) error {
	return code.TransactionTooOld.Errorf("the transaction %d cannot go on, because its session has since started a later one", number)
}

// Release ends a command's use of the transaction.
func (t *Transaction) Release() { t.mu.Unlock() }

// Abort discards the transaction, unless it has ended.
func (t *Transaction) Abort() {
	if t.phase == committing {
		t.registry.forget(t) // Its outcome is unknown here, so a later commit has to ask the log.
	}
	t.end(aborted)
}

func (t *Transaction) end(as phase) {
	if t.phase == committed || t.phase == aborted {
		return
	}
	if t.snapshot != nil {
		t.snapshot.Close()
	}
	t.memory.Close()
	t.phase, t.writes, t.reads = as, nil, readSet{}
	r := t.registry
	r.mu.Lock()
	r.open--
	crowded := len(r.bySession) > maxSessions
	r.mu.Unlock()
	if r.OnEnd(t); crowded {
		r.forget(t)
	}
}

func (r *Registry) forget(t *Transaction) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bySession[t.session] == t {
		delete(r.bySession, t.session)
	}
}

// EndSessions aborts and forgets the transactions of the chosen sessions. It skips a transaction that a command is
// using.
func (r *Registry) EndSessions(chosen func(Session) bool) {
	r.discard(func(t *Transaction) bool { return chosen(t.session) })
}

// Expire aborts and forgets the transactions whose deadlines have passed. A transaction that a command is using is
// left for a later call.
func (r *Registry) Expire(now time.Time) {
	r.discard(func(t *Transaction) bool { return now.After(t.Deadline) })
}

func (r *Registry) discard(chosen func(*Transaction) bool) {
	var found []*Transaction
	r.mu.Lock()
	for _, t := range r.bySession {
		if chosen(t) {
			found = append(found, t)
		}
	}
	r.mu.Unlock()
	for _, t := range found {
		if t.mu.TryLock() {
			r.forget(t)
			t.Abort()
			t.Release()
		}
	}
}
