package mql

import (
	"cmp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// This file has the keywords of $jsonSchema that apply to the fields of an object and the elements of an array.

func requiredCheck(k keyword) (check, error) {
	names := value.Elements(k.argument)
	if len(names) == 0 || !every(names, func(v bson.RawValue) bool { return v.Type == bson.TypeString }) {
		return nil, k.malformed("an array of the names of fields, which is not empty")
	}
	return forType(bson.TypeEmbeddedDocument, func(s *expr.Scope, v bson.RawValue) *value.Doc {
		present := map[string]bool{}
		for name := range document.Fields(v.Value) {
			present[string(name)] = true
		}
		s.Spend(len(k.argument.Value) + keywordWork*len(present))
		missing := slices.DeleteFunc(slices.Clone(names), func(name bson.RawValue) bool { return present[string(document.Text(name))] })
		if len(missing) == 0 {
			return nil
		}
		return k.failure().Add("missingProperties", listed(missing))
	}), nil
}

// property is the schema that properties gives for one field's name, or that patternProperties gives for one pattern
// of names.
type property struct {
	violations  schema
	description bson.RawValue
}

// propertySchemas parses the argument of properties or patternProperties. It returns a function that finds the schemas
// that apply to a field's name.
func (p *Parser) propertySchemas(k keyword) (func(s *expr.Scope, name []byte) []property, error) {
	if k.argument.Type != bson.TypeEmbeddedDocument {
		return nil, k.malformed("an object")
	}
	byName, byPattern := map[string][]property{}, []property(nil)
	var patterns []func(*expr.Scope, []byte) bool
	for name, v := range document.Fields(k.argument.Value) {
		violations, err := p.schema(v)
		if err != nil {
			return nil, err
		}
		one := property{violations, quoted(document.Field(v.Value, "description"))}
		if k.name == "properties" {
			byName[string(name)] = []property{one}
			continue
		}
		matches, err := p.patternTest(value.Text(string(name)))
		if err != nil {
			return nil, err
		}
		patterns, byPattern = append(patterns, matches), append(byPattern, one)
	}
	return func(s *expr.Scope, name []byte) []property {
		found := byName[string(name)]
		for i, matches := range patterns {
			if matches(s, name) {
				found = append(found, byPattern[i])
			}
		}
		return found
	}, nil
}

func (p *Parser) propertiesCheck(k keyword) (check, error) {
	schemasFor, err := p.propertySchemas(k)
	return forType(bson.TypeEmbeddedDocument, func(s *expr.Scope, v bson.RawValue) *value.Doc {
		var failed []bson.RawValue
		for name, field := range document.Fields(v.Value) {
			if len(failed) >= maxListed || s.Err() != nil {
				break
			}
			for _, one := range schemasFor(s, name) {
				if failures := one.violations(s, field); failures != nil {
					details := value.With("propertyName", value.Text(string(name))).Add("description", one.description).Add("details", listed(failures))
					failed = append(failed, details.Value())
				}
			}
		}
		if failed == nil {
			return nil
		}
		return value.With(map[string]string{"properties": "propertiesNotSatisfied", "patternProperties": "details"}[k.name], listed(failed))
	}), err
}

// schemaOrBoolean parses a schema, or true for one that accepts every value, or false for one that accepts none.
func (p *Parser) schemaOrBoolean(v bson.RawValue) (schema, error) {
	if allowed, isBoolean := v.BooleanOK(); isBoolean && allowed {
		v = new(value.Doc).Value()
	} else if isBoolean {
		v = value.With("not", new(value.Doc).Value()).Value()
	}
	return p.schema(v)
}

// namedBySiblings returns a function that reports whether a field is covered by the keyword properties or
// patternProperties in the same schema as k.
func (p *Parser) namedBySiblings(k keyword) (func(s *expr.Scope, name []byte) bool, error) {
	names, patterns := map[string]bool{}, []func(*expr.Scope, []byte) bool(nil)
	properties, _ := document.Field(k.siblings, "properties").DocumentOK()
	for name := range document.Fields(properties) {
		names[string(name)] = true
	}
	properties, _ = document.Field(k.siblings, "patternProperties").DocumentOK()
	for pattern := range document.Fields(properties) {
		matches, err := p.patternTest(value.Text(string(pattern)))
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, matches)
	}
	return func(s *expr.Scope, name []byte) bool {
		return names[string(name)] || slices.ContainsFunc(patterns, func(matches func(*expr.Scope, []byte) bool) bool { return matches(s, name) })
	}, nil
}

