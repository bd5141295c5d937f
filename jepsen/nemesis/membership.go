package nemesis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/inject"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/testkit/testcluster"
)

// changeTimeout is enough for a change through one failover. Other faults may prevent it altogether.
const changeTimeout = 6 * time.Second

// outage is how long a leader is frozen or cut off, which is enough to depose it.
const outage = 1500 * time.Millisecond

// during makes a change of the members, and three times in four fells the leader
// meanwhile. The fault has landed if the change is acknowledged.
func (l *Local) during(ctx context.Context, r *Round, what string, change func(context.Context, *client.DB) error) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	leader, followers, err := l.cast(ctx, r)
	if err != nil {
		return what, err
	}
	// The delays crowd towards the first moments, in which a change is half made.
	delay := time.Duration(r.Dice.IntN(20)*r.Dice.IntN(20)) * time.Millisecond
	var blow errgroup.Group
	strike := func(did string, do func() error) {
		what += fmt.Sprintf(", and %s %s after %v", did, leader.Name, delay)
		blow.Go(func() error {
			wait.For(ctx, delay)
			return do()
		})
	}
	switch r.Dice.IntN(4) {
	case 0:
		strike("restarted", func() error {
			leader.Kill()
			return leader.Start()
		})
	case 1:
		strike("froze", func() error {
			err := leader.Freeze()
			wait.For(ctx, outage)
			return errors.Join(err, leader.Thaw())
		})
	case 2:
		strike("cut off", func() error { return cutBriefly(ctx, leader, append(followers, l.guests...)) })
	}
	err = change(ctx, r.Clients.Any.DB)
	if errors.Is(err, client.ErrConditionFailed) {
		err = fmt.Errorf("%w: %w", errMissed, err)
	}
	return what, errors.Join(err, blow.Wait())
}

// cutBriefly parts a member from the others, and then gives every link back the faults that it had.
func cutBriefly(ctx context.Context, one *testcluster.Member, others []*testcluster.Member) (err error) {
	before := map[*testcluster.Member]map[string]inject.Link{}
	for _, m := range append(others, one) {
		before[m] = m.Faults().Links
	}
	err = cut(ctx, one, others...)
	wait.For(ctx, outage)
	for m, links := range before {
		err = errors.Join(err, m.Inject(ctx, func(f *inject.Faults) { f.Links = links }))
	}
	return err
}

// invite prepares a fourth or fifth node, with an empty disk, the program of one
// of the members, and the middle one of their clocks.
func (l *Local) invite(ctx context.Context, r *Round) (*testcluster.Member, error) {
	if len(l.guests) == len(l.spares) {
		l.spares = append(l.spares, l.Joiner(fmt.Sprint("n", len(l.Members)+len(l.spares)+1)))
	}
	guest := l.spares[len(l.guests)]
	l.guests = append(l.guests, guest)
	guest.SetProgram(l.Members[len(l.guests)].Program())
	var offsets []time.Duration
	for _, m := range l.Members {
		offsets = append(offsets, m.Faults().ClockOffset)
	}
	slices.Sort(offsets)
	return guest, errors.Join(guest.Wipe(), r.Clients.Any.DB.AddMember(ctx, guest.Name),
		guest.Inject(ctx, func(f *inject.Faults) { f.ClockOffset, f.Links = offsets[len(offsets)/2], nil }))
}

func enter(ctx context.Context, db *client.DB, m *testcluster.Member, flags ...string) error {
	err := m.Start(flags...)
	if err == nil {
		_, err = db.AwaitMember(ctx, m.Name)
	}
	return err
}

// grow adds one voter, or two at once.
func (l *Local) grow(ctx context.Context, r *Round) (string, error) {
	for range 1 + r.Dice.IntN(2) {
		if _, err := l.invite(ctx, r); err != nil {
			return "", err
		}
	}
	return l.during(ctx, r, fmt.Sprint("to ", len(l.Members)+len(l.guests)), func(ctx context.Context, db *client.DB) error {
		var entries errgroup.Group
		for _, guest := range l.guests {
			entries.Go(func() error { return enter(ctx, db, guest) })
		}
		return entries.Wait()
	})
}

func (l *Local) promote(ctx context.Context, r *Round) (string, error) {
	bounded, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	replica, err := l.invite(bounded, r)
	if err == nil {
		err = enter(bounded, r.Clients.Any.DB, replica, "--replica")
	}
	if err != nil {
		return "", err
	}
	return l.during(ctx, r, replica.Name, func(ctx context.Context, db *client.DB) error {
		if err := db.PromoteMember(ctx, replica.Name); err != nil {
			return err
		}
		return db.TransferLead(ctx, replica.Name)
	})
}

// remove takes out the leader or a follower, and leaves it running.
func (l *Local) remove(ctx context.Context, r *Round) (string, error) {
	leader, followers, err := l.cast(ctx, r)
	if err != nil {
		return "", err
	}
	outcast := []*testcluster.Member{leader, followers[0]}[r.Dice.IntN(2)]
	l.outcasts = []*testcluster.Member{outcast}
	return l.during(ctx, r, outcast.Name, func(ctx context.Context, db *client.DB) error { return db.RemoveMember(ctx, outcast.Name) })
}

// replace goes through the manual's steps for a machine that has died.
func (l *Local) replace(ctx context.Context, r *Round) (string, error) {
	_, followers, err := l.cast(ctx, r)
	if err != nil {
		return "", err
	}
	dead := followers[0]
	l.outcasts = []*testcluster.Member{dead}
	if err := dead.Wipe(); err != nil {
		return dead.Name, err
	}
	return l.during(ctx, r, dead.Name, func(ctx context.Context, db *client.DB) error {
		if err := db.RemoveMember(ctx, dead.Name); err != nil {
			return err
		}
		if err := db.AddMember(ctx, dead.Name); err != nil {
			return err
		}
		l.outcasts = nil
		return enter(ctx, db, dead)
	})
}

func (l *Local) transferTo(ctx context.Context, r *Round) (string, error) {
	_, followers, err := l.cast(ctx, r)
	if err != nil {
		return "", err
	}
	return l.during(ctx, r, followers[0].Name, func(ctx context.Context, db *client.DB) error { return db.TransferLead(ctx, followers[0].Name) })
}

// Regroup implements Target.
func (l *Local) Regroup(ctx context.Context, db *client.DB) error {
	for _, guest := range l.guests {
		// The second removal is for a guest that was still on its way in at the first.
		err := dismiss(ctx, db, guest)
		if guest.Kill(); err == nil {
			err = dismiss(ctx, db, guest)
		}
		if err != nil {
			return err
		}
	}
	outcasts := l.outcasts
	l.guests, l.outcasts = nil, nil
	// A removal that went unanswered is seen through, so that it does not land later.
	for _, outcast := range outcasts {
		if err := dismiss(ctx, db, outcast); err != nil {
			return err
		}
	}
	for _, outcast := range outcasts {
		if err := db.AddMember(ctx, outcast.Name); err != nil {
			return err
		}
	}
	return nil
}

// dismiss outlasts the refusals that members cause while they catch up.
func dismiss(ctx context.Context, db *client.DB, m *testcluster.Member) (err error) {
	await(ctx, recoveryBound, func() bool {
		err = db.RemoveMember(ctx, m.Name)
		return !errors.Is(err, client.ErrConditionFailed)
	})
	if errors.Is(err, client.ErrNotFound) {
		return nil
	}
	return err
}
