// Package nemesis injects faults by a seeded schedule, heals them, and checks that the cluster recovers each time.
// A fault has landed if there is evidence that it took effect. Start with Campaign.Run.
package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/base/wait"
	"github.com/lapse/lapse/jepsen/workload"
	"github.com/lapse/lapse/testkit/testcluster"
)

// Target is a cluster that faults can be done to.
type Target interface {
	Endpoints() testcluster.Endpoints
	// Kinds returns the faults that it knows.
	Kinds() []Kind
	// Heal undoes every fault. It need not wait for the members.
	Heal(context.Context) error
	// RestoreMembers restores a healed cluster's original members. It need not wait for them.
	RestoreMembers(context.Context, *client.DB) error
	// CheckNoCrash returns an error if a member's process has exited without being told to.
	CheckNoCrash(context.Context) error
}

// Class says which faults can be mixed: one of each class at a time.
type Class int

// They are injected in this order, so that a fault which aims at the leader comes last.
const (
	OfClocks Class = iota
	OfLinks
	OfDisks
	OfMembers
)

// Effect says how much of the cluster a fault takes out.
type Effect int

const (
	// Harmless leaves all three members able to serve.
	Harmless Effect = iota
	// Disables takes a member out. Two such faults may stop the cluster, which is allowed.
	Disables
	// NeedsTheOthers takes a member out and waits for the other two to act, so
	// it is not mixed with one that Disables.
	NeedsTheOthers
)

// Injection does a fault, and returns what exactly it did. It returns errMissed
// unless there is evidence that the fault has landed.
type Injection func(context.Context, *Round) (string, error)

// Kind is a kind of fault.
type Kind struct {
	Name   string
	Class  Class
	Effect Effect
	Inject Injection
}

// clashes reports whether two faults may not share a round: one NeedsTheOthers, and the other is not Harmless.
func (k Kind) clashes(other Kind) bool { return k.Effect+other.Effect > NeedsTheOthers }

var errMissed = errors.New("missed")

// isBenign reports whether an Injection's error means only that the fault did not land, or that other faults got
// in its way.
func isBenign(err error) bool {
	if errors.Is(err, client.ErrInvalid) || errors.Is(err, client.ErrTrimmed) {
		return false
	}
	return err == nil || errors.Is(err, errMissed) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrOutcomeUnknown)
}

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
	Rand    *rand.Rand
	Clients *workload.Clients
}

// Fault is one that was attempted.
type Fault struct {
	Name, Detail string
	Start, End   time.Time
	Landed       bool
}

// Schedule generates rounds. Each round has one main fault, and may have others of other classes. Every kind is the
// main fault once before any is the main fault again. The same seed gives the same rounds.
type Schedule struct {
	kinds, unused []Kind
	rng           *rand.Rand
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
	return &Schedule{kinds: kinds, rng: rand.New(rand.NewPCG(seed, 0))}, nil
}

// Next returns the next round.
func (s *Schedule) Next() Round {
	if len(s.unused) == 0 {
		s.unused = slices.Clone(s.kinds)
		s.rng.Shuffle(len(s.unused), func(i, j int) { s.unused[i], s.unused[j] = s.unused[j], s.unused[i] })
	}
	round := Round{Hold: time.Duration(500+s.rng.IntN(2000)) * time.Millisecond, Rand: rand.New(rand.NewPCG(s.rng.Uint64(), 0))}
	for class := OfClocks; class <= OfMembers; class++ {
		others := slices.DeleteFunc(slices.Clone(s.kinds), func(k Kind) bool {
			return k.Class != class || k.clashes(s.unused[0]) || slices.ContainsFunc(round.Kinds, k.clashes)
		})
		if s.unused[0].Class == class {
			round.Kinds = append(round.Kinds, s.unused[0])
		} else if len(others) > 0 && s.rng.IntN(3) == 0 {
			round.Kinds = append(round.Kinds, others[s.rng.IntN(len(others))])
		}
	}
	s.unused = s.unused[1:]
	return round
}

// injectTimeout bounds one Injection, which may be waiting for something that another fault of the round prevents.
const injectTimeout = 12 * time.Second

// runRound injects a round's faults, holds them, and heals them.
func runRound(ctx context.Context, target Target, round Round) (faults []Fault, failure error) {
	for _, kind := range round.Kinds {
		fault := Fault{Name: kind.Name, Start: time.Now()}
		bounded, cancel := context.WithTimeout(ctx, injectTimeout)
		detail, err := kind.Inject(bounded, &round)
		cancel()
		if fault.Detail, fault.Landed = detail, err == nil; err != nil {
			fault.Detail = fmt.Sprintf("%s (%v)", detail, err)
		}
		if faults = append(faults, fault); !isBenign(err) {
			failure = errors.Join(failure, fmt.Errorf("during %s: %w", kind.Name, err))
		}
	}
	wait.For(ctx, round.Hold)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	failure = errors.Join(failure, target.Heal(ctx))
	for i := range faults {
		faults[i].End = time.Now()
	}
	return faults, failure
}

// await reports whether something came true within a time.
func await(ctx context.Context, within time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(within); !holds(); wait.For(ctx, 5*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// awaitLeader waits until one of the others leads, which shows that the leader was deposed.
func awaitLeader(ctx context.Context, access testcluster.Access, others []string) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	_, err := access.FindLeader(ctx, others)
	return landedIf(err == nil)
}
