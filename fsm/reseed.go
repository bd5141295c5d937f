package fsm

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
)

const (
	// maxFirstRevision leaves a new cluster room below 2^53, which any JSON reader holds exactly.
	maxFirstRevision = 1<<53 - 1<<48
	fallbackJump     = 1 << 40
	maxGaps          = 16
)

// Reseed describes the start of a new cluster from an old state.
type Reseed struct {
	// Now is this machine's time.
	Now time.Time
	// Pause stops the sweeper for every collection.
	Pause bool
}

// Reseed makes the state that of a new cluster, as one entry after the last. It
// forgets the old members, suspends the tokens, and jumps the revisions ahead.
func (m *Machine) Reseed(r Reseed) error {
	return m.transact(m.Applied()+1, 0, func(t *txn) error {
		next := revisionAfterRestore(t.meta.Revision, r.Now)
		if next > maxFirstRevision {
			return fmt.Errorf("no revision is left for a cluster that starts on %s; check this machine's clock", r.Now.Format(time.DateOnly))
		}
		t.meta.Gaps = append(t.meta.Gaps, &pb.Gap{After: t.meta.Revision, Before: next})
		if gaps := t.meta.Gaps; len(gaps) > maxGaps {
			gaps[1].After, t.meta.Gaps = gaps[0].After, gaps[1:]
		}
		t.meta.Revision, t.eventTime = next, t.meta.Clock
		t.deletedSpans = append(t.deletedSpans, keys.MemberSpan())
		if err := t.suspendTokens(); err != nil || !r.Pause {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(t.Catalog.ByName)) {
			if _, err := t.changePolicy(&pb.ChangePolicy{Collection: name, Change: &pb.ChangePolicy_Paused{Paused: true}}); err != nil {
				return err
			}
		}
		return nil
	})
}

// revisionAfterRestore returns the revision that a new cluster counts on from. Nothing says how
// far the old one went, or another that started from the same state. But no
// cluster gives out a revision a microsecond, so the time is above them all.
func revisionAfterRestore(revision uint64, now time.Time) uint64 {
	micros := uint64(max(now.UnixMicro(), 0))
	if micros > revision {
		return micros
	}
	// This clock is wrong, or that of an earlier jump was.
	return revision + fallbackJump + micros%fallbackJump
}