func (p *Parser) additionalPropertiesCheck(k keyword) (check, error) {
	violations, schemaErr := p.schemaOrBoolean(k.argument)
	isNamed, err := p.namedBySiblings(k)
	return forType(bson.TypeEmbeddedDocument, func(s *expr.Scope, v bson.RawValue) *value.Doc {
		var forbidden []bson.RawValue
		for name, field := range document.Fields(v.Value) {
			if len(forbidden) == maxListed || s.Err() != nil {
				break
			}
			if isNamed(s, name) {
				continue
			}
			if failures := violations(s, field); failures != nil && k.argument.Type == bson.TypeBoolean {
				forbidden = append(forbidden, value.Text(string(name)))
			} else if failures != nil {
				return value.With("reason", value.Text("at least one additional property did not match the subschema")).
					Add("failingProperty", value.Text(string(name))).Add("details", listed(failures))
			}
		}
		if forbidden == nil {
			return nil
		}
		return k.failure().Add("additionalProperties", listed(forbidden))
	}), cmp.Or(schemaErr, err)
}

// dependenciesCheck parses the keyword dependencies. For each field that it names, the keyword gives either a schema
// that an object with that field must satisfy, or a list of other fields that such an object must have.
func (p *Parser) dependenciesCheck(k keyword) (_ check, err error) {
	if k.argument.Type != bson.TypeEmbeddedDocument {
		return nil, k.malformed("an object")
	}
	schemas := map[string]schema{}
	for name, v := range document.Fields(k.argument.Value) {
		if v.Type == bson.TypeArray {
			v = value.With("required", v).Value()
		}
		if schemas[string(name)], err = p.schema(v); err != nil {
			return nil, err
		}
	}
	return forType(bson.TypeEmbeddedDocument, func(s *expr.Scope, v bson.RawValue) *value.Doc {
		for name := range document.Fields(v.Value) {
			if violations := schemas[string(name)]; violations != nil {
				if failures := violations(s, v); failures != nil {
					failed := value.With("conditionalProperty", value.Text(string(name))).Add("details", listed(failures))
					return value.With("failingDependencies", value.Array(failed.Value()))
				}
			}
		}
		return nil
	}), nil
}

// itemsCheck parses items, which is one schema for all elements or an array of schemas for the first ones, or
// additionalItems, which is the schema for the elements after those.
func (p *Parser) itemsCheck(k keyword) (_ check, err error) {
	items := document.Field(k.siblings, "items")
	var first []schema
	var rest schema
	switch {
	case k.name == "items" && items.Type == bson.TypeArray:
		first, err = mapOrFail(value.Elements(items), p.schema)
	case k.name == "items":
		rest, err = p.schema(items)
	default:
		if rest, err = p.schemaOrBoolean(k.argument); items.Type != bson.TypeArray {
			return acceptAll, err
		}
		// These nil schemas skip the elements that items covers.
		first = make([]schema, value.Count(items.Value))
	}
	return forType(bson.TypeArray, func(s *expr.Scope, v bson.RawValue) *value.Doc {
		for i, element := range value.Elements(v) {
			violations := rest
			if i < len(first) {
				violations = first[i]
			}
			if violations == nil {
				continue
			}
			if failures := violations(s, element); failures != nil {
				return value.With("reason", value.Text("At least one item did not match the sub-schema")).
					Add("itemIndex", value.Int(int64(i))).Add("details", listed(failures))
			}
		}
		return nil
	}), err
}
