// Package validator checks documents against a collection's MongoDB validator. The MongoDB door stores the validator in
// the collection's schema, and every door that writes to the collection has to enforce it. So this package imports no
// door, only the packages of MongoDB's query language and values.
//
// Invariants:
//
//   - A record is checked as a driver would see it, whichever door writes it.
//   - The checks run before a command is proposed, and change nothing.
//
// Start with Validator, which the MongoDB door uses. write.go has the checks for the other doors.
//
// It is internal to the server and not for import: it may change in any release.
package validator

import (
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/node"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const maxValidators = 1024

// Settings are the options of a collection that define its validator. The MongoDB door stores them in the collection's
// schema, in the document "options".
type Settings struct {
	Validator bson.Raw `bson:"validator,omitempty"`
	Level     string   `bson:"level,omitempty"`
	Action    string   `bson:"action,omitempty"`
}

// Validator is a collection's compiled validator. A nil Validator accepts everything.
type Validator struct {
	// filter is compiled from spec, and now gives its $$NOW.
	filter   *mql.Filter
	spec     bson.Raw
	now      func() int64
	moderate bool
	// Warns is set if a document that fails is to be logged and written, and not refused.
	Warns bool
}

// Cache holds the compiled validators, by the version of their schema. It is emptied when it reaches maxValidators
// entries. The zero value is ready for use.
type Cache struct {
	mu        sync.Mutex
	byVersion map[uint64]*Validator
}

// Of returns a collection's validator, or nil if it has none in force.
func (all *Cache) Of(n *node.Node, settings *pb.Collection) (*Validator, error) {
	if settings.GetSchema() == nil {
		return nil, nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	v, known := all.byVersion[settings.Schema.Version]
	if known {
		return v, nil
	}
	v, err := compile(settings, func() int64 { return int64(n.Now()) })
	if err != nil {
		return nil, err
	}
	if all.byVersion == nil || len(all.byVersion) == maxValidators {
		all.byVersion = map[uint64]*Validator{}
	}
	all.byVersion[settings.Schema.Version] = v
	return v, nil
}

// compile compiles a collection's validator, and returns nil if it has none in force. now gives $$NOW.
func compile(settings *pb.Collection, now func() int64) (v *Validator, _ error) {
	if settings.GetSchema().GetDoor() != pb.Schema_DOOR_MONGODB {
		return nil, nil
	}
	var definition struct {
		Options Settings `bson:"options"`
	}
	err := bson.Unmarshal(settings.Schema.Definition, &definition)
	if o := definition.Options; err == nil && o.Validator != nil && o.Level != "off" {
		v = &Validator{spec: o.Validator, now: now, moderate: o.Level == "moderate", Warns: o.Action == "warn"}
		v.filter, err = mql.NewParser(now).Filter(o.Validator)
	}
	return v, err
}

// Check validates a new document. old is the document that it replaces, if any; at the level "moderate", any change
// is allowed if old is itself invalid.
func (v *Validator) Check(old, next bson.Raw) error {
	if v == nil || v.accepts(next) || v.moderate && old != nil && !v.accepts(old) {
		return nil
	}
	info := value.With("failingDocumentId", document.Field(next, "_id")).Add("details", mql.NewParser(v.now).ExplainMismatch(v.spec, next))
	return &code.Error{
		Code: code.DocumentValidationFailure, Message: "Document failed validation",
		Details: value.With("errInfo", info.Value()).Raw(),
	}
}

func (v *Validator) accepts(doc bson.Raw) bool {
	matched, err := v.filter.Match(doc)
	return matched && err == nil
}
