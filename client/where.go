package client

import (
	"cmp"
	"context"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Deletion counts what DeleteWhere did, or would do.
type Deletion struct {
	Deleted uint64
	// Held counts the records that match, but stay because of a legal hold or a minimum retention.
	Held uint64
	// Samples is the keys of the first five that were to be deleted.
	Samples []string
}

// DeleteWhere removes the live documents that match a filter, given as for
// [Where]. It takes [Prefix], [From], [To] and [DryRun]. An empty [Prefix] or [To] is invalid.
//
// It works in batches of up to 1000, and each record must still match as its
// batch applies. One that is written meanwhile may be missed. If it fails, the
// result counts the batches that were answered, and calling it again does the rest.
func (c *Collection) DeleteWhere(ctx context.Context, filter any, options ...Option) (total Deletion, _ error) {
	s, err := applyOptions("DeleteWhere", c.name, append([]Option{Where(filter), AnyOrder(), KeysOnly()}, options...),
		aboutWhere, aboutOrder, aboutBodies, aboutPrefix, aboutFrom, aboutTo, aboutDryRun)
	if err = cmp.Or(err, s.checkBounds()); err != nil {
		return total, err
	}
	err = c.eachPage(ctx, s, func(records []*lapsev1.Record) error {
		var keys [][]byte
		for _, r := range records {
			if r.Held || r.RetainedUntil != nil {
				total.Held++
				continue
			}
			if keys = append(keys, r.Key); len(total.Samples) < 5 {
				total.Samples = append(total.Samples, string(r.Key))
			}
		}
		if s.has(aboutDryRun) {
			total.Deleted += uint64(len(keys))
			return nil
		}
		return c.deleteMatching(ctx, keys, s.filter, &total)
	})
	return total, err
}

// checkBounds refuses an empty prefix or end of a range for a change of many records. A scan takes those as no limit,
// so a variable that was never set would widen the change to the whole collection.
func (s *settings) checkBounds() error {
	if s.has(aboutPrefix) && s.prefix == "" || s.has(aboutTo) && s.to == "" {
		return invalid("the prefix, or the end of the range, is empty; for no limit, give none")
	}
	return nil
}

// eachPage passes each page of a scan to handle.
func (c *Collection) eachPage(ctx context.Context, s *settings, handle func([]*lapsev1.Record) error) error {
	for after := ""; ; {
		page, err := read(ctx, c.db, lapsev1.LapseServiceClient.Scan, s.scanRequest(c.name, after, 0))
		if err == nil {
			err = handle(page.Records)
		}
		if after = page.GetCursor(); after == "" || err != nil {
			return err
		}
	}
}

// deleteMatching deletes those of keys whose records still match filter, and adds the counts to total. The server may
// examine only the first keys of a request, so deleteMatching sends the rest again.
func (c *Collection) deleteMatching(ctx context.Context, keys [][]byte, filter *lapsev1.Document, total *Deletion) error {
	for len(keys) > 0 {
		req := &lapsev1.DeleteMatchingRequest{Collection: c.name, Keys: keys, Filter: filter}
		done, err := write(ctx, c.db, lapsev1.LapseServiceClient.DeleteMatching, req, &req.RequestId)
		if err != nil {
			return err
		}
		total.Deleted, total.Held, keys = total.Deleted+done.Deleted, total.Held+done.Held, keys[done.Examined:]
	}
	return nil
}

// TouchAll touches the live records that [Prefix], [From], [To] and [Where] select, which is all of them if none is
// given, and returns how many. It takes a deadline or [Renew], and [ExtendOnly] and [DryRun].
//
// It works in batches as [Collection.DeleteWhere] does. If a record cannot have the deadline, its batch changes
// nothing, and the error names the record.
func (c *Collection) TouchAll(ctx context.Context, options ...Option) (touched uint64, _ error) {
	s, err := applyOptions("TouchAll", c.name, append([]Option{AnyOrder(), KeysOnly()}, options...),
		aboutWhere, aboutOrder, aboutBodies, aboutPrefix, aboutFrom, aboutTo, aboutDryRun, aboutExpiry, aboutRenew, aboutExtendOnly)
	if err = cmp.Or(err, s.checkBounds()); err != nil {
		return 0, err
	}
	err = c.eachPage(ctx, s, func(records []*lapsev1.Record) error {
		if s.has(aboutDryRun) {
			touched += uint64(len(records))
			return nil
		}
		keys := make([][]byte, len(records))
		for i, r := range records {
			keys[i] = r.Key
		}
		for len(keys) > 0 {
			req := &lapsev1.TouchMatchingRequest{
				Collection: c.name, Keys: keys, Filter: s.filter, Expiry: s.expiry, Renew: s.has(aboutRenew), ExtendOnly: s.has(aboutExtendOnly),
			}
			done, err := write(ctx, c.db, lapsev1.LapseServiceClient.TouchMatching, req, &req.RequestId)
			if err != nil {
				return err
			}
			touched, keys = touched+done.Touched, keys[done.Examined:]
		}
		return nil
	})
	return touched, err
}
