package jsonform

import "github.com/lapse/lapse/rpc/lapsev1"

// Event is an event as lapse watch --json prints it.
type Event struct {
	Revision   uint64 `json:"revision,omitempty"`
	Collection string `json:"collection"`
	Key
	Cause           string       `json:"cause,omitempty"`
	Existed         bool         `json:"existed"`
	Time            *string      `json:"time"`
	ExpiresAt       *string      `json:"expires_at"`
	CreatedRevision uint64       `json:"created_revision,omitempty"`
	Rule            string       `json:"rule,omitempty"`
	Fields          []string     `json:"fields,omitempty"`
	Ancestor        *Name        `json:"ancestor,omitempty"`
	AncestorExpired bool         `json:"ancestor_expired,omitempty"`
	Redacted        bool         `json:"redacted,omitempty"`
	Policy          *EventPolicy `json:"policy,omitempty"`
	Old             any          `json:"old,omitempty"`
	OldBase64       []byte       `json:"old_base64,omitempty"`
	New             any          `json:"new,omitempty"`
	NewBase64       []byte       `json:"new_base64,omitempty"`
}

// EventPolicy is the part of an event whose cause is "policy". It has the collection's rules, and whether its sweep is
// paused, as they are after that event.
type EventPolicy struct {
	Rules   []Rule `json:"rules"`
	Version uint64 `json:"version"`
	Paused  bool   `json:"paused"`
}

// FromEvent converts an event.
func FromEvent(e *lapsev1.Event) Event {
	out := Event{
		Revision: e.Revision, Collection: e.Collection, Key: NewKey(string(e.Key)), Cause: enumWord(e.Cause, "CAUSE_"), Existed: e.Existed,
		Time: fromTime(e.Time), ExpiresAt: fromTime(e.ExpiresAt), CreatedRevision: e.CreatedRevision, Rule: e.Rule, Fields: e.Fields,
		Ancestor: fromName(e.Ancestor), AncestorExpired: e.AncestorExpired, Redacted: e.Redacted,
	}
	if e.Policy != nil {
		out.Policy = &EventPolicy{FromRules(e.Policy), e.Policy.Version, e.Paused}
	}
	out.Old, out.OldBase64 = fromValue(e.OldValue)
	out.New, out.NewBase64 = fromValue(e.NewValue)
	return out
}
