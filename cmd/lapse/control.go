package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
)

func rescueCommand() *cobra.Command {
	s := newSession("rescue COLL", "Write due records that are not yet swept, and their children, again as new ones",
		"  lapse policy pause orders\n  lapse policy clear orders\n  lapse rescue orders\n  lapse policy resume orders")
	s.Long = s.Short + `.

Correct or clear the mistaken rule first. Exits 1 if a record or a child had to be
left because it would be due again at once, outlive the maximum TTL, or not fit an
index, or because its parent is not live. Also exits 1 if records are due and
--where matches none of them.`
	s.whereFlag()
	optionFlag(s, "ttl", "their new TTL (default: the own deadline that each had)", durationValue, client.TTL)
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		done, err := collection.Rescue(ctx, s.options()...)
		var info client.CollectionInfo
		if err == nil && done == (client.Rescued{}) && s.Flags().Changed("where") {
			info, err = collection.Info(ctx)
		}
		switch {
		case err != nil && done == client.Rescued{}:
			return err
		case err != nil:
			return fmt.Errorf("stopped after rescuing %s; run it again for the rest: %w", records(done.Records), err)
		case s.json:
			s.object(map[string]uint64{"rescued": done.Records, "skipped": done.Skipped, "orphans": done.Orphans, "children_skipped": done.ChildrenSkipped})
		case info.Backlog > 0:
			s.printf("rescued 0 records\n")
		case done == client.Rescued{}:
			s.printf("rescued 0 records\n")
			s.remark("found none that is due and not yet swept; only a paused collection keeps them: lapse policy pause")
		default:
			s.printf("rescued %s, with any children\n", records(done.Records))
		}
		if info.Backlog > 0 {
			return exitError{exitNo, fmt.Errorf("--where matched none of the %s due and not yet swept; see them with: lapse scan %s --include-expired",
				records(info.Backlog), quoted(args[0]))}
		}
		return unrescuedError(done)
	})
}

// unrescuedError returns the error for a rescue that has left records due; nil if it has left none.
func unrescuedError(done client.Rescued) error {
	var problems []error
	if done.Skipped > 0 {
		problems = append(problems, fmt.Errorf("left %s that would be due again at once, outlive the maximum TTL, or share a unique value; "+
			"correct or clear a rule that makes them due, give --ttl if their own deadline is the cause, and rescue again", records(done.Skipped)))
	}
	if done.ChildrenSkipped > 0 {
		problems = append(problems, fmt.Errorf("left %s below the rescued ones that would be due again at once, outlive the maximum TTL, or "+
			"share a unique value; if their own deadline is the cause, rescue their collection with --ttl", records(done.ChildrenSkipped)))
	}
	if done.Orphans > 0 {
		problems = append(problems, fmt.Errorf("left %s whose parent is not live; each comes back only with its parent", records(done.Orphans)))
	}
	if len(problems) == 0 {
		return nil
	}
	return exitError{exitNo, errors.Join(problems...)}
}
