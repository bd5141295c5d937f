package client

import (
	"context"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// AuditEntry is one entry of the audit log. It has no record's key, no body and nothing of a filter.
type AuditEntry struct {
	// Sequence numbers the entries from 1. A number is missing if its entry has been discarded, and the numbers jump
	// at a restore or a recovery.
	Sequence uint64
	// Revision and Time are the cluster's, just after the action.
	Revision uint64
	Time     time.Time
	// Actor is zero if security was off, or if BySystem is set.
	Actor Actor
	// BySystem is set if no client asked for it: a node joined, or the cluster was restored or recovered.
	BySystem bool
	// Action is a word such as hold, erase or token-create. Later releases may add more.
	Action string
	// Collection is empty for an action on the cluster.
	Collection string
	// Name names what was changed: a rule, an index, a hold, a consumer, an action, a token (by its id) or a
	// member.
	Name   string
	Reason string
	// Detail is a few words for people.
	Detail string
	// Counts is nil except for an erase, a rescue, and holds and releases by key or by import.
	Counts *AuditCounts
	// Unfinished is set if the erase or the rescue had more steps to go. Add the counts of all its entries for the
	// total.
	Unfinished bool
}

// AuditCounts says how much an action has done.
type AuditCounts struct {
	// Records counts the records that were erased, rescued, held or released. The others are as in [Receipt].
	Records, Held, RedactedEvents, RedactedReplies uint64
}

// AuditQuery selects entries of the audit log. The zero value selects all, oldest first.
type AuditQuery struct {
	// Collection leaves out the entries of other collections, and those of the cluster.
	Collection string
	// After is the sequence number to continue after, in the order of reading.
	After       uint64
	NewestFirst bool
}

// AuditPage is some entries of the audit log, and says how far back the whole log reaches.
type AuditPage struct {
	Entries []AuditEntry
	// Next is [AuditQuery.After] for the next page, or 0 after the last page.
	Next uint64
	// BeganAt is the time of the first entry ever. It is zero if there has been none.
	BeganAt time.Time
	// Discarded counts the entries that were discarded to keep the log within its limit. CompleteAfter and
	// CompleteSince are the sequence number and the time of the latest of them; every later entry is kept.
	Discarded, CompleteAfter uint64
	CompleteSince            time.Time
}

// AuditLog returns a page of the audit log, which is empty only if it is the last. It needs the role admin: on the
// query's collection, or else on the whole cluster.
func (db *DB) AuditLog(ctx context.Context, q AuditQuery) (AuditPage, error) {
	if err := checkText("a collection", q.Collection); err != nil {
		return AuditPage{}, err
	}
	for {
		resp, err := read(ctx, db, lapsev1.LapseServiceClient.ReadAuditLog,
			&lapsev1.ReadAuditLogRequest{Collection: q.Collection, After: q.After, NewestFirst: q.NewestFirst})
		if err != nil {
			return AuditPage{}, err
		}
		// The server can return an empty page that is not the last. Read on, so that the caller never gets one.
		if q.After = resp.Next; len(resp.Entries) == 0 && resp.Next != 0 {
			continue
		}
		page := AuditPage{
			Next: resp.Next, BeganAt: toTime(resp.BeganAt),
			Discarded: resp.Discarded, CompleteAfter: resp.CompleteAfter, CompleteSince: toTime(resp.CompleteSince),
		}
		for _, e := range resp.Entries {
			page.Entries = append(page.Entries, newAuditEntry(e))
		}
		return page, nil
	}
}

func newAuditEntry(e *lapsev1.AuditEntry) AuditEntry {
	entry := AuditEntry{
		Sequence: e.Sequence, Revision: e.Revision, Time: toTime(e.Time),
		Actor: Actor{e.Actor.GetRoot(), e.Actor.GetTokenId(), e.Actor.GetTokenName()}, BySystem: e.BySystem,
		Action: e.Action, Collection: e.Collection, Name: e.Name, Reason: e.Reason, Detail: e.Detail, Unfinished: e.Unfinished,
	}
	if c := e.Counts; c != nil {
		entry.Counts = &AuditCounts{c.Records, c.Held, c.RedactedEvents, c.RedactedReplies}
	}
	return entry
}
