// Package nemesis injects faults by a seeded schedule, heals them, and checks
// that the cluster recovers each time.
package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/internal/testcluster"
	"github.com/lapse/lapse/jepsen/workload"
)

// Target is a cluster that faults can be done to.
type Target interface {
	Names() []string
	Addresses() []string
	// Kinds returns the faults that it knows.
	Kinds() []Kind
	// Heal undoes every fault. It need not wait for the members.
	Heal(context.Context) error
	// Crash says how a member has ended, if one did without being told to.
	Crash(context.Context) error
}

// Class says which faults can be mixed: one of each class at a time.
type Class int

// They are injected in this order, so that a fault which aims at the leader comes last.
const (
	OfClocks Class = iota
	OfLinks
	OfMembers
)

// Kind is a kind of fault.
type Kind struct {
	Name  string
	Class Class
	// Inject does the fault, and returns what exactly it did. It returns
	// errMissed unless there is evidence that the fault has landed.
	Inject func(context.Context, *Round) (string, error)
}

var errMissed = errors.New("missed")

func landedIf(evidence bool) error {
	if !evidence {
		return errMissed
	}
	return nil
}

// Round is some faults together, and their healing.
type Round struct {
	Kinds   []Kind
	Hold    time.Duration
	Dice    *rand.Rand
	Clients *workload.Clients
}

// Fault is one that was attempted.
type Fault struct {
	Name, Detail string
	Start, End   time.Time
	Landed       bool
}

// Schedule deals out rounds. Each kind comes up once before any comes up again,
// alone or mixed with others. The same seed gives the same rounds.
type Schedule struct {
	kinds, deck []Kind
	dice        *rand.Rand
}

// NewSchedule returns a schedule of the named kinds, or of all if none is named.
func NewSchedule(seed uint64, kinds []Kind, only []string) (*Schedule, error) {
	var known []string
	for _, kind := range kinds {
		known = append(known, kind.Name)
	}
	for _, name := range only {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no fault %q; there are %v", name, known)
		}
	}
	kinds = slices.DeleteFunc(slices.Clone(kinds), func(k Kind) bool { return len(only) > 0 && !slices.Contains(only, k.Name) })
	return &Schedule{kinds: kinds, dice: rand.New(rand.NewPCG(seed, 0))}, nil
}

// Next returns the next round.
func (s *Schedule) Next() Round {
	if len(s.deck) == 0 {
		s.deck = slices.Clone(s.kinds)
		s.dice.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	round := Round{Hold: time.Duration(500+s.dice.IntN(2000)) * time.Millisecond, Dice: rand.New(rand.NewPCG(s.dice.Uint64(), 0))}
	for class := OfClocks; class <= OfMembers; class++ {
		others := slices.DeleteFunc(slices.Clone(s.kinds), func(k Kind) bool { return k.Class != class })
		if s.deck[0].Class == class {
			round.Kinds = append(round.Kinds, s.deck[0])
		} else if len(others) > 0 && s.dice.IntN(3) == 0 {
			round.Kinds = append(round.Kinds, others[s.dice.IntN(len(others))])
		}
	}
	s.deck = s.deck[1:]
	return round
}

// injectTimeout ends a fault that is waiting for something which another prevents.
const injectTimeout = 12 * time.Second

// play injects a round's faults, holds them, and heals them.
func play(ctx context.Context, target Target, round Round) ([]Fault, error) {
	var faults []Fault
	for _, kind := range round.Kinds {
		fault := Fault{Name: kind.Name, Start: time.Now()}
		bounded, cancel := context.WithTimeout(ctx, injectTimeout)
		detail, err := kind.Inject(bounded, &round)
		cancel()
		if fault.Detail, fault.Landed = detail, err == nil; err != nil {
			fault.Detail = fmt.Sprintf("%s (%v)", detail, err)
		}
		faults = append(faults, fault)
	}
	pause(ctx, round.Hold)
	err := target.Heal(ctx)
	for i := range faults {
		faults[i].End = time.Now()
	}
	return faults, err
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// await reports whether something came true within a time.
func await(ctx context.Context, within time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(within); !holds(); pause(ctx, 5*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// awaitLeader is the evidence that a leader was deposed: one of the others leads.
func awaitLeader(ctx context.Context, others []string) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	_, err := testcluster.FindLeader(ctx, others)
	return landedIf(err == nil)
}
