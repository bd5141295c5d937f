package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// collection is one collection that is being migrated.
type collection struct {
	*migration
	// name is the collection's name in Lapse.
	name string
	// saved is the collection's entry in the checkpoint, and is changed through checkpoint.update. While the
	// collection's goroutine runs, no other goroutine changes the fields that it reads, so it reads them without the
	// lock.
	saved  *savedCollection
	from   Collection
	to     Writer
	model  Model
	policy policy.History
	// maxTTL is the maximum TTL of the target's collection, or 0.
	maxTTL time.Duration
	// applied says how far changes have been applied. It is nil if they are not followed.
	applied atomic.Pointer[appliedThrough]
	// knownTime is the cluster's time when the comparison last asked for it, or 0.
	knownTime ttl.Time
	// refusals counts the records that this run has left out because Lapse refused them.
	refusals int
}

func (m *migration) open(saved *savedCollection) (c *collection, err error) {
	c = &collection{migration: m, name: m.target.LapseName(saved.Source.Name), saved: saved}
	if c.from, err = m.Source.Collection(saved.Source); err != nil {
		return nil, err
	}
	if c.to, err = m.target.Collection(saved.accepted()); err != nil {
		return nil, err
	}
	if c.model, err = c.from.Model(saved.Accepted); err != nil {
		return nil, err
	}
	c.policy, err = policy.Compile([]*pb.Policy{{Version: 1, Rules: c.model.Rules}})
	return c, err
}

// maxTTLMargin allows for the error of converting a deadline between clocks, so that a record that has just been given
// exactly the maximum TTL is not reported.
const maxTTLMargin = 50 * time.Millisecond

// problem says why Lapse cannot store a record, or returns "".
func (c *collection) problem(r Record) string {
	if r.Problem != "" {
		return r.Problem
	}
	if err := c.model.Check(r); err != nil {
		return err.Error()
	}
	switch {
	case c.maxTTL == 0:
	case r.Deadline.IsZero():
		return fmt.Sprintf("it has no deadline, and the collection's maximum TTL is %v", c.maxTTL)
	case time.Until(r.Deadline)-maxTTLMargin > c.maxTTL:
		return fmt.Sprintf("its deadline is beyond the collection's maximum TTL of %v", c.maxTTL)
	}
	return ""
}

// evaluate finds the deadline that a record gets if it is written now. The record must have no Problem.
func (c *collection) evaluate(r Record, now ttl.Time) policy.Evaluation {
	return c.policy.Evaluate(&pb.StoredRecord{
		Body: r.Body, Document: true, CreatedAt: int64(now), UpdatedAt: int64(now), OwnDeadline: int64(ttl.Never),
	})
}

// clusterTime returns the time by which the target expires records.
func (m *migration) clusterTime(ctx context.Context) (ttl.Time, error) {
	status, err := m.db.Status(ctx)
	return ttl.At(status.Time), err
}

// inBatches reads the records of distinct keys in batches. For each batch it calls visit with the keys, and with the
// records that exist, by Key.ID. It halves the batch if the reader returns ErrTooLarge.
func inBatches(ctx context.Context, r Reader, keys []Key, visit func([]Key, map[string]Record) error) error {
	for size := BatchKeys; len(keys) > 0; {
		batch := keys[:min(size, len(keys))]
		records, err := r.Get(ctx, batch)
		if errors.Is(err, ErrTooLarge) && len(batch) > 1 {
			size = len(batch) / 2
			continue
		} else if err != nil {
			return err
		}
		if err := visit(batch, byID(records)); err != nil {
			return err
		}
		keys = keys[len(batch):]
	}
	return nil
}

// byID returns records by the ID of their keys.
func byID(records []Record) map[string]Record {
	found := make(map[string]Record, len(records))
	for _, r := range records {
		found[r.Key.ID] = r
	}
	return found
}

// keysNotIn returns those of the keys that have no record in found.
func keysNotIn(found map[string]Record, keys []Key) (absent []Key) {
	for _, key := range keys {
		if _, exists := found[key.ID]; !exists {
			absent = append(absent, key)
		}
	}
	return absent
}

func keysOf(records []Record) []Key {
	keys := make([]Key, len(records))
	for i, r := range records {
		keys[i] = r.Key
	}
	return distinct(keys)
}

// distinct returns the first of each set of equal keys, in order.
func distinct(keys []Key) []Key {
	seen := make(map[string]bool, len(keys))
	return slices.DeleteFunc(slices.Clone(keys), func(key Key) bool {
		repeated := seen[key.ID]
		seen[key.ID] = true
		return repeated
	})
}

// appliedThrough is a time before which every change has been applied.
type appliedThrough struct {
	time time.Time
	// current is set if the stream had caught up at that time.
	current bool
}

// currentFor is how long a stream counts as up to date after it last reported that it had caught up. So a source that
// has stopped answering shows as a growing lag.
const currentFor = 3 * time.Second

// lag returns how far the collection is behind the source. It is 0 if the collection is up to date or is not followed.
// Otherwise it is at least a millisecond, so that Progress.LagMillis is not 0.
func (c *collection) lag() time.Duration {
	a := c.applied.Load()
	if a == nil || a.current && time.Since(a.time) < currentFor {
		return 0
	}
	return max(time.Since(a.time), time.Millisecond)
}
