package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

func touchCommand() *cobra.Command {
	s := newSession("touch COLL KEY", "Change the deadline of a record, or of many, and leave the bodies",
		`  lapse touch sessions ada --ttl 30m --extend-only
  lapse touch sessions ada --renew
  lapse touch sessions --prefix ada/ --ttl 5m
  lapse touch trials --where '{"plan": "paid"}' --persist --dry-run`)
	s.Long = s.Short + `.

With --prefix or --where it works in batches, and stops at a record that cannot have the deadline.`
	ttl, expiresAt := s.deadlineFlags()
	s.toggle("renew", "expire after the TTL that the record was last given, counted from now", client.Renew())
	extendOnly := s.toggle("extend-only", "keep the present deadline if it is later", client.ExtendOnly())
	s.conditionFlags()
	optionFlag(s, "prefix", "every record whose key starts with this; give no KEY", func(into *string) pflag.Value { return wordValue(into, "P") }, client.Prefix)
	where := optionFlag(s, "where", "every document that matches this filter; give no KEY", filterValue, func(filter string) client.Option { return client.Where(filter) })
	dryRun := s.toggle("dry-run", "with --prefix or --where, change nothing and count the records", client.DryRun())
	s.yesFlag("shortening lives by a filter that leaves out no document")
	s.exclusive = append(s.exclusive, []string{"ttl", "expires-at", "persist", "renew"})
	s.Args = func(command *cobra.Command, args []string) error {
		switch given := s.Flags().Changed; {
		case !given("prefix") && !given("where") && *dryRun:
			return errors.New("--dry-run needs --prefix or --where")
		case !given("prefix") && !given("where"):
			return checkArgumentsByUsage(command, args)
		case len(args) != 1 || given("if") || given("if-exists") || given("if-revision"):
			return errors.New("touch with --prefix or --where takes COLL alone; for a condition on one key, give KEY and --if")
		case !given("ttl") && !given("expires-at") && !given("persist") && !given("renew"):
			return errors.New("touch with --prefix or --where needs --ttl, --expires-at, --persist or --renew")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		if given := s.Flags().Changed; given("where") && !given("prefix") && (given("ttl") || given("expires-at")) && !*extendOnly && !*dryRun {
			if err := s.confirmShortening(ctx, args[0], *where, *ttl, *expiresAt); err != nil {
				return err
			}
		}
		if len(args) == 1 {
			return s.touchAll(ctx, collection, *dryRun)
		}
		record, err := collection.Touch(ctx, args[1], s.options()...)
		return s.written(args[0], record, err)
	})
}

// confirmShortening is confirmFilter for a touch, which asks only if the new deadline is earlier than one that it
// replaces. That deadline is expiresAt, or ttl from now if expiresAt is zero.
func (s *session) confirmShortening(ctx context.Context, name, filter string, ttl time.Duration, expiresAt time.Time) error {
	if !s.asks() {
		return nil
	}
	for r, err := range s.db.Collection(name).Scan(ctx, client.Where(filter), client.AnyOrder(), client.KeysOnly()) {
		if err != nil {
			return err
		}
		if deadline := cmp.Or(expiresAt, r.AsOf.Add(ttl)); r.ExpiresAt.IsZero() || r.ExpiresAt.After(deadline) {
			return s.confirmFilter(ctx, name, filter, "expire, by "+deadline.UTC().Format(document.TimeLayout)+",", client.Option{})
		}
	}
	return nil
}

func (s *session) touchAll(ctx context.Context, collection *client.Collection, dryRun bool) error {
	// Fail if the collection does not exist. With a mistyped name, a count of zero would look like success.
	if _, err := collection.Indexes(ctx); err != nil {
		return err
	}
	touched, err := collection.TouchAll(ctx, s.options()...)
	if err != nil && touched > 0 && !dryRun {
		err = fmt.Errorf("stopped after touching %s: %w", records(touched), err)
	}
	text := "touched %s"
	if dryRun {
		text = "would touch %s; nothing was changed"
	}
	return s.result(err, map[string]any{"touched": touched, "dry_run": dryRun}, text, records(touched))
}
