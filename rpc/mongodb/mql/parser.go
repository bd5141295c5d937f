// Package mql implements MongoDB's query language: filters, sorts, projections, pipelines and $jsonSchema. Package
// expr has the expressions within those. It works on valid documents, and knows nothing of where they are stored.
// Start with Parser, which compiles each of those, and Stream, through which documents flow.
//
// It is internal to the server and not for import: it may change in any release.
package mql

import (
	"cmp"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Parser reads the parts of one statement.
type Parser struct {
	expr.Parser
	// Query is nil unless the statement may read other collections.
	Query QueryFunc
	// nesting counts the pipelines that enclose the one being parsed.
	nesting int
}

// QueryFunc returns the results of running stages on a collection of the statement's database. It parses the stages
// with p. It reads nothing until the first row is asked for.
type QueryFunc func(p *Parser, collection string, stages Stages) (Stream, error)

// NewParser returns a Parser in which now gives $$NOW, in Unix milliseconds.
func NewParser(now func() int64) *Parser { return &Parser{Parser: expr.Parser{Now: now}} }

// Let defines the variables of the option "let", which may be nil. Their expressions are evaluated once, without a
// current document.
func (p *Parser) Let(definitions bson.Raw) error {
	define, err := p.Definitions(definitions)
	if err == nil {
		p.Variables, err = define(nil)
	}
	return err
}

// Definitions parses the definitions of variables. It returns a function that computes their values for a document,
// together with the variables that are already defined.
func (p *Parser) Definitions(definitions bson.Raw) (func(bson.Raw) (map[string]bson.RawValue, error), error) {
	parsed := map[string]expr.Expression{}
	for name, v := range document.Fields(definitions) {
		e, err := p.Parse(v)
		if err = cmp.Or(expr.CheckVariableName(string(name)), err); err != nil {
			return nil, err
		}
		parsed[string(name)] = e
	}
	outer := p.Variables
	return func(doc bson.Raw) (map[string]bson.RawValue, error) {
		s, values, size := expr.NewScope(doc), map[string]bson.RawValue{}, 0
		maps.Copy(values, outer)
		for name, e := range parsed {
			values[name] = e(s)
			if size += len(values[name].Value); size > value.Largest {
				return nil, value.ErrTooLarge
			}
		}
		return values, s.Err()
	}, nil
}

// Path splits the dotted name of a field.
func Path(name string) ([]string, error) { return expr.Path(name) }

func every[T any](all []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(all, func(one T) bool { return !holds(one) })
}

// mapOrFail applies f to each element of a slice, and stops at the first error.
func mapOrFail[T, U any](all []T, f func(T) (U, error)) (_ []U, err error) {
	out := make([]U, len(all))
	for i, one := range all {
		if out[i], err = f(one); err != nil {
			return nil, err
		}
	}
	return out, nil
}
