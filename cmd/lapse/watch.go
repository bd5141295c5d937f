package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/internal/document"
)

func watchCommand() *cobra.Command {
	s := newSession("watch COLL", "Print a collection's events in revision order, through any failover",
		"  lapse watch sessions --only expired\n  lapse watch sessions --from 0 --no-follow")
	valued(s, "from", "start after this revision; 0 for all that are kept (default: the present)", revisionValue,
		func(revision uint64) client.Option {
			if revision == 0 {
				return client.Oldest()
			}
			return client.AfterRevision(revision)
		})
	valued(s, "only", "only these causes: put, touched, deleted, expired, cascade, dropped",
		func(into *[]string) pflag.Value { return listValue(into, "CAUSE") },
		func(names []string) client.Option {
			causes := make([]client.Cause, len(names))
			for i, name := range names {
				causes[i] = client.Cause(name)
			}
			return client.Only(causes...)
		})
	noFollow := s.toggle("no-follow", "stop at the present", client.NoFollow())
	return s.connected(func(ctx context.Context, args []string) error {
		for event, err := range s.db.Collection(args[0]).Watch(ctx, s.options()...) {
			switch {
			case errors.Is(err, context.Canceled) && *noFollow:
				return exitError{exitUnreachable, errors.New("interrupted before the present")}
			case errors.Is(err, context.Canceled):
				return nil // An interrupt is how a watch ends.
			case errors.Is(err, client.ErrTrimmed):
				return fmt.Errorf("%w (--from 0)", err)
			case err != nil:
				return err
			}
			if s.event(event); s.flush() != nil {
				break
			}
		}
		return nil
	})
}

type eventJSON struct {
	Revision   uint64 `json:"revision"`
	Collection string `json:"collection"`
	keyJSON
	Cause           client.Cause `json:"cause"`
	Existed         bool         `json:"existed"`
	Time            *string      `json:"time"`
	ExpiresAt       *string      `json:"expires_at"`
	CreatedRevision uint64       `json:"created_revision,omitempty"`
}

func (p *printer) event(e client.Event) {
	if p.json {
		p.object(eventJSON{e.Revision, e.Collection, newKeyJSON(e.Key), e.Cause, e.Existed, timeJSON(e.Time), timeJSON(e.ExpiresAt), e.CreatedRevision})
		return
	}
	p.printf("%s  revision %-6d %-7s  %s", e.Time.Format(document.TimeLayout), e.Revision, e.Cause, recordName(e.Collection, e.Key))
	switch {
	case e.Cause == client.Expired:
		p.printf("  %s after its deadline", formatDuration(e.Time.Sub(e.ExpiresAt)))
	case e.Cause != client.Deleted && e.Cause != client.Cascade && !e.ExpiresAt.IsZero():
		p.printf("  expires %s", e.ExpiresAt.Format(document.TimeLayout))
	}
	p.printf("\n")
}
