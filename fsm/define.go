package fsm

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/errcode"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

func (t *txn) checkGuards(guards []*pb.Guard) error {
	for _, g := range guards {
		if t.catalog.byName[g.Collection].GetSchema().GetVersion() != g.SchemaVersion {
			return errcode.New(errcode.Conflict, "%s has been defined anew or dropped since it was read", g.Collection)
		}
	}
	return nil
}

// define is made of commands that each change the catalog and the tally for good
// once they cannot fail. So it keeps copies of both, to undo them last.
func (t *txn) define(d *pb.Define) error {
	if err := t.checkRulesKeepMaxTTL(d.Collection, d.ClearRules, d.SetRules); err != nil {
		return err
	}
	if err := checkDefineKeepsFeed(t.catalog.byName[d.Collection], d); err != nil {
		return err
	}
	tally, wasLoaded := t.tallies[d.Collection]
	catalog, tallyBefore, lastIndex := t.catalog.clone(), proto.CloneOf(tally), t.meta.LastIndexId
	t.undo = append(t.undo, func() {
		t.catalog, t.tallies[d.Collection], t.meta.LastIndexId = catalog, tallyBefore, lastIndex
		if !wasLoaded {
			delete(t.tallies, d.Collection)
		}
	})
	for _, name := range d.DropIndexes {
		if err := t.dropIndex(&pb.DropIndex{Collection: d.Collection, Name: name}); err != nil {
			return err
		}
	}
	for _, x := range d.CreateIndexes {
		if err := t.createIndex(&pb.CreateIndex{Collection: d.Collection, Index: x}); err != nil {
			return err
		}
	}
	for _, name := range d.ClearRules {
		if _, err := t.changePolicy(&pb.ChangePolicy{Collection: d.Collection, Change: &pb.ChangePolicy_Clear{Clear: name}}); err != nil {
			return err
		}
	}
	for _, rule := range d.SetRules {
		if _, err := t.changePolicy(&pb.ChangePolicy{Collection: d.Collection, Change: &pb.ChangePolicy_Set{Set: rule}}); err != nil {
			return err
		}
	}
	// Last, since a discarded feed cannot be brought back.
	if err := t.setCollection(&pb.SetCollection{Name: d.Collection, Feed: d.Feed}); err != nil {
		return err
	}
	if err := t.defineRequests(d); err != nil || d.Schema == nil {
		return err
	}
	t.meta.LastSchemaVersion++
	t.edit(t.catalog.byName[d.Collection].Id, func(c *pb.Collection) {
		c.Schema = proto.CloneOf(d.Schema)
		c.Schema.Version, c.Schema.Revision = t.meta.LastSchemaVersion, t.meta.Revision
	})
	return nil
}

func validateDefine(d *pb.Define) error {
	switch {
	case len(d.Schema.GetDefinition()) > limit.Schema:
		return invalid("the definition of %s comes to %d bytes, and the limit is %d", d.Collection, len(d.Schema.Definition), limit.Schema)
	case len(d.DropIndexes) > limit.Indexes || len(d.CreateIndexes) > limit.Indexes:
		return invalid("%s can have %d indexes", d.Collection, limit.Indexes)
	case len(d.ClearRules) > limit.Rules || len(d.SetRules) > limit.Rules:
		return invalid("%s can have %d rules", d.Collection, limit.Rules)
	case slices.Contains(d.ClearRules, ""):
		return invalid("a rule to clear needs its name")
	}
	for _, x := range d.CreateIndexes {
		if err := validateIndex(&pb.CreateIndex{Collection: d.Collection, Index: x}); err != nil {
			return err
		}
	}
	for _, rule := range d.SetRules {
		if err := ValidateRule(d.Collection, rule); err != nil {
			return err
		}
	}
	return validateSettings(&pb.SetCollection{Name: d.Collection, Feed: d.Feed})
}

// Settings returns a collection, which must not be changed, or nil.
func (r *Reader) Settings(collection string) *pb.Collection { return r.catalog.byName[collection] }

// Settings is Reader.Settings for a caller that needs no time.
func (v *View) Settings(collection string) *pb.Collection { return v.catalog.byName[collection] }

// Catalog returns the Settings of every collection, in order of name.
func (r *Reader) Catalog() []*pb.Collection {
	return slices.SortedFunc(maps.Values(r.catalog.byName), func(a, b *pb.Collection) int { return strings.Compare(a.Name, b.Name) })
}

// Guard returns what refuses a command unless a collection's schema is still as the Reader has it.
func (r *Reader) Guard(collection string) *pb.Guard {
	return &pb.Guard{Collection: collection, SchemaVersion: r.Settings(collection).GetSchema().GetVersion()}
}

// Assume returns the condition that a key still holds a record that was read or, given nil, none.
func Assume(read *pb.Record) *pb.Condition {
	if read == nil {
		return &pb.Condition{Absent: true, Assumed: true}
	}
	return &pb.Condition{Revision: &read.Revision, Assumed: true}
}
