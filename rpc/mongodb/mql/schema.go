package mql

import (
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// check is a compiled $jsonSchema, or one keyword of it.
type check func(bson.RawValue) bool

func acceptAll(bson.RawValue) bool { return true }

// forType applies a check to values of one type, and lets all others pass, as JSON Schema's keywords do. All
// numbers count as one type.
func forType(t bson.Type, c check) check {
	return func(v bson.RawValue) bool { return document.Rank(v.Type) != document.Rank(t) || c(v) }
}

func every[T any](all []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(all, func(one T) bool { return !holds(one) })
}

func malformed(keyword, wanted string) error {
	return code.TypeMismatch.Errorf("the $jsonSchema keyword %s takes %s", keyword, wanted)
}

func (p *Parser) schema(v bson.RawValue) (check, error) {
	if v.Type != bson.TypeEmbeddedDocument {
		return nil, code.TypeMismatch.Errorf("a $jsonSchema is an object")
	}
	var checks []check
	for name, argument := range document.Fields(v.Value) {
		c, err := p.keyword(string(name), argument, v.Value)
		if err != nil {
			return nil, err
		}
		checks = append(checks, c)
	}
	return func(v bson.RawValue) bool { return every(checks, func(c check) bool { return c(v) }) }, nil
}

// keyword compiles one keyword of a schema. siblings is that whole schema, since some keywords modify others.
func (p *Parser) keyword(name string, argument bson.RawValue, siblings bson.Raw) (check, error) {
	switch name {
	case "title", "description", "exclusiveMinimum", "exclusiveMaximum":
		if strings.HasPrefix(name, "exclusive") && argument.Type != bson.TypeBoolean {
			return nil, malformed(name, "true or false")
		}
		return acceptAll, nil
	case "bsonType", "type":
		return typeCheck(name, argument)
	case "required", "enum":
		return listCheck(name, argument)
	case "minimum", "maximum":
		if !argument.IsNumber() {
			return nil, malformed(name, "a number")
		}
		// allowedSign is the result of comparing a valid value with the bound.
		allowedSign, exclusive := map[string]int{"minimum": 1, "maximum": -1}[name], value.Truthy(document.Field(siblings, "exclusiveM"+name[1:]))
		return forType(bson.TypeDouble, func(v bson.RawValue) bool {
			c := document.Compare(v, argument)
			return !document.IsNaN(v) && (c == allowedSign || c == 0 && !exclusive)
		}), nil
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		return sizeCheck(name, argument)
	case "pattern":
		f, err := p.Filter(value.With("v", value.With("$regex", argument).Value()).Raw())
		return forType(bson.TypeString, func(v bson.RawValue) bool {
			matched, _ := f.Under("v")(v) // A match that exceeds the limit on work counts as a mismatch.
			return matched
		}), err
	case "uniqueItems":
		return forType(bson.TypeArray, func(v bson.RawValue) bool {
			return !value.Truthy(argument) || len(Distinct(value.Elements(v))) == value.Count(v.Value)
		}), nil
	case "items":
		if argument.Type == bson.TypeArray {
			return nil, code.Unsupported("an array of schemas under the $jsonSchema keyword items")
		}
		c, err := p.schema(argument)
		return forType(bson.TypeArray, func(v bson.RawValue) bool { return every(value.Elements(v), c) }), err
	case "properties":
		return p.properties(argument)
	case "additionalProperties":
		return p.additionalProperties(argument, document.Field(siblings, "properties"))
	case "not":
		c, err := p.schema(argument)
		return func(v bson.RawValue) bool { return !c(v) }, err
	case "allOf", "anyOf", "oneOf":
		return p.combination(name, argument)
	}
	return nil, code.FailedToParse.Errorf("Lapse does not support the $jsonSchema keyword %.40q", name)
}

func typeCheck(keyword string, argument bson.RawValue) (check, error) {
	var types []bson.Type
	if argument.Type != bson.TypeArray {
		argument = value.Array(argument)
	}
	for _, element := range value.Elements(argument) {
		name, _ := element.StringValueOK()
		if keyword == "type" {
			name = map[string]string{"object": "object", "array": "array", "number": "number", "boolean": "bool", "string": "string", "null": "null"}[name]
		}
		if filter.TypesNamed(name) == nil {
			return nil, code.BadValue.Errorf("the $jsonSchema keyword %s names an unknown type: %s", keyword, value.Abbreviate(value.With(keyword, element).Raw()))
		}
		types = append(types, filter.TypesNamed(name)...)
	}
	return func(v bson.RawValue) bool { return slices.Contains(types, v.Type) }, nil
}

func listCheck(keyword string, argument bson.RawValue) (check, error) {
	list := value.Elements(argument)
	switch {
	case len(list) == 0:
		return nil, malformed(keyword, "an array that is not empty")
	case keyword == "enum":
		return func(v bson.RawValue) bool {
			return slices.ContainsFunc(list, func(allowed bson.RawValue) bool { return value.Equal(v, allowed) })
		}, nil
	case !every(list, func(v bson.RawValue) bool { return v.Type == bson.TypeString }):
		return nil, malformed(keyword, "the names of fields")
	}
	return forType(bson.TypeEmbeddedDocument, func(v bson.RawValue) bool {
		return every(list, func(name bson.RawValue) bool { return document.Field(v.Value, name.StringValue()).Type != 0 })
	}), nil
}

func sizeCheck(keyword string, argument bson.RawValue) (check, error) {
	bound, ok := value.Whole(argument)
	if !ok || bound < 0 {
		return nil, malformed(keyword, "a whole number, 0 or more")
	}
	kind := map[string]bson.Type{"Length": bson.TypeString, "Items": bson.TypeArray, "Properties": bson.TypeEmbeddedDocument}[keyword[3:]]
	return forType(kind, func(v bson.RawValue) bool {
		var size int
		if kind == bson.TypeString {
			size = utf8.RuneCount(document.Text(v))
		} else {
			size = value.Count(v.Value)
		}
		return int64(size) == bound || int64(size) > bound == (keyword[:3] == "min")
	}), nil
}

// fieldCheck tests each field of an object with the check that choose returns for its name, if any.
func fieldCheck(choose func(name string) check) check {
	return forType(bson.TypeEmbeddedDocument, func(v bson.RawValue) bool {
		for name, field := range document.Fields(v.Value) {
			if c := choose(string(name)); c != nil && !c(field) {
				return false
			}
		}
		return true
	})
}

func (p *Parser) properties(argument bson.RawValue) (_ check, err error) {
	if argument.Type != bson.TypeEmbeddedDocument {
		return nil, malformed("properties", "an object")
	}
	checks := map[string]check{}
	for name, v := range document.Fields(argument.Value) {
		if checks[string(name)], err = p.schema(v); err != nil {
			return nil, err
		}
	}
	return fieldCheck(func(name string) check { return checks[name] }), nil
}

func (p *Parser) additionalProperties(argument, properties bson.RawValue) (_ check, err error) {
	c := check(func(bson.RawValue) bool { return argument.Boolean() })
	if argument.Type != bson.TypeBoolean {
		c, err = p.schema(argument)
	}
	named, _ := properties.DocumentOK()
	return fieldCheck(func(name string) check {
		if document.Field(named, name).Type != 0 {
			return nil
		}
		return c
	}), err
}

func (p *Parser) combination(keyword string, argument bson.RawValue) (check, error) {
	checks, err := mapOrFail(value.Elements(argument), p.schema)
	if err == nil && len(checks) == 0 {
		err = malformed(keyword, "an array of schemas")
	}
	return func(v bson.RawValue) bool {
		passed := 0
		for _, c := range checks {
			if c(v) {
				passed++
			}
		}
		return keyword == "allOf" && passed == len(checks) || keyword == "anyOf" && passed > 0 || keyword == "oneOf" && passed == 1
	}, err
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

// Distinct keeps the first of any values that are equal.
func Distinct(values []bson.RawValue) []bson.RawValue {
	seen := map[string]bool{}
	return slices.DeleteFunc(values, func(v bson.RawValue) bool {
		id := value.Identity(v)
		again := seen[id]
		seen[id] = true
		return again
	})
}
