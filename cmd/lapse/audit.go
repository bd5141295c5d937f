package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

func auditCommand() *cobra.Command {
	s := newSession("audit", "Show who changed a policy, setting, hold, token or member, and who dropped, erased or backed up",
		"  lapse audit --collection users\n  lapse audit --json --after 1200 >> audit.jsonl")
	var query client.AuditQuery
	s.Flags().Var(wordValue(&query.Collection, "COLL"), "collection", "only this collection's entries")
	s.Flags().Uint64Var(&query.After, "after", 0, "only the entries after this `SEQUENCE` number")
	s.PreRunE = func(*cobra.Command, []string) error {
		if s.Flags().Changed("collection") && query.Collection == "" {
			return errors.New("--collection is empty; for all entries, leave it out")
		}
		return nil
	}
	return s.withConnectedAction(func(ctx context.Context, _ []string) error {
		rows := [][]string{{"SEQUENCE", "TIME", "ACTOR", "ACTION", "COLLECTION", "WHAT"}}
		// incomplete is set once the log has discarded entries that come after the position being read from.
		for incomplete := false; !s.failed(); {
			page, err := s.db.AuditLog(ctx, query)
			if err != nil {
				return err
			}
			for _, e := range page.Entries {
				if s.json {
					s.object(newAuditEntryJSON(e))
				} else {
					rows = append(rows, auditRow(e))
				}
			}
			incomplete = incomplete || page.CompleteAfter > query.After
			if query.After = page.Next; page.Next != 0 {
				continue
			}
			if !s.json {
				s.table(rows)
				s.printf("%s\n", describeAuditCoverage(page))
			} else if incomplete {
				s.remark("warning: %s", describeAuditCoverage(page))
			}
			break
		}
		return nil
	})
}

func newAuditEntryJSON(e client.AuditEntry) jsonform.AuditEntry {
	return jsonform.AuditEntry{
		Sequence: e.Sequence, Revision: e.Revision, Time: timeJSON(e.Time), Actor: auditActor(e), TokenID: e.Actor.TokenID, TokenName: e.Actor.TokenName,
		Action: e.Action, Collection: e.Collection, Name: e.Name, Reason: e.Reason, Detail: e.Detail,
		Counts: (*jsonform.AuditCounts)(e.Counts), Unfinished: e.Unfinished,
	}
}

func auditActor(e client.AuditEntry) string {
	return jsonform.AuditActor(jsonform.Actor(e.Actor), e.BySystem)
}

func auditRow(e client.AuditEntry) []string {
	what := []string{e.Name, e.Detail}
	if c := e.Counts; c != nil {
		if what = append(what, records(c.Records)); c.Held > 0 {
			what = append(what, itoa(c.Held)+" held")
		}
		if c.RedactedEvents+c.RedactedReplies > 0 {
			what = append(what, fmt.Sprintf("redacted events %d, replies %d", c.RedactedEvents, c.RedactedReplies))
		}
	}
	if e.Unfinished {
		what = append(what, "unfinished")
	}
	if e.Reason != "" {
		what = append(what, fmt.Sprintf("reason %q", e.Reason))
	}
	what = slices.DeleteFunc(what, func(part string) bool { return part == "" })
	row := []string{itoa(e.Sequence), e.Time.Format(document.TimeLayout), auditActor(e), e.Action, e.Collection, strings.Join(what, "; ")}
	for i, cell := range row {
		row[i] = cmp.Or(printable(cell, ""), "-")
	}
	return row
}

// describeAuditCoverage says since when the audit log has every entry.
func describeAuditCoverage(page client.AuditPage) string {
	switch {
	case page.BeganAt.IsZero():
		return "nothing has been recorded yet"
	case page.Discarded == 0:
		return "the log is complete since its first entry, at " + page.BeganAt.Format(document.TimeLayout)
	}
	return fmt.Sprintf("the log is complete after entry %d, of %s; up to there, its bound has discarded %d entries",
		page.CompleteAfter, page.CompleteSince.Format(document.TimeLayout), page.Discarded)
}
