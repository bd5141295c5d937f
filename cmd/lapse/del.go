package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc/jsonform"
)

func delCommand() *cobra.Command {
	s := newSession("del COLL KEY", "Delete a record, or all that match a filter",
		`  lapse del sessions ada
  lapse del sessions --where '{"user": "ada"}' --dry-run`)
	s.Long = s.Short + `.
With --where it works in batches, and exits 1 if it had to leave a held record.`
	var where string
	s.Flags().Var(filterValue(&where), "where", "delete every document that matches this filter; give no KEY")
	dryRun := s.toggle("dry-run", "with --where, change nothing and say what would go", client.DryRun())
	s.yesFlag("deleting by a filter that leaves out no document")
	s.conditionFlags()
	s.exclusive = append(s.exclusive, []string{"where", "if-exists"}, []string{"where", "if-revision"}, []string{"where", "if"})
	s.Args = func(command *cobra.Command, args []string) error {
		switch filtered := s.Flags().Changed("where"); {
		case filtered && len(args) != 1:
			return errors.New("del --where takes COLL alone; for a condition on one key, give --if")
		case filtered:
			return nil
		case *dryRun:
			return errors.New("--dry-run needs --where")
		}
		return checkArgumentsByUsage(command, args)
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		if len(args) == 1 {
			return s.deleteWhere(ctx, args[0], where, *dryRun)
		}
		record, err := s.db.Collection(args[0]).Delete(ctx, args[1], s.options()...)
		if err == nil {
			s.removed(args[0], record)
		}
		return err
	})
}

func (s *session) deleteWhere(ctx context.Context, name, filter string, dryRun bool) error {
	collection := s.db.Collection(name)
	// Fail if the collection does not exist. With a mistyped name, a count of zero would look like success.
	if _, err := collection.Indexes(ctx); err != nil {
		return err
	}
	if !dryRun {
		if err := s.confirmFilter(ctx, name, filter, "delete", client.Option{}); err != nil {
			return err
		}
	}
	done, err := collection.DeleteWhere(ctx, filter, s.options()...)
	switch {
	case err != nil && (dryRun || done.Deleted == 0):
		return err
	case err != nil:
		return fmt.Errorf("stopped after deleting %s; run it again for the rest: %w", records(done.Deleted), err)
	}
	return s.deletion(name, "delete", done, dryRun)
}

// deletion prints what a command has removed from a collection, or would remove. verb is "delete" or "erase".
func (s *session) deletion(collection, verb string, done client.Deletion, dryRun bool) error {
	switch {
	case s.json:
		keys := []jsonform.Key{}
		for _, key := range done.Samples {
			keys = append(keys, jsonform.NewKey(key))
		}
		s.object(map[string]any{verb + "d": done.Deleted, "held": done.Held, "dry_run": dryRun, "samples": keys})
	case dryRun && done.Deleted > 0:
		s.printf("would %s %s, such as %s; nothing was changed\n", verb, records(done.Deleted), samples(client.Bucket{Samples: done.Samples}))
	case dryRun:
		s.printf("would %s 0 records; nothing was changed\n", verb)
	default:
		s.printf("%sd %s\n", verb, records(done.Deleted))
	}
	if done.Held == 0 {
		return nil
	}
	held := fmt.Errorf("a legal hold keeps %s more, or a minimum retention does; see: lapse hold %s --list", records(done.Held), quoted(collection))
	if dryRun {
		s.remark("%v", held)
		return nil
	}
	return exitError{exitNo, held}
}
