package testcluster

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/lapse/lapse/client"
)

// Load writes count records in batches, a few at a time. add puts the i'th into its batch.
func Load(ctx context.Context, db *client.DB, count int, add func(b *client.Batch, i int)) error {
	const size = 250
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(4)
	for first := 0; first < count && ctx.Err() == nil; first += size {
		batch := db.Batch()
		for i := first; i < min(first+size, count); i++ {
			add(batch, i)
		}
		writers.Go(func() error {
			_, err := batch.Commit(ctx)
			return err
		})
	}
	return writers.Wait()
}
