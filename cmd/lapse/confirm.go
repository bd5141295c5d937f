package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

// confirmRule asks before a rule is set that would expire records, or their fields, at once. If standard input is not a
// terminal, it refuses such a rule.
func (s *session) confirmRule(ctx context.Context, collection string, rule client.Rule, p client.Preview) error {
	if p.Now.Count+p.Cascaded == 0 {
		return nil
	}
	effect := fmt.Sprintf("this would expire %s of %s at once, such as %s", records(p.Now.Count), quoted(collection), samples(p.Now))
	if rule.Unset != "" {
		effect = fmt.Sprintf("this would remove %s from %s of %s at once and for good, such as %s", quoted(rule.Unset), records(p.Now.Count), quoted(collection), samples(p.Now))
	}
	if p.Cascaded > 0 {
		effect += fmt.Sprintf(", and %s in other collections with them", records(p.Cascaded))
	}
	if !onTerminal(s.InOrStdin()) {
		return exitError{exitUsage, fmt.Errorf("%s; nothing was changed. See more with --dry-run, or go ahead with --yes", effect)}
	}
	return s.ask(ctx, effect)
}

// yesFlag adds --yes, which keeps a command from asking at a terminal.
func (s *session) yesFlag(before string) {
	s.Flags().BoolVar(&s.yes, "yes", false, "do not ask at a terminal before "+before)
}

// asks reports whether the command is to ask before a change that cannot be undone. A script that is started from a
// terminal inherits it, and so is asked too.
func (s *session) asks() bool { return !s.yes && onTerminal(s.InOrStdin()) }

// confirmDrop asks before a collection is dropped. It counts the records that are due too, since those can be rescued.
func (s *session) confirmDrop(ctx context.Context, collection *client.Collection) error {
	if !s.asks() {
		return nil
	}
	info, err := collection.Info(ctx)
	if err != nil {
		return err
	}
	return s.askAboutAll(ctx, "drop", info.Name, info.Records+info.Backlog)
}

// confirmFilter asks before a change by a filter that matches some document of the collection, and leaves out none. It
// reads the documents, because the text of a filter does not tell: {"mistyped": null} matches them all, as {} does.
// scope is the zero Option for the live documents.
func (s *session) confirmFilter(ctx context.Context, name, filter, verb string, scope client.Option) error {
	if !s.asks() {
		return nil
	}
	collection := s.db.Collection(name)
	// The filter is used as it was given first, so that an error in it is reported in its own terms.
	matched, err := collection.Count(ctx, client.Where(filter), scope)
	if err != nil || matched == 0 {
		return err
	}
	for _, err := range collection.Scan(ctx, client.Where(`{"$nor": [`+filter+`]}`), scope, client.KeysOnly(), client.Limit(1)) {
		return err
	}
	return s.askAboutAll(ctx, verb+" every document of", name, matched)
}

func (s *session) askAboutAll(ctx context.Context, effect, collection string, count uint64) error {
	return s.ask(ctx, fmt.Sprintf("this would %s %s, which has %s; their children would go too", effect, quoted(collection), records(count)))
}

// confirmRetention asks before the minimum retention of a collection that has records is raised.
func (s *session) confirmRetention(ctx context.Context, collection *client.Collection, minimum time.Duration) error {
	if minimum == 0 || !s.asks() {
		return nil
	}
	info, err := collection.Info(ctx)
	if errors.Is(err, client.ErrNotFound) {
		return nil
	}
	if err != nil || minimum <= info.MinRetention {
		return err
	}
	// A record is read for the cluster's time.
	for r, err := range collection.Scan(ctx, client.KeysOnly(), client.Limit(1)) {
		if err != nil {
			return err
		}
		return s.ask(ctx, fmt.Sprintf("this would keep %s of %s from being changed or removed until as late as %s; not even root can undo that",
			records(info.Records), quoted(info.Name), r.AsOf.Add(minimum).Format(document.TimeLayout)))
	}
	return nil
}

// ask returns nil if the person at the terminal agrees.
func (s *session) ask(ctx context.Context, effect string) error {
	_, _ = fmt.Fprintf(s.errOut, "lapse: %s.\nGo ahead? [y/N] ", effect)
	typed, _ := readInterruptibly(ctx, func() ([]byte, error) { return bufio.NewReader(s.InOrStdin()).ReadBytes('\n') }) // If no line can be read, the answer counts as no.
	if line := string(typed); !strings.HasSuffix(line, "\n") {
		_, _ = fmt.Fprintln(s.errOut) // No newline was typed, so end the question's line.
	} else if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
		return nil
	}
	return exitError{exitUsage, errors.New("nothing was changed")}
}
