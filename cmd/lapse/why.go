package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

func whyCommand() *cobra.Command {
	s := newSession("why COLL KEY", "Say where a record went: the cause, the time, and the rule or parent", "  lapse why sessions ada")
	s.Long = s.Short + `.
It answers from the feed, and exits 1 if that has no event of the key.`
	s.timeout = time.Minute
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		trace, err := s.db.Collection(args[0]).Why(ctx, args[1])
		if err != nil {
			return err
		}
		if s.json {
			s.object(newTraceJSON(args[0], args[1], trace))
		}
		name := recordName(args[0], args[1])
		switch {
		case trace.Record == nil && trace.Removal == nil:
			return exitError{exitNo, fmt.Errorf("%s is absent, and %s", name, describeFeedCoverage(args[0], trace))}
		case s.json:
		case trace.Removal != nil:
			s.printf("%s %s\n", name, describeRemoval(*trace.Removal))
			if s.bodies(*trace.Removal); trace.Body != "" {
				s.printf("%s\n", describeBodyErasure(trace))
			}
		case trace.Record.Expired:
			s.printf("%s expired at %s%s, and waits for the sweeper; see: lapse policy show\n",
				name, trace.Record.ExpiresAt.Format(document.TimeLayout), deadlineSource(*trace.Record))
		default:
			s.printf("%s has not gone: %s%s\n", name, timeLeft(*trace.Record), deadlineSource(*trace.Record))
			s.fieldDeadlines(*trace.Record)
		}
		return nil
	})
}

// describeFeedCoverage explains why the feed has no event of a key, and how far back it goes.
func describeFeedCoverage(collection string, t client.Trace) string {
	reach := fmt.Sprintf("the feed has no event of it; that holds the events after revision %d", t.FeedAfterRevision)
	switch {
	case t.FeedOff:
		return "the feed is off; to be able to tell next time: lapse collection set " + quoted(collection) + " --feed auto"
	case t.FeedRedacted:
		return "the feed has no event of it, unless that is one of those that an erase has redacted"
	case t.FeedAfterRevision == 0:
		reach = "was never written: the feed holds every event"
	}
	if !t.FeedSince.IsZero() {
		reach += ", back to " + t.FeedSince.Format(document.TimeLayout)
	}
	return reach
}

func describeRemoval(e client.Event) string {
	when, deadline := fmt.Sprintf("at %s, revision %d", e.Time.Format(document.TimeLayout), e.Revision), e.ExpiresAt.Format(document.TimeLayout)
	what := "was deleted"
	switch {
	case e.Cause == client.Dropped:
		return "went with its collection, which was dropped " + when
	case e.Cause == client.Expired && e.Rule != "":
		return fmt.Sprintf("expired by rule %s at its deadline of %s, and was removed %s", quoted(e.Rule), deadline, when)
	case e.Cause == client.Expired:
		return fmt.Sprintf("expired at its own deadline of %s, and was removed %s", deadline, when)
	case e.Cause == client.Cascade && e.Ancestor.Collection != "":
		what = "went in a cascade from " + recordName(e.Ancestor.Collection, e.Ancestor.Key)
	case e.Cause == client.Cascade:
		what = "went in a cascade from a collection that has been dropped, or that this token may not read"
	}
	what += ancestorExpiry(e)
	// An event has only the record's own deadline and its rules', and not its ancestors'.
	switch {
	case e.ExpiresAt.IsZero() && e.Cause == client.Cascade:
		return fmt.Sprintf("%s %s; it had no deadline of its own", what, when)
	case e.ExpiresAt.IsZero():
		return fmt.Sprintf("%s %s; it had no deadline", what, when)
	}
	return fmt.Sprintf("%s %s; its deadline was %s", what, when, deadline)
}

// traceJSON has the fields of the removal, if there is one.
type traceJSON struct {
	jsonform.Event
	State             string  `json:"state"`
	FeedAfterRevision uint64  `json:"feed_after_revision"`
	FeedSince         *string `json:"feed_since"`
	FeedOff           bool    `json:"feed_off"`
	FeedRedacted      bool    `json:"feed_redacted,omitempty"`
	// Erased is absent if it is not known whether the record's body is gone from the disks.
	Erased  *bool              `json:"erased,omitempty"`
	Erasure client.BodyErasure `json:"erasure,omitempty"`
	EraseBy *string            `json:"erase_by,omitempty"`
	// FieldDeadlines are those of a record that is still stored.
	FieldDeadlines []jsonform.FieldDeadline `json:"field_deadlines,omitempty"`
}

func newTraceJSON(collection, key string, t client.Trace) traceJSON {
	out := traceJSON{State: "unknown", FeedAfterRevision: t.FeedAfterRevision, FeedSince: timeJSON(t.FeedSince), FeedOff: t.FeedOff}
	if out.FeedRedacted = t.FeedRedacted; t.Body != "" {
		out.Erased, out.Erasure, out.EraseBy = new(t.Body == client.BodyErased), t.Body, timeJSON(t.EraseBy)
	}
	if t.Removal != nil {
		out.Event, out.State = newEventJSON(*t.Removal), "removed"
	} else if r := t.Record; r != nil {
		e := client.Event{Revision: r.Revision, Existed: true, ExpiresAt: r.ExpiresAt, CreatedRevision: r.CreatedRevision, Rule: r.Rule, Ancestor: r.Ancestor}
		if out.Event, out.State = newEventJSON(e), "live"; r.Expired {
			out.State = "due"
		}
		out.FieldDeadlines = newFieldDeadlinesJSON(*r)
	}
	out.Collection, out.Key = collection, jsonform.NewKey(key)
	return out
}
