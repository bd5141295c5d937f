package client

import (
	"context"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Deletion counts what DeleteWhere did, or would do.
type Deletion struct {
	Deleted uint64
	// Held match, and stay because of a legal hold or a minimum retention.
	Held uint64
	// Samples is the keys of the first five that were to be deleted.
	Samples []string
}

// DeleteWhere removes the live documents that match a filter, given as for
// [Where]. It takes [Prefix], [From], [To] and [DryRun].
//
// It works in batches of up to 1000, and each record must still match as its
// batch applies. One that is written meanwhile may be missed. If it fails, the
// result counts the batches that were answered, and calling it again does the rest.
func (c *Collection) DeleteWhere(ctx context.Context, filter any, options ...Option) (total Deletion, _ error) {
	s, err := gather("DeleteWhere", c.name, append([]Option{Where(filter), AnyOrder(), KeysOnly()}, options...),
		aboutWhere, aboutOrder, aboutBodies, aboutPrefix, aboutFrom, aboutTo, aboutDryRun)
	for after := ""; err == nil; {
		var page *lapsev1.ScanResponse
		if page, err = read(ctx, c.db, lapsev1.LapseServiceClient.Scan, s.scanRequest(c.name, after, 0)); err != nil {
			break
		}
		var keys [][]byte
		for _, r := range page.Records {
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
		} else {
			err = c.deleteMatching(ctx, keys, s.filter, &total)
		}
		if after = page.Cursor; after == "" {
			break
		}
	}
	return total, err
}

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
