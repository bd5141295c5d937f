package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

func eraseCommand() *cobra.Command {
	s := newSession("erase COLL KEY", "Remove a record and its history from every file of every member",
		`  lapse erase users ada --reason 'request 4711'
  lapse erase sessions --where '{"user": "ada"}' --dry-run`)
	s.Long = s.Short + `.
It removes the descendants too, takes the keys and bodies out of the feeds and the
stored replies, waits for every member, and prints a receipt. The record may have
expired already. It exits 1 if it had to leave a held record, and is safe to repeat.`
	s.timeout = 15 * time.Minute
	var where string
	s.Flags().Var(filterValue(&where), "where", "erase every document that matches this filter; give no KEY")
	reason := s.Flags().String("reason", "", "say why in the audit log, which keeps this `TEXT`; do not name the person")
	dryRun := s.Flags().Bool("dry-run", false, "change nothing, and count the stored records that would go, without their descendants")
	s.yesFlag("erasing by a filter that leaves out no document")
	s.Args = func(command *cobra.Command, args []string) error {
		if !s.Flags().Changed("where") {
			return checkArgumentsByUsage(command, args)
		}
		if len(args) != 1 {
			return errors.New("erase --where takes COLL alone")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, args []string) error {
		collection := s.db.Collection(args[0])
		switch {
		case *dryRun:
			return s.previewErase(ctx, args, where)
		case len(args) == 2:
			return s.receipt(collection.Erase(ctx, args[1], client.Reason(*reason)))
		}
		if err := s.confirmFilter(ctx, args[0], where, "erase", client.IncludeExpired()); err != nil {
			return err
		}
		return s.receipt(collection.EraseWhere(ctx, where, client.Reason(*reason)))
	})
}

// previewErase counts the stored records, due or not, that an erase selects by the key in args or else by filter.
func (s *session) previewErase(ctx context.Context, args []string, filter string) error {
	selection := []client.Option{client.Where(filter), client.AnyOrder()}
	if len(args) == 2 {
		selection = []client.Option{client.From(args[1]), client.Limit(1)}
	}
	var found client.Deletion
	for r, err := range s.db.Collection(args[0]).Scan(ctx, append(selection, client.IncludeExpired(), client.KeysOnly())...) {
		switch {
		case err != nil:
			return err
		case len(args) == 2 && r.Key != args[1]:
		case r.Held || !r.RetainedUntil.IsZero():
			found.Held++
		default:
			if found.Deleted++; len(found.Samples) < 5 {
				found.Samples = append(found.Samples, r.Key)
			}
		}
	}
	return s.deletion(args[0], "erase", found, true)
}

// receipt prints the outcome of an erase. It names no key, so that it can be kept.
func (s *session) receipt(r client.Receipt, err error) error {
	switch {
	// The revision is 0 until the first step of the erase has been answered.
	case err != nil && r.Revision == 0:
		return err
	case err != nil:
		return fmt.Errorf("stopped after removing %s; run it again for a receipt: %w", records(r.Erased), err)
	case s.json:
		s.object(jsonform.Receipt{
			Collection: r.Collection, Erased: r.Erased, Held: r.Held, RedactedEvents: r.RedactedEvents, RedactedReplies: r.RedactedReplies,
			Revision: r.Revision, CompletedAt: timeJSON(r.CompletedAt), Members: r.Members,
		})
	default:
		s.table([][]string{
			{"collection", r.Collection},
			{"erased", records(r.Erased)},
			{"held", records(r.Held)},
			{"redacted events", itoa(r.RedactedEvents)},
			{"redacted replies", itoa(r.RedactedReplies)},
			{"revision", itoa(r.Revision)},
			{"completed", r.CompletedAt.Format(document.TimeLayout)},
			{"members", strings.Join(r.Members, ", ")},
		})
	}
	if r.Held > 0 {
		return exitError{exitNo, fmt.Errorf("a legal hold or a minimum retention keeps %s; erase again once that has ended", records(r.Held))}
	}
	return nil
}

type retainerJSON struct {
	Kind        string  `json:"kind"`
	Name        string  `json:"name"`
	Since       *string `json:"since"`
	Description string  `json:"description"`
}

func newRetainersJSON(all []client.Retainer) []retainerJSON {
	out := []retainerJSON{}
	for _, r := range all {
		out = append(out, retainerJSON{Kind: r.Kind, Name: r.Name, Since: timeJSON(r.Since), Description: r.Description})
	}
	return out
}

func describeErasure(e client.Erasure) string {
	switch {
	case e.Within == 0:
		return "never; this member runs 1.0.0"
	case e.Through.IsZero():
		return "not yet known of every member; the bound is " + formatDuration(e.Within)
	}
	return fmt.Sprintf("through %s; the bound is %s", e.Through.Format(document.TimeLayout), formatDuration(e.Within))
}

func retainerRows(s client.Status) [][]string {
	rows := [][]string{{"DATA KEPT BY", "FOR", "WHY"}}
	for _, r := range s.Erasure.RetainedBy {
		age := "-"
		if !r.Since.IsZero() {
			age = formatDuration(max(s.Time.Sub(r.Since), 0).Round(time.Second))
		}
		rows = append(rows, []string{printable(strings.TrimSpace(r.Kind+" "+r.Name), ""), age, printable(r.Description, "")})
	}
	return rows
}

// describeBodyErasure says whether a removed record is gone from the disks. It returns "" if that is not known.
func describeBodyErasure(t client.Trace) string {
	switch t.Body {
	case client.BodyKeptByFeed:
		return "it is not erased: the feed keeps its key and its body; to erase it now: lapse erase"
	case client.BodyPending:
		return fmt.Sprintf("its body is not erased yet, and is due to be by %s; the feed keeps its key", t.EraseBy.Format(document.TimeLayout))
	case client.BodyErased:
		return "its body has been erased from every member; the feed keeps its key"
	}
	return ""
}
