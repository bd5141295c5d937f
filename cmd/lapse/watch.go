package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
)

func watchCommand() *cobra.Command {
	s := newSession("watch COLL", "Print a collection's events in revision order, through any failover",
		`  lapse watch sessions --only expired,cascade
  lapse watch sessions --from 0 --no-follow
  lapse watch orders --consumer archive --only expired,cascade --values --json >> archive.jsonl
  lapse watch orders --consumer mailer --only expired --exec ./notify`)
	s.Long = s.Short + `.

A record that goes with its parent has the cause cascade, whether the parent expired or
was deleted. If it expired, the event says so; with --json it has ancestor_expired.

A consumer acknowledges an event once the command of --exec has exited 0 or, if the
output is a regular file, once that is synced. Any other output needs --ack printed.`
	optionFlag(s, "from", "start after this revision; 0 for all that are kept (default: the present)", revisionValue,
		func(revision uint64) client.Option {
			if revision == 0 {
				return client.Oldest()
			}
			return client.AfterRevision(revision)
		})
	optionFlag(s, "only", "only these causes: put, touched, deleted, expiring, expired, unset, cascade, dropped, policy",
		func(into *[]string) pflag.Value { return listValue(into, "CAUSE") },
		func(names []string) client.Option {
			causes := make([]client.Cause, len(names))
			for i, name := range names {
				causes[i] = client.Cause(name)
			}
			return client.Only(causes...)
		})
	optionFlag(s, "prefix", "only keys that start with this, and the events that have no key", text("P"), client.Prefix)
	noFollow := s.toggle("no-follow", "stop at the present", client.NoFollow())
	s.toggle("values", "fail rather than print an event without its bodies", client.WithValues())
	s.toggle("keys-only", "leave out the bodies that the feed keeps", client.KeysOnly())
	var consumer, command, ack string
	s.Flags().Var(wordValue(&consumer, "NAME"), "consumer", "go on where the consumer of this name left off, and keep its position in the cluster")
	s.Flags().Var(wordValue(&command, "COMMAND"), "exec", "run this by the shell for each event, which it reads as JSON on standard input; stop unless it exits 0")
	s.Flags().Var(wordValue(&ack, "WHEN"), "ack", "printed: acknowledge an event once it is printed, even if its reader never handles it")
	s.exclusive = append(s.exclusive, []string{"values", "keys-only"}, []string{"consumer", "from"}, []string{"exec", "ack"})
	return s.withAction(func(ctx context.Context, args []string) error {
		if command != "" {
			var stop context.CancelFunc
			ctx, stop = untilHangup(ctx)
			defer stop()
		}
		handle, sync, err := s.eventHandler(consumer, command, ack)
		if err == nil {
			err = s.dial(ctx)
		}
		if err != nil {
			return err
		}
		remedy := "(--from 0)"
		if collection := s.db.Collection(args[0]); consumer != "" {
			remedy = fmt.Sprintf("(to go on with the oldest kept: lapse consumer seek %s %s 0)", quoted(args[0]), quoted(consumer))
			err = s.consume(ctx, collection, consumer, handle, sync)
		} else {
			err = s.watch(ctx, collection, handle)
		}
		switch {
		case s.failed():
			return nil // The printer has the error.
		case errors.Is(err, context.Canceled) && *noFollow:
			return exitError{exitUnreachable, errors.New("interrupted before the present")}
		case errors.Is(err, context.Canceled):
			return nil // An interrupt is how a watch ends.
		case errors.Is(err, client.ErrTrimmed):
			return fmt.Errorf("%w %s", err, remedy)
		}
		return err
	})
}

// eventHandler returns the handler of each event. If a consumer writes to a regular file, it also returns the option
// that syncs the file before events are acknowledged. It refuses a consumer that could not tell whether an event has
// been handled.
func (s *session) eventHandler(consumer, command, ack string) (_ client.Handler, sync client.Option, _ error) {
	switch file, size := regularFile(s.OutOrStdout()); {
	case ack != "" && ack != "printed":
		return nil, sync, fmt.Errorf("--ack takes printed, not %q", ack)
	case ack != "" && consumer == "":
		return nil, sync, errors.New("--ack needs --consumer")
	case s.Flags().Changed("exec") && strings.TrimSpace(command) == "":
		return nil, sync, errors.New("--exec needs a command")
	case command != "":
		return s.execHandler(command), sync, nil
	case consumer == "" || ack != "":
		// Printing is enough: either nothing is acknowledged, or --ack printed was given.
	case file == nil:
		return nil, sync, exitError{exitUsage, errors.New("the output is not a regular file, so the consumer cannot tell that an event has been handled; " +
			"give --exec COMMAND, or append to a file with >>, or give --ack printed to accept the loss of events that their reader does not handle")}
	default:
		if endsMidLine(file, size) {
			s.printf("\n")
		}
		sync = client.SyncWith(func() error {
			if err := syncNamed(file); err != nil {
				return exitError{exitUsage, fmt.Errorf("cannot sync the output, so its last events are not acknowledged: %w", err)}
			}
			return nil
		})
	}
	return s.emit, sync, nil
}

func (s *session) watch(ctx context.Context, collection *client.Collection, handle client.Handler) error {
	for event, err := range collection.Watch(ctx, s.options()...) {
		if err == nil {
			err = handle(ctx, event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) consume(ctx context.Context, collection *client.Collection, name string, handle client.Handler, sync client.Option) error {
	if onTerminal(s.errOut) { // Elsewhere, standard error may go to the file of the events.
		s.remarkOnNewNames(ctx, collection, name)
	}
	return collection.Consume(ctx, name, handle, s.options(sync, client.OnStandby(func() {
		s.remark("the consumer %s has an active holder; waiting to take over", quoted(name))
	}))...)
}

// remarkOnNewNames says so if a consumer or its collection does not exist yet, since its name may be mistyped. It says
// nothing if the cluster does not answer soon, because a watch waits for the cluster for as long as that takes.
func (s *session) remarkOnNewNames(ctx context.Context, collection *client.Collection, name string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := collection.Info(ctx); errors.Is(err, client.ErrNotFound) {
		s.remark("%v; the consumer has new events only once something is written to it", err)
	}
	all, err := collection.Consumers(ctx)
	if err == nil && !slices.ContainsFunc(all, func(c client.Consumer) bool { return c.Name == name }) {
		s.remark("the consumer %s is new, and starts at the oldest event that is kept", quoted(name))
	}
}

// emit prints an event, and flushes the output.
func (s *session) emit(_ context.Context, e client.Event) error {
	s.event(e)
	return s.flush()
}
