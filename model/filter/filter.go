// Package filter is Lapse's one filter language: MongoDB's query documents.
//
// The state machine evaluates filters on every member, so a match, and the
// work counted for it, depend on the filter and the document alone.
package filter

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/limit"
)

// errTooCostly is returned by a Match that has used up its Work.
var errTooCostly = errors.New("the filter takes too much work to match against this document; use fewer terms or simpler patterns")

// Filter is a parsed filter. It is safe for concurrent use.
type Filter struct {
	source       bson.Raw
	collation    *collation.Collation
	test         test
	instructions int
}

// Work counts the cost of matching, roughly in bytes examined. It is bounded, because a small filter on a large
// document could otherwise run for minutes, and stall a member.
type Work int

// spend adds n, and reports whether the total is still within the limit.
func (w *Work) spend(n int) bool {
	*w += Work(n)
	return *w <= limit.FilterWork
}

// test is a predicate on one value: a whole document, a field or an element of an array.
type test func(*Work, bson.RawValue) bool

// Parse compiles a filter. doc must be a valid document, and must not be changed while the Filter is in use.
func Parse(doc bson.Raw) (*Filter, error) { return ParseCollated(doc, nil) }

// ParseCollated is Parse for a filter that compares strings under a collation. Patterns ignore the collation.
func ParseCollated(doc bson.Raw, c *collation.Collation) (*Filter, error) {
	p := parser{collation: c}
	t, err := p.query(doc)
	if err != nil {
		return nil, err
	}
	return &Filter{source: doc, collation: c, test: t, instructions: p.instructions}, nil
}

// Collation returns the collation under which the filter compares strings.
func (f *Filter) Collation() *collation.Collation { return f.collation }

// compileCost is the Work of compiling one instruction of a pattern.
const compileCost = 256

// ParseWork returns the Work that Parse took, for a caller that parses many filters under one limit.
func (f *Filter) ParseWork() Work { return Work(f.instructions * compileCost) }

// Match reports whether a valid document matches, and adds to work.
func (f *Filter) Match(doc bson.Raw, work *Work) (bool, error) {
	matched := f.test(work, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc})
	if !work.spend(0) {
		return false, errTooCostly
	}
	return matched, nil
}

func allOf(tests []test) test {
	return func(w *Work, v bson.RawValue) bool {
		for _, t := range tests {
			if !w.spend(visitCost) || !t(w, v) {
				return false
			}
		}
		return true
	}
}

func anyOf(tests []test) test {
	return func(w *Work, v bson.RawValue) bool {
		for _, t := range tests {
			if !w.spend(visitCost) || t(w, v) {
				return true
			}
		}
		return false
	}
}

func not(t test) test { return func(w *Work, v bson.RawValue) bool { return !t(w, v) } }
