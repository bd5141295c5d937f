package query

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/lapse/lapse/fsm/keys"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/fsm/storage"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Summary describes a collection.
type Summary struct {
	Settings *pb.Collection
	// Records counts the live records. Backlog counts those that are due, and not yet swept.
	Records, Backlog uint64
	// BacklogSince is when the oldest of the backlog fell due; ttl.Never if that is not known.
	BacklogSince ttl.Time
	// EarlyWorkDue is set if a notice or a field is due, and the sweeper has not yet reached it.
	EarlyWorkDue bool
	// Paced is set if a pause or a sweep rate may delay the sweep of the backlog, whether that setting is on this
	// collection or on a collection of its records' ancestors.
	Paced bool
	// Held counts the records under a legal hold, and Invalid the live records that a rule cannot understand.
	Held, Invalid uint64
	// Matters counts the records that are held by key, for each name of a hold.
	Matters []*pb.Matter
	// RetainedUntil is when the last of the records' minimum retentions ends; 0 if none is running.
	RetainedUntil ttl.Time
	// Rebuilt is how many records a rebuild in progress has passed, and NotRebuilt about how many it has yet to
	// pass.
	Rebuilt, NotRebuilt uint64
	Bytes, FeedBytes    uint64
	FeedAfter           uint64
	// Used is what counts towards the maximum size; 0 if there is none.
	Used uint64
	// Estimated is set if the counts come from the expiry index although the index may not list every due record.
	Estimated bool
}

// maxWalkForEstimate is the number of records up to which a collection is counted exactly even for an estimate.
const maxWalkForEstimate = 10_000

// Collection describes one collection. It walks the due entries of the expiry index. If that index may not list
// every due record, it walks all the records instead.
func (r *Reader) Collection(ctx context.Context, name string) (Summary, error) {
	return r.summarize(ctx, name, math.MaxUint64)
}

// summarize describes a collection, and walks its records only if it has no more than maxWalk.
func (r *Reader) summarize(ctx context.Context, name string, maxWalk uint64) (Summary, error) {
	c := r.catalog.ByName[name]
	if c == nil {
		return Summary{}, state.CollectionNotFound(name)
	}
	stats, err := r.view.LoadStats(name)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{
		Settings: c, BacklogSince: ttl.Never, Held: stats.Held, Invalid: stats.Invalid, Rebuilt: stats.Rebuilt, Matters: stats.Matters,
		Bytes: stats.Bytes, FeedBytes: state.FeedBytes(stats), FeedAfter: stats.FeedAfter, Used: uint64(stats.Usage.GetBytes()),
	}
	if stats.RetainedUntil > int64(r.now) {
		s.RetainedUntil = ttl.Time(stats.RetainedUntil)
	}
	s.Paced = slices.ContainsFunc(r.catalog.WithAncestors(c), state.SweepIsPaced)
	indexed, err := r.expiryIndexIsComplete(c)
	if s.Estimated = !indexed && stats.Records > maxWalk; err == nil && (indexed || s.Estimated) {
		err = r.countFromIndex(ctx, c, &s)
	} else if err == nil {
		err = r.countFromRecords(ctx, c, &s)
	}
	s.Records = stats.Records - s.Backlog
	return s, err
}

// expiryIndexIsComplete reports whether the expiry index lists every due record of a collection as due. That is so
// if no rebuild, cascade, rescue or hold is in progress, and no ancestor can be due.
func (r *Reader) expiryIndexIsComplete(c *pb.Collection) (bool, error) {
	if r.steppedNow > r.now {
		return false, nil // Each deadline has to be compared with the time both with and without the doubted step.
	}
	for _, related := range r.catalog.WithAncestors(c) {
		stats, err := r.view.LoadStats(related.Name)
		if err != nil || related.Rebuilding || state.HasTasks(stats.Cascades) || state.HasTasks(stats.Rescues) || state.HasTasks(stats.Holds) {
			return false, err
		}
		if related == c && !r.catalog.DescendsFromItself(c) {
			continue
		}
		if due, err := storage.HasKeys(r.view.Snapshot, keys.ExpirySpan(related.Id, r.now)); due || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (r *Reader) countFromIndex(ctx context.Context, c *pb.Collection, s *Summary) error {
	return storage.Walk(r.view.Snapshot, keys.ExpirySpan(c.Id, r.now), func(k, v []byte) error {
		_, slot, key := keys.ParseExpiry(k)
		if keys.IsEarlyExpiry(v) {
			s.EarlyWorkDue = true
			return ctx.Err()
		}
		if !r.hides(slot) {
			return nil
		}
		if s.Backlog, s.BacklogSince = s.Backlog+1, min(s.BacklogSince, slot); s.Invalid > 0 {
			record, err := r.resolver.LoadRecord(c.Id, key)
			if err != nil {
				return err
			}
			if record.GetInvalid() {
				s.Invalid--
			}
		}
		return ctx.Err()
	})
}

func (r *Reader) countFromRecords(ctx context.Context, c *pb.Collection, s *Summary) error {
	s.Held, s.Invalid = 0, 0
	history := r.catalog.Policies[c.Id]
	return r.eachRecord(ctx, c, func(_ []byte, record *pb.StoredRecord, eff state.EffectiveDeadline) error {
		if record.PolicyVersion != history.Version() {
			s.NotRebuilt++
		}
		if s.EarlyWorkDue = s.EarlyWorkDue || ttl.Due(state.EarlySlotOf(record), r.now); eff.Held {
			s.Held++
		}
		if eff.RetainedUntil > r.now {
			s.RetainedUntil = max(s.RetainedUntil, eff.RetainedUntil)
		}
		switch {
		case r.hides(eff.DueAt):
			if s.Backlog++; !eff.Orphan {
				s.BacklogSince = min(s.BacklogSince, max(eff.DueAt, history.Since(), ttl.Time(record.UpdatedAt)))
			}
		case eff.Invalid:
			s.Invalid++
		}
		return nil
	})
}

// Collections describes every collection, in order of name.
func (r *Reader) Collections(ctx context.Context) ([]Summary, error) {
	return r.summarizeAll(ctx, math.MaxUint64)
}

// EstimateCollections is like Collections, but walks the records of no large collection.
func (r *Reader) EstimateCollections(ctx context.Context) ([]Summary, error) {
	return r.summarizeAll(ctx, maxWalkForEstimate)
}

func (r *Reader) summarizeAll(ctx context.Context, maxWalk uint64) ([]Summary, error) {
	var all []Summary
	for _, name := range slices.Sorted(maps.Keys(r.catalog.ByName)) {
		summary, err := r.summarize(ctx, name, maxWalk)
		if err != nil {
			return nil, err
		}
		all = append(all, summary)
	}
	return all, nil
}
