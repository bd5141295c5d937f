package mql

import (
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Filter is a MongoDB filter: a filter.Filter, plus any $expr, $jsonSchema and tests of bits.
type Filter struct {
	// Core is the part that package filter understands. Every document that matches satisfies it, so it can be
	// used to choose an index.
	Core  *filter.Filter
	extra []condition
	empty bool
}

// condition reports whether the document of a Scope matches. If the evaluation meets an error, the Scope has the error.
type condition func(*expr.Scope) bool

// Filter parses a filter. A nil document matches everything.
func (p *Parser) Filter(doc bson.Raw) (*Filter, error) {
	f := &Filter{empty: value.Count(doc) == 0}
	core, err := p.split(doc, f)
	if err != nil {
		return nil, err
	}
	if len(f.extra) > 0 || doc == nil {
		doc = core.Raw()
	}
	f.Core, err = p.core(doc)
	return f, err
}

// split divides the terms of doc. It adds to f.extra the conditions that package filter cannot express, and returns
// the other terms, which become f.Core. It also splits the terms of an $and, since upserts and the positional
// operator see only the Core.
func (p *Parser) split(doc bson.Raw, f *Filter) (*value.Doc, error) {
	core := new(value.Doc)
	for name, v := range document.Fields(doc) {
		switch {
		case !beyondCore(string(name), v):
			core.Add(string(name), v)
		case string(name) == "$and":
			var branches value.List
			for _, branch := range value.Elements(v) {
				if branch.Type == bson.TypeEmbeddedDocument { // Any other type is left for the parser of the Core to refuse.
					rest, err := p.split(branch.Value, f)
					if err != nil {
						return nil, err
					}
					branch = rest.Value()
				}
				branches.Add(branch)
			}
			core.Add("$and", branches.Value())
		case hasBitTest(string(name), v):
			tests, others, err := parseBitTests(string(name), v.Value)
			if err != nil {
				return nil, err
			}
			core.Add(string(name), others)
			f.extra = append(f.extra, tests...)
		default:
			c, err := p.condition(string(name), v)
			if err != nil {
				return nil, err
			}
			if f.extra = append(f.extra, c); string(name) == "$expr" {
				p.addImpliedEqualities(core, v)
			}
		}
	}
	return core, nil
}

// unsupportedOperators names the feature behind each MongoDB operator that Lapse lacks.
var unsupportedOperators = map[string]string{
	"$text": "text search", "$where": "JavaScript", "$sampleRate": "sampling",
	"$near": geo, "$nearSphere": geo, "$geoWithin": geo, "$geoIntersects": geo, "$maxDistance": geo, "$minDistance": geo,
	"$bitsAllSet": nestedBits, "$bitsAllClear": nestedBits, "$bitsAnySet": nestedBits, "$bitsAnyClear": nestedBits,
}

const geo, nestedBits = "geospatial queries", "tests of bits within $not or $elemMatch"

func (p *Parser) core(doc bson.Raw) (*filter.Filter, error) {
	if len(doc) > limit.Body {
		return nil, code.BSONObjectTooLarge.Errorf("the filter has %d bytes, and the limit is %d", len(doc), limit.Body)
	}
	f, err := filter.ParseCollated(doc, p.Collation)
	if unknown, ok := errors.AsType[*filter.UnknownOperatorError](err); ok && unsupportedOperators[unknown.Name] != "" {
		return nil, code.Unsupported("%s (%s)", unsupportedOperators[unknown.Name], unknown.Name)
	}
	if err != nil {
		return nil, code.BadValue.Errorf("%v", err)
	}
	return f, p.CountPatterns(f.ParseWork())
}

func isLogical(name string) bool { return name == "$and" || name == "$or" || name == "$nor" }

func beyondCore(name string, v bson.RawValue) bool {
	if !isLogical(name) {
		return name == "$expr" || name == "$jsonSchema" || hasBitTest(name, v)
	}
	return slices.ContainsFunc(value.Elements(v), func(branch bson.RawValue) bool {
		doc, _ := branch.DocumentOK()
		for name, v := range document.Fields(doc) {
			if beyondCore(string(name), v) {
				return true
			}
		}
		return false
	})
}

// addImpliedEqualities adds to core a term for each equality between a field and a variable that the $expr e
// requires. The pipeline of a $lookup joins by such an equality, and the added term lets it use an index.
func (p *Parser) addImpliedEqualities(core *value.Doc, e bson.RawValue) {
	operator, argument := value.First(e)
	operands := value.Elements(argument)
	for i, operand := range operands {
		if operator == "$and" {
			p.addImpliedEqualities(core, operand)
		} else if operator == "$eq" && len(operands) == 2 {
			field, _ := operand.StringValueOK()
			variable, _ := operands[1-i].StringValueOK()
			path, isField := strings.CutPrefix(field, "$")
			name, isVariable := strings.CutPrefix(variable, "$$")
			// Null and arrays are skipped, because a filter compares them differently from an expression.
			if v := p.Variables[name]; isField && isVariable && !strings.Contains(path, "$") && !value.Nullish(v) && v.Type != bson.TypeArray {
				core.Add(path, value.With("$eq", v).Value())
			}
		}
	}
}

// condition parses a term that the Core cannot express: $expr, $jsonSchema, or an $or or $nor for which beyondCore is
// true.
func (p *Parser) condition(name string, v bson.RawValue) (condition, error) {
	switch name {
	case "$expr":
		e, err := p.Parse(v)
		return func(s *expr.Scope) bool { return value.Truthy(e(s)) }, err
	case "$jsonSchema":
		violations, err := p.schema(v)
		return func(s *expr.Scope) bool { return violations(s, value.Object(s.Root)) == nil }, err
	}
	branches, err := mapOrFail(value.Elements(v), func(branch bson.RawValue) (*Filter, error) {
		if branch.Type != bson.TypeEmbeddedDocument {
			return nil, code.BadValue.Errorf("%s takes an array of filters", name)
		}
		return p.Filter(branch.Value)
	})
	return func(s *expr.Scope) bool {
		return slices.ContainsFunc(branches, func(branch *Filter) bool { return branch.matchesIn(s) }) == (name == "$or")
	}, err
}

// Empty reports whether the filter has no terms.
func (f *Filter) Empty() bool { return f.empty }

// Match reports whether a document matches.
func (f *Filter) Match(doc bson.Raw) (bool, error) {
	if len(f.extra) == 0 {
		return f.matchesCore(doc, new(filter.Work))
	}
	s := expr.NewScope(doc)
	return f.matchesIn(s) && s.Err() == nil, s.Err()
}

func (f *Filter) matchesCore(doc bson.Raw, work *filter.Work) (bool, error) {
	matched, err := f.Core.Match(doc, work)
	if err != nil {
		return false, code.BadValue.Errorf("%v", err)
	}
	return matched, nil
}

func (f *Filter) matchesIn(s *expr.Scope) bool {
	var work filter.Work
	matched, err := f.matchesCore(s.Root, &work)
	s.Fail(err)
	return s.Spend(int(work)) && matched && every(f.extra, func(holds condition) bool { return holds(s) })
}

// ElementTest reports whether one element of an array matches.
type ElementTest func(bson.RawValue) (bool, error)

// Under returns a test that applies the filter to the document {name: element}.
func (f *Filter) Under(name string) ElementTest {
	return func(element bson.RawValue) (bool, error) { return f.Match(value.With(name, element).Raw()) }
}

// ElementMatch parses the argument of $elemMatch.
func (p *Parser) ElementMatch(v bson.RawValue) (ElementTest, error) {
	f, err := p.Filter(value.With("v", value.With("$elemMatch", v).Value()).Raw())
	return func(element bson.RawValue) (bool, error) { return f.Under("v")(value.Array(element)) }, err
}
