package client

import (
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/rpc/lapsev1"
)

// Cause says what an event was. Later releases may add causes.
type Cause string

const (
	// Put is a put, add, patch or increment.
	Put Cause = "put"
	// Touched is a touch, a hold or a release.
	Touched Cause = "touched"
	// Deleted is a delete or a take.
	Deleted Cause = "deleted"
	// Expired is the removal of a record whose deadline has passed.
	Expired Cause = "expired"
	// Cascade is the removal of a record whose parent has gone.
	Cascade Cause = "cascade"
	// Dropped is the removal of the whole collection. Its event has no key.
	Dropped Cause = "dropped"
	// PolicyChanged is a change of the rules, a pause or a resumption. Its event has no key.
	PolicyChanged Cause = "policy"
	// Expiring is the notice that a record expires soon; see [Notice]. It changes nothing, and the body is in Old.
	Expiring Cause = "expiring"
	// Unset is the removal of fields whose deadline has passed; see [Rule].
	Unset Cause = "unset"
)

const causePrefix = "CAUSE_"

// enumWord returns the name of an enum's value in lower case, or its number if this release does not know it.
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

func (c Cause) wire() (lapsev1.Cause, error) {
	wire := lapsev1.Cause(lapsev1.Cause_value[causePrefix+strings.ToUpper(string(c))])
	if wire == lapsev1.Cause_CAUSE_UNSPECIFIED {
		return wire, invalid("%.40q is not a cause; there are put, touched, deleted, expiring, expired, unset, cascade, dropped and policy", string(c))
	}
	return wire, nil
}

// Event is one change.
type Event struct {
	// Revision orders the events of the whole cluster, and is never used twice.
	Revision        uint64
	Collection, Key string
	Cause           Cause
	// Existed says whether the key held a record before the change.
	Existed bool
	// Time is the cluster's time when the change was applied.
	Time time.Time
	// ExpiresAt is the record's deadline after a write, or the one that it had
	// when it was removed; zero if there is none. It counts the record's rules,
	// and neither its parent nor a hold. For Unset it is the deadline of the fields.
	ExpiresAt       time.Time
	CreatedRevision uint64
	// Old and New are the body before and after, if there was one and the feed keeps values.
	Old, New Body
	// Rule gave the deadline that an Expired, Expiring or Unset event is about; it is empty if that was the record's own.
	Rule string
	// Fields has the dotted paths that an Unset has removed, separated by commas.
	Fields string
	// Ancestor is the record whose removal caused a Cascade. It is zero if that record's collection was dropped,
	// or the token may not read it.
	Ancestor RecordName
	// AncestorExpired is set if a Cascade began with an expiry, and not with a delete or a drop.
	AncestorExpired bool
	// Policy and Paused are the collection's state after a PolicyChanged. Policy is nil for other causes.
	Policy *Policy
	Paused bool
	// Redacted is set if the record has been erased. The event then has no Key, Ancestor, Old or New.
	Redacted bool

	// holder is set if Consume delivered the event.
	holder *holder
}

func newEvent(e *lapsev1.Event) Event {
	event := Event{
		Revision: e.Revision, Collection: e.Collection, Key: string(e.Key), Cause: Cause(enumWord(e.Cause, causePrefix)), Existed: e.Existed,
		Time: toTime(e.Time), ExpiresAt: toTime(e.ExpiresAt), CreatedRevision: e.CreatedRevision,
		Rule: e.Rule, Ancestor: newRecordName(e.Ancestor), AncestorExpired: e.AncestorExpired, Paused: e.Paused, Redacted: e.Redacted,
		Fields: strings.Join(e.Fields, ","),
	}
	event.Old, event.New = newBody(event.Key, e.OldValue), newBody(event.Key, e.NewValue)
	if e.Policy != nil {
		event.Policy = new(newPolicy(e.Policy))
	}
	return event
}
