package jsonform

import (
	"fmt"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// AuditEntry is an entry of the audit log as lapse audit --json prints it.
type AuditEntry struct {
	Sequence   uint64       `json:"sequence"`
	Revision   uint64       `json:"revision"`
	Time       *string      `json:"time"`
	Actor      string       `json:"actor"`
	TokenID    string       `json:"token_id,omitempty"`
	TokenName  string       `json:"token_name,omitempty"`
	Action     string       `json:"action"`
	Collection string       `json:"collection"`
	Name       string       `json:"name"`
	Reason     string       `json:"reason"`
	Detail     string       `json:"detail"`
	Counts     *AuditCounts `json:"counts,omitempty"`
	Unfinished bool         `json:"unfinished,omitempty"`
}

// AuditCounts says how much an audited action has done.
type AuditCounts struct {
	Records         uint64 `json:"records"`
	Held            uint64 `json:"held"`
	RedactedEvents  uint64 `json:"redacted_events"`
	RedactedReplies uint64 `json:"redacted_replies"`
}

// FromAuditEntry converts an entry of the audit log.
func FromAuditEntry(e *lapsev1.AuditEntry) AuditEntry {
	by := fromActor(e.Actor)
	out := AuditEntry{
		Sequence: e.Sequence, Revision: e.Revision, Time: fromTime(e.Time), Actor: AuditActor(by, e.BySystem), TokenID: by.TokenID, TokenName: by.TokenName,
		Action: e.Action, Collection: e.Collection, Name: e.Name, Reason: e.Reason, Detail: e.Detail, Unfinished: e.Unfinished,
	}
	if c := e.Counts; c != nil {
		out.Counts = &AuditCounts{Records: c.Records, Held: c.Held, RedactedEvents: c.RedactedEvents, RedactedReplies: c.RedactedReplies}
	}
	return out
}

// AuditActor says who has acted. The text for a token always begins with "token", so a token that is named
// "root" cannot be mistaken for the root token.
func AuditActor(by Actor, bySystem bool) string {
	switch {
	case bySystem:
		return "system"
	case by.Root:
		return "root"
	case by.TokenID == "":
		return "anonymous"
	case by.TokenName == "":
		return "token " + by.TokenID
	}
	return fmt.Sprintf("token %s (%s)", by.TokenID, by.TokenName)
}
