// Package change has the concepts of MongoDB's change streams: what a stream covers, its resume tokens, cluster times,
// and the form of its events. It does not read the feeds; package mongodb does that. Start with Scope.Events and
// Describer.Describe.
//
// It is internal to the server and not for import: it may change in any release.
package change

import (
	"cmp"
	"strings"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/fsm/state"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/pb"
)

// Scope is what a stream covers: one Lapse collection, one database, or the cluster if both are empty.
type Scope struct{ Collection, Database string }

// IsInternal reports whether MongoDB keeps a database of this name for itself, and shows none of its changes.
func IsInternal(database string) bool {
	return database == "admin" || database == "config" || database == "local"
}

// TemporaryPrefix begins the name of the temporary collection that an $out writes to. A stream shows none of that
// collection's events but its final rename.
const TemporaryPrefix = "tmp.agg_out."

// Need returns the access that the stream needs. For a stream on a database, this covers the collections that do not
// exist yet, too.
func (s Scope) Need() access.Need {
	return access.Read(cmp.Or(s.Collection, access.Database(s.Database)))
}

// Includes reports whether a stream on a database or on the cluster covers a collection. settings may be nil.
func (s Scope) Includes(name string, settings *pb.Collection) bool {
	database, collection, _ := strings.Cut(name, ".")
	return state.InDatabase(name, s.Database) && !IsInternal(database) && !strings.HasPrefix(collection, "system.") &&
		!strings.HasPrefix(collection, TemporaryPrefix) && settings.GetSchema().GetDoor() != pb.Schema_DOOR_DYNAMODB
}

// Query returns the query for the stream's feeds.
func (s Scope) Query() query.FeedQuery {
	q := query.FeedQuery{Collection: s.Need().Collection, ChangeStream: true}
	if s.Collection == "" {
		q.Group = &query.FeedGroup{Prefix: s.Database, Includes: s.Includes}
	}
	return q
}

// Event is one change event: its operationType, and the position after it.
type Event struct {
	Position
	Operation string
}

// Events returns the change events that an event of a feed gives. An event that changes no document gives none, unless
// it is a drop or a rename. A redacted event gives none, since a change event must have a documentKey.
func (s Scope) Events(e query.Event) []Event {
	var operation string
	switch writes := e.Cause == pb.Cause_CAUSE_PUT || e.Cause == pb.Cause_CAUSE_UNSET; {
	case e.Redacted:
		return nil
	case e.Cause == pb.Cause_CAUSE_DROPPED:
		return s.eventsOfDrop(e)
	case e.Cause == pb.Cause_CAUSE_DELETED || e.Cause == pb.Cause_CAUSE_EXPIRED || e.Cause == pb.Cause_CAUSE_CASCADE:
		operation = "delete"
	case !writes:
		return nil
	case !e.Existed:
		operation = "insert"
	case e.Amends && (e.Old != nil || e.Diff != nil):
		operation = "update"
	default:
		operation = "replace"
	}
	return []Event{{After(e.Revision), operation}}
}

func (s Scope) eventsOfDrop(e query.Event) []Event {
	events := []Event{{Position{e.Revision, atDrop}, "drop"}}
	if e.RenamedFrom != "" || e.RenamedTo != "" {
		events[0].Operation = "rename"
	}
	if s.Collection == "" && e.RenamedFrom != "" && s.Includes(e.RenamedFrom, nil) {
		return nil // The feed of the old name has an event for the same rename, and the stream reports that one.
	}
	if s.Collection == "" && e.EndsDatabase {
		events = append(events, Event{Position{e.Revision, atDropDatabase}, "dropDatabase"})
	}
	if s.Collection != "" || s.Database != "" && e.EndsDatabase {
		events = append(events, Event{Position{e.Revision, pastInvalidate}, "invalidate"})
	}
	return events
}
