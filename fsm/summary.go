package fsm

import (
	"context"
	"maps"
	"slices"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Summary describes a collection.
type Summary struct {
	Settings *pb.Collection
	// Records are live. Those in Backlog are due, and not yet swept.
	Records, Backlog uint64
	// BacklogSince is when the oldest of the backlog fell due; ttl.Never if that is not known.
	BacklogSince ttl.Time
	// Paced is set if a pause or a sweep rate may hold the backlog back, its own or
	// that of a collection of ancestors.
	Paced bool
	// Invalid counts the live records that a rule cannot understand.
	Held, Invalid uint64
	// Rebuilt is how many records a rebuild in progress has passed, and Unbuilt about how many it has not.
	Rebuilt, Unbuilt uint64
	Bytes, FeedBytes uint64
	FeedAfter        uint64
	// Used is what counts towards the maximum size; 0 if there is none.
	Used uint64
}

// Collection describes one collection. That takes a walk of its backlog, or of
// all its records while the expiry index does not list all that are due.
func (r *Reader) Collection(ctx context.Context, name string) (Summary, error) {
	c := r.catalog.byName[name]
	if c == nil {
		return Summary{}, collectionNotFound(name)
	}
	tally, err := loadTally(r.view.snapshot, r.view.meta, name)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{
		Settings: c, BacklogSince: ttl.Never, Held: tally.Held, Invalid: tally.Invalid, Rebuilt: tally.Rebuilt,
		Bytes: tally.Bytes, FeedBytes: feedBytes(tally), FeedAfter: tally.FeedAfter, Used: uint64(tally.Usage.GetBytes()),
	}
	s.Paced = slices.ContainsFunc(r.catalog.kin(c, (*pb.Collection).GetParentCollections), paced)
	indexed, err := r.indexTellsAll(c)
	if err == nil && indexed {
		err = r.countFromIndex(ctx, c, &s)
	} else if err == nil {
		err = r.countFromRecords(ctx, c, &s)
	}
	s.Records = tally.Records - s.Backlog
	return s, err
}

// indexTellsAll reports whether every due record of a collection is in its
// expiry index as due: no policy is ahead of an index, and no ancestor is due.
func (r *Reader) indexTellsAll(c *pb.Collection) (bool, error) {
	if r.latest > r.now {
		return false, nil // Each record has to be judged by both readings.
	}
	for _, relative := range r.catalog.kin(c, (*pb.Collection).GetParentCollections) {
		tally, err := loadTally(r.view.snapshot, r.view.meta, relative.Name)
		if err != nil || relative.Rebuilding || waiting(tally.Cascades) || waiting(tally.Rescues) {
			return false, err
		}
		if relative == c && !r.catalog.descendsFromItself(c) {
			continue
		}
		if due, err := holdsAny(r.view.snapshot, expirySpan(relative.Id, r.now)); due || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (r *Reader) countFromIndex(ctx context.Context, c *pb.Collection, s *Summary) error {
	return walk(r.view.snapshot, expirySpan(c.Id, r.now), func(k, _ []byte) error {
		_, slot, key := parseExpiryKey(k)
		if !r.hides(slot) {
			return nil
		}
		if s.Backlog, s.BacklogSince = s.Backlog+1, min(s.BacklogSince, slot); s.Invalid > 0 {
			record, err := r.load(c.Id, key)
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
	s.Invalid = 0
	history := r.catalog.policies[c.Id]
	return r.eachRecord(ctx, c, func(_ []byte, record *pb.Record, f fate) error {
		if record.PolicyVersion != history.Version() {
			s.Unbuilt++
		}
		switch {
		case r.hides(f.due):
			if s.Backlog++; !f.orphan {
				s.BacklogSince = min(s.BacklogSince, max(f.due, history.Since(), ttl.Time(record.UpdatedAt)))
			}
		case f.Invalid:
			s.Invalid++
		}
		return nil
	})
}

// Collections describes every collection, in order of name.
func (r *Reader) Collections(ctx context.Context) ([]Summary, error) {
	var all []Summary
	for _, name := range slices.Sorted(maps.Keys(r.catalog.byName)) {
		summary, err := r.Collection(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, summary)
	}
	return all, nil
}
