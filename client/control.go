package client

import (
	"context"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Pause stops the sweeper for the collection. Due records stay hidden, a scan
// with [IncludeExpired] shows them, and [Collection.Rescue] can save them.
func (c *Collection) Pause(ctx context.Context) error {
	if err := checkName(c.name); err != nil {
		return err
	}
	req := &lapsev1.PauseRequest{Collection: c.name}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.Pause, req, &req.RequestId)
	return err
}

// Resume undoes Pause. The backlog drains at the collection's [SweepRate].
func (c *Collection) Resume(ctx context.Context) error {
	if err := checkName(c.name); err != nil {
		return err
	}
	req := &lapsev1.ResumeRequest{Collection: c.name}
	_, err := write(ctx, c.db, lapsev1.LapseServiceClient.Resume, req, &req.RequestId)
	return err
}

// Rescued counts what a rescue did with the due records that it selected.
type Rescued struct {
	// Records were written again. Their children were too, and are not counted.
	Records uint64
	// Skipped would have been due again at once, have outlived the maximum TTL, or
	// have taken a unique value from a live record. Correct the rule first; a TTL replaces only their own deadline.
	Skipped uint64
	// Orphans were passed over because their parent was not live. They come back if it is rescued.
	Orphans uint64
	// ChildrenSkipped are descendants of the Records that were left, for the same reasons as
	// Skipped. One whose own deadline has passed can be rescued in its own collection, with a TTL.
	ChildrenSkipped uint64
}

// Rescue undoes a mistaken rule. It writes the records that are due and not yet swept again as new records, and
// their children too. It takes [Where], and [TTL] to replace each record's own deadline.
//
// It works in batches. If it fails, the result counts the batches that were answered, and calling it again does
// the rest.
func (c *Collection) Rescue(ctx context.Context, options ...Option) (total Rescued, _ error) {
	s, err := gather("Rescue", c.name, options, aboutWhere, aboutExpiry)
	if err == nil && s.has(aboutExpiry) && s.expiry.GetTtl() == nil {
		err = invalid("Rescue does not take the option %s", s.given[aboutExpiry])
	}
	for after := ""; err == nil; {
		req := &lapsev1.RescueRequest{Collection: c.name, Filter: s.filter, Ttl: s.expiry.GetTtl(), After: after}
		var step *lapsev1.RescueResponse
		step, err = write(ctx, c.db, lapsev1.LapseServiceClient.Rescue, req, &req.RequestId)
		total.Records, total.Skipped = total.Records+step.GetRescued(), total.Skipped+step.GetSkipped()
		total.Orphans, total.ChildrenSkipped = total.Orphans+step.GetOrphans(), total.ChildrenSkipped+step.GetChildrenSkipped()
		if after = step.GetCursor(); after == "" {
			break
		}
	}
	return total, err
}
