package workload

import (
	"context"
	"errors"

	"github.com/lapse/lapse/client"
)

// Clear removes all that a run has stored, so that another can follow on the same cluster. The events stay until they
// are trimmed.
func Clear(ctx context.Context, db *client.DB) error {
	actions, actionsErr := db.Actions(ctx)
	tokens, tokensErr := db.Tokens(ctx)
	all, collectionsErr := db.Collections(ctx)
	errs := []error{actionsErr, tokensErr, collectionsErr}
	for _, action := range actions {
		errs = append(errs, db.Collection(action.Collection).RemoveAction(ctx, action.Name))
	}
	for _, token := range tokens {
		errs = append(errs, db.RevokeToken(ctx, token.ID))
	}
	consumers, err := db.Consumers(ctx)
	errs = append(errs, err)
	for _, consumer := range consumers {
		errs = append(errs, db.Collection(consumer.Collection).RemoveConsumer(ctx, consumer.Name))
	}
	for _, info := range all {
		// A fault may have kept a worker from releasing its hold.
		if err := db.Collection(info.Name).ReleaseMatter(ctx, client.Matter(holdName)); !errors.Is(err, client.ErrNotFound) {
			errs = append(errs, err)
		}
		_, err := db.Collection(info.Name).Drop(ctx)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
