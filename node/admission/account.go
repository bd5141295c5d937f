package admission

import (
	"context"
	"time"
)

const (
	// maxStreamBytes is the size up to which a cursor's or a watch's memory is in the class streams. Above that it is
	// in the class sorts.
	maxStreamBytes = 1 << 20
	// waitingBytes is the memory that a request is assumed to hold while it waits in the queue of streams or sorts.
	waitingBytes = 16 << 10
	// idleAccount is how long an Account goes unused before it may be revoked.
	idleAccount = time.Second
)

// Account is memory that grows as a query runs, and may outlast its request as a cursor. One goroutine uses it at a time.
type Account struct {
	memory      *memory
	owner       owner
	reservation reservation
	used        int64
}

// OpenAccount returns an empty Account for the caller of a request. It has to be closed.
func (c *Controller) OpenAccount(ctx context.Context) *Account {
	a := &Account{memory: c.memory}
	if r := From(ctx); r != nil {
		a.owner = r.owner
	}
	return a
}

// Used is the bytes that have been taken and not given back.
func (a *Account) Used() int { return int(a.used) }

// Take adds bytes that the caller now holds, or subtracts them if they are negative. They are counted even if it
// returns an error.
func (a *Account) Take(bytes int) error {
	if c, grows := a.add(bytes); grows {
		return a.memory.reserveLongLived(context.Background(), c, a.owner)
	}
	return nil
}

// TryTake is Take for a caller that must not wait. It reports whether there was room.
func (a *Account) TryTake(bytes int) bool {
	c, grows := a.add(bytes)
	return !grows || a.memory.try(c)
}

// add counts bytes, and returns the change that the reservation needs if it has to grow.
func (a *Account) add(bytes int) (_ change, grows bool) {
	a.used += int64(bytes)
	// The reservation is an eighth larger than what is used, and shrinks only once half of it is unused, so that it
	// need not change for each row.
	size := a.used + a.used/8
	switch held := a.reservation.size; {
	case bytes > 0 && a.used > held:
		return change{reservation: &a.reservation, toClass: longLivedClass(size), toSize: size}, true
	case a.used <= held/2:
		a.memory.set(&a.reservation, a.reservation.class, size)
	}
	return change{}, false
}

// Idle allows the Account's memory to be revoked and given to another client, once idleAccount has passed. If that
// happens, revoke is called, and must make the holder Close the Account.
func (a *Account) Idle(revoke func()) {
	a.memory.mu.Lock()
	defer a.memory.mu.Unlock()
	a.reservation.revoke = revoke
	a.reservation.revocableAfter(idleAccount)
}

// Resume ends Idle, and reports whether the Account still has its memory.
func (a *Account) Resume() bool {
	a.memory.mu.Lock()
	defer a.memory.mu.Unlock()
	a.reservation.inUse()
	return !a.reservation.revoked
}

// Close gives back all that was taken.
func (a *Account) Close() {
	a.used = 0
	a.memory.set(&a.reservation, a.reservation.class, 0)
}

func longLivedClass(size int64) classID {
	if size > maxStreamBytes {
		return sorts
	}
	return streams
}

// reserveLongLived reserves memory that will be held for a long time. It waits only if an idle holder can soon be
// revoked, since a busy holder may never give its memory back.
func (m *memory) reserveLongLived(ctx context.Context, c change, o owner) error {
	switch {
	case m.try(c):
		return nil
	case m.hasIdle(c.toClass):
		return m.reserve(ctx, c, o, waitingBytes, queueTimeout)
	}
	return m.refuse(c.toClass)
}
