package fsm

import (
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// Removal is a record that has expired, or gone with an ancestor. It is for
// monitoring, and no part of the state.
type Removal struct {
	Collection uint64
	// Since is from when an expired record could have been removed: its deadline,
	// or the write, release or change of policy that found that deadline past.
	Since ttl.Time
	// Paced is set if its collection is paused or has a sweep rate.
	Paced bool
	// Cascade leaves Since and Paced unset: when a parent went is not kept.
	Cascade bool
}

func (t *txn) expiry(c *pb.Collection, r *pb.Record, f fate) Removal {
	since := slotOf(r)
	if history := t.catalog.policies[c.Id]; since == ttl.Never || r.PolicyVersion != history.Version() && r.Deadline != int64(f.Deadline) {
		since = max(f.Deadline, history.Since(), ttl.Time(r.UpdatedAt))
	}
	return Removal{Collection: c.Id, Since: since, Paced: paced(c)}
}

func paced(c *pb.Collection) bool { return c.Paused || c.SweepRate > 0 }
