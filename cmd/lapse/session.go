package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/server"
)

// session is one run of a client command.
type session struct {
	*cobra.Command
	printer
	addresses   []string
	timeout     time.Duration
	credentials credentials
	db          *client.DB
	// yes is set by the flag that yesFlag adds.
	yes bool
	// exclusive is the sets of flags of which at most one may be given.
	exclusive [][]string
	// optionFuncs each return the client's option for one flag, or the zero Option if that flag was not given.
	optionFuncs []func() client.Option
}

// newSession begins to build a client command. The caller adds flags, and then calls withAction or withConnectedAction.
func newSession(use, short, example string) *session {
	s := &session{
		Command:   &cobra.Command{Use: use, Short: short, Example: example, Args: checkArgumentsByUsage},
		addresses: []string{server.Defaults().Listen}, timeout: client.DefaultTimeout,
	}
	s.Flags().SortFlags = false
	return s
}

// withAction sets the command's action, and returns the command. It adds the common flags last, so that the help lists
// them last.
func (s *session) withAction(action func(ctx context.Context, args []string) error) *cobra.Command {
	flags := s.Flags()
	flags.Var(listValue(&s.addresses, "H:P,H:P"), "addr", "gRPC addresses of the members (or LAPSE_ADDR)")
	flags.Var(durationValue(&s.timeout), "timeout", "how long to keep trying each request (or LAPSE_TIMEOUT)")
	s.credentials.addFlags(flags)
	flags.BoolVar(&s.json, "json", false, "print one JSON object a line")
	s.RunE = func(command *cobra.Command, args []string) error {
		err := fromEnvironment(flags, "addr", "timeout", "ca")
		for _, names := range s.exclusive {
			err = errors.Join(err, atMostOne(flags, names...))
		}
		if err != nil {
			return err
		}
		s.start(command.OutOrStdout(), command.ErrOrStderr())
		err = action(command.Context(), args)
		if s.db != nil {
			_ = s.db.Close() // The command has had its answer.
		}
		return errors.Join(err, s.flush())
	}
	return s.Command
}

// withConnectedAction is like withAction, but connects to the cluster before the action.
func (s *session) withConnectedAction(action func(ctx context.Context, args []string) error) *cobra.Command {
	return s.withAction(func(ctx context.Context, args []string) error {
		if err := s.dial(ctx); err != nil {
			return err
		}
		return action(ctx, args)
	})
}

func (s *session) dial(ctx context.Context) (err error) {
	// Even if the command's default timeout is long, dialling keeps the short one, so that an unreachable cluster
	// is reported soon.
	if s.timeout > client.DefaultTimeout && !s.Flags().Changed("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, client.DefaultTimeout)
		defer cancel()
	}
	options, err := s.credentials.options()
	if err != nil {
		return exitError{exitUsage, err}
	}
	s.db, err = client.Dial(ctx, s.addresses, append(options, client.Timeout(s.timeout))...)
	return err
}

// warnIfNotShown takes the error of a read that shows the result of a change, prints it as a warning, and returns
// nil. That read may walk a large collection, and its failure must not look like a failure of the change.
func (s *session) warnIfNotShown(err error) error {
	if err != nil {
		s.remark("warning: the change was made, but its result cannot be shown: %s", printable(err.Error(), ""))
	}
	return nil
}

// options returns the client's options for the flags that were given.
func (s *session) options(more ...client.Option) []client.Option {
	for _, ask := range s.optionFuncs {
		more = append(more, ask())
	}
	return more
}

// toggle adds a boolean flag. If it is set, s.options includes option.
func (s *session) toggle(name, usage string, option client.Option) *bool {
	on := s.Flags().Bool(name, false, usage)
	s.optionFuncs = append(s.optionFuncs, func() (none client.Option) {
		if *on {
			return option
		}
		return none
	})
	return on
}

// optionFlag adds a flag that kind parses. If it is given, s.options includes the result of option for its value.
// It returns where the value is stored.
func optionFlag[T any](s *session, name, usage string, kind func(*T) pflag.Value, option func(T) client.Option) *T {
	var given T
	s.Flags().Var(kind(&given), name, usage)
	s.optionFuncs = append(s.optionFuncs, func() (none client.Option) {
		if s.Flags().Changed(name) {
			return option(given)
		}
		return none
	})
	return &given
}

// text returns the constructor of a flag that takes any text. name is its placeholder in the help.
func text(name string) func(*string) pflag.Value {
	return func(into *string) pflag.Value {
		return value[string]{into, name, func(s string) (string, error) { return s, nil }, func(s string) string { return s }}
	}
}

func (s *session) deadlineFlags() (ttl *time.Duration, expiresAt *time.Time) {
	ttl = optionFlag(s, "ttl", "expire this long after the write, as in 250ms, 30m or 7d", durationValue, client.TTL)
	expiresAt = optionFlag(s, "expires-at", "expire at this time, as in 2030-01-31T12:00:00Z or Unix seconds", timeValue, client.ExpiresAt)
	s.toggle("persist", "never expire, whatever the collection's default", client.Persist())
	s.exclusive = append(s.exclusive, []string{"ttl", "expires-at", "persist", "keep-ttl"})
	return ttl, expiresAt
}

func (s *session) conditionFlags() {
	s.toggle("if-exists", "only if the record exists", client.IfExists())
	optionFlag(s, "if-revision", "only if the record is at this revision", revisionValue, client.IfRevision)
	optionFlag(s, "if", "only if the stored document matches this filter", filterValue, func(filter string) client.Option { return client.If(filter) })
}

func (s *session) selectionFlags() {
	optionFlag(s, "prefix", "only keys that start with this", text("P"), client.Prefix)
	optionFlag(s, "from", "only this key and those above it", text("KEY"), client.From)
	optionFlag(s, "to", "only keys below this one", text("KEY"), client.To)
	s.whereFlag()
}

func (s *session) whereFlag() {
	optionFlag(s, "where", "only documents that match this filter", filterValue, func(filter string) client.Option { return client.Where(filter) })
}

func (s *session) parentFlag() {
	optionFlag(s, "parent", "go when this record does", func(into *client.RecordName) pflag.Value {
		return value[client.RecordName]{into, "COLL/KEY", func(text string) (client.RecordName, error) {
			collection, key, _ := strings.Cut(text, "/")
			if collection == "" || key == "" {
				return client.RecordName{}, errors.New("give a collection and a key, as in sessions/ada")
			}
			return client.RecordName{Collection: collection, Key: key}, nil
		}, func(client.RecordName) string { return "" }}
	}, func(parent client.RecordName) client.Option { return client.Parent(parent.Collection, parent.Key) })
}

func (s *session) sweepRateFlag() {
	optionFlag(s, "sweep-rate", "remove at most this many records a second, or none", rateValue,
		func(rate int64) client.Option { return client.SweepRate(int(rate)) })
}

func (s *session) staleFlag() {
	s.toggle("stale", "read one member's copy, which needs no leader and may be behind", client.Stale())
}
