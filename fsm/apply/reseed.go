package apply

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lapse/lapse/fsm/auditlog"
	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/model/pb"
)

const (
	// maxFirstRevision leaves a new cluster room for its revisions below 2^53, up to which any JSON reader holds a
	// number exactly.
	maxFirstRevision = 1<<53 - 1<<48
	// fallbackJump is the least number of revisions that a restore skips if it cannot use the time.
	fallbackJump = 1 << 40
	// MaxGaps is how many ranges of skipped revisions Meta.Gaps holds. Beyond that, the oldest two are merged into one.
	MaxGaps = 16
)

// Reseed describes the start of a new cluster from an old state.
type Reseed struct {
	// Now is this machine's time.
	Now time.Time
	// Pause stops the sweeper for every collection.
	Pause bool
	// Recovery is set if the state is a surviving member's, and not a backup's.
	Recovery bool
}

// Reseed turns a restored or recovered state into that of a new cluster. It forgets
// the old members, suspends the tokens, pauses the actions, and advances the revision beyond any that the old
// cluster may have given out.
func (t *Txn) Reseed(r Reseed) error {
	next := revisionAfterRestore(t.meta.Revision, r.Now)
	if next > maxFirstRevision {
		return fmt.Errorf("no revision is left for a cluster that starts on %s; check this machine's clock", r.Now.Format(time.DateOnly))
	}
	entry := r.auditEntry(t.meta, next)
	t.meta.Gaps = append(t.meta.Gaps, &pb.Gap{After: t.meta.Revision, Before: next})
	if gaps := t.meta.Gaps; len(gaps) > MaxGaps {
		gaps[1].After, t.meta.Gaps = gaps[0].After, gaps[1:]
	}
	t.meta.Revision, t.eventTime = next, t.meta.Clock
	t.deletedSpans = append(t.deletedSpans, keys.MemberSpan())
	if err := cmp.Or(t.suspendTokens(), t.pauseActions()); err != nil {
		return err
	}
	if t.hasFormat(2) {
		t.audited = append(t.audited, auditlog.Change{Entry: entry})
	}
	if !r.Pause {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(t.Catalog.ByName)) {
		if _, err := t.changePolicy(&pb.ChangePolicy{Collection: name, Change: &pb.ChangePolicy_Paused{Paused: true}}); err != nil {
			return err
		}
	}
	return nil
}

// auditEntry describes the start of a new cluster from an old state, at the revision next.
func (r Reseed) auditEntry(old *pb.Meta, next uint64) *pb.AuditEntry {
	e := &pb.AuditEntry{
		Revision: next, Time: max(old.Clock, r.Now.UnixMilli()), BySystem: true, Action: auditlog.Restore,
		Detail: fmt.Sprintf("from revision %d, of %s", old.Revision, time.UnixMilli(old.Clock).UTC().Format(time.RFC3339)),
	}
	if r.Recovery {
		e.Action = auditlog.Recover
	}
	if r.Pause {
		e.Detail += ", with every collection paused"
	}
	return e
}

// revisionAfterRestore returns the revision from which a new cluster counts on. The last revision of the old cluster is
// not known, nor is that of any other cluster that was started from the same state. But no cluster gives out as many as
// one revision per microsecond, so the Unix time in microseconds is above all their revisions.
func revisionAfterRestore(revision uint64, now time.Time) uint64 {
	micros := uint64(max(now.UnixMicro(), 0))
	if micros > revision {
		return micros
	}
	// This machine's clock is behind, or the clock of an earlier restore was ahead.
	return revision + fallbackJump + micros%fallbackJump
}
