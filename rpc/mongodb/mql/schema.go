package mql

import (
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// schema is a compiled $jsonSchema. It returns a description of each keyword that a value fails, in the form that
// MongoDB gives in errInfo. It returns nil for a value that conforms.
type schema func(*expr.Scope, bson.RawValue) []bson.RawValue

// check is one compiled keyword of a schema. It returns the details of a failure, or nil.
type check func(*expr.Scope, bson.RawValue) *value.Doc

// keyword is one keyword of a schema that is being parsed.
type keyword struct {
	name     string
	argument bson.RawValue
	// siblings is the whole schema, since some keywords modify others.
	siblings bson.Raw
}

// A failure quotes values of up to maxQuoted bytes, and lists up to maxListed fields or schemas.
const maxQuoted, maxListed = 512, 32

// keywordWork is the fixed work of applying one keyword. A schema adds to it a sixteenth of the size of the value that
// is checked.
const keywordWork = 64

// quoted returns v for inclusion in the details of a failure, or a missing value if v is too large to include.
func quoted(v bson.RawValue) bson.RawValue {
	if len(v.Value) > maxQuoted {
		return bson.RawValue{}
	}
	return v
}

func listed(all []bson.RawValue) bson.RawValue { return value.Array(all[:min(len(all), maxListed)]...) }

func (k keyword) malformed(wanted string) error {
	return code.TypeMismatch.Errorf("the $jsonSchema keyword %s takes %s", k.name, wanted)
}

// failure starts the details of a failure, with the field specifiedAs, which repeats the keyword and its
// argument.
func (k keyword) failure() *value.Doc {
	return value.With("specifiedAs", value.With(k.name, quoted(k.argument)).Value())
}

// testing returns a check that fails, with the given reason, for each value for which holds returns false.
func (k keyword) testing(reason string, holds func(bson.RawValue) bool) check {
	return func(_ *expr.Scope, v bson.RawValue) *value.Doc {
		if holds(v) {
			return nil
		}
		return k.failure().Add("reason", value.Text(reason)).Add("consideredValue", quoted(v))
	}
}

func acceptAll(*expr.Scope, bson.RawValue) *value.Doc { return nil }

// forType applies a check to values of one type, and lets all others pass, as JSON Schema's keywords do. All
// numbers count as one type.
func forType(t bson.Type, c check) check {
	return func(s *expr.Scope, v bson.RawValue) *value.Doc {
		if document.Rank(v.Type) != document.Rank(t) {
			return nil
		}
		return c(s, v)
	}
}

func (p *Parser) schema(v bson.RawValue) (schema, error) {
	if v.Type != bson.TypeEmbeddedDocument {
		return nil, code.TypeMismatch.Errorf("a $jsonSchema is an object")
	}
	var names []string
	var checks []check
	for name, argument := range document.Fields(v.Value) {
		c, err := p.check(keyword{string(name), argument, v.Value})
		if err != nil {
			return nil, err
		}
		names, checks = append(names, string(name)), append(checks, c)
	}
	return func(s *expr.Scope, v bson.RawValue) (failures []bson.RawValue) {
		for i := 0; i < len(checks) && s.Spend(keywordWork+len(v.Value)/16); i++ {
			if details := checks[i](s, v); details != nil && s.Spend(details.Size()) {
				failures = append(failures, value.With("operatorName", value.Text(names[i])).Extend(details.Raw()).Value())
			}
		}
		return failures
	}, nil
}

func (p *Parser) check(k keyword) (check, error) {
	switch k.name {
	case "title", "description":
		return acceptAll, nil
	// These two keywords only modify minimum and maximum, and are read by boundCheck.
	case "exclusiveMinimum", "exclusiveMaximum":
		if k.argument.Type != bson.TypeBoolean {
			return nil, k.malformed("true or false")
		}
		return acceptAll, nil
	case "bsonType", "type":
		return typeCheck(k)
	case "enum":
		return enumCheck(k)
	case "minimum", "maximum":
		return boundCheck(k)
	case "multipleOf":
		return multipleCheck(k)
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		return sizeCheck(k)
	case "pattern":
		matches, err := p.patternTest(k.argument)
		return forType(bson.TypeString, func(s *expr.Scope, v bson.RawValue) *value.Doc {
			return k.testing("regular expression did not match", func(v bson.RawValue) bool { return matches(s, document.Text(v)) })(s, v)
		}), err
	case "uniqueItems":
		return forType(bson.TypeArray, k.testing("found a duplicate item", func(v bson.RawValue) bool {
			return !value.Truthy(k.argument) || len(value.Distinct(value.Elements(v))) == value.Count(v.Value)
		})), nil
	case "items", "additionalItems":
		return p.itemsCheck(k)
	case "required":
		return requiredCheck(k)
	case "properties", "patternProperties":
		return p.propertiesCheck(k)
	case "additionalProperties":
		return p.additionalPropertiesCheck(k)
	case "dependencies":
		return p.dependenciesCheck(k)
	case "not":
		violations, err := p.schema(k.argument)
		return func(s *expr.Scope, v bson.RawValue) *value.Doc {
			if violations(s, v) != nil {
				return nil
			}
			return value.With("reason", value.Text("child expression matched"))
		}, err
	case "allOf", "anyOf", "oneOf":
		return p.combinationCheck(k)
	}
	return nil, code.FailedToParse.Errorf("Lapse does not support the $jsonSchema keyword %.40q", k.name)
}

func typeCheck(k keyword) (check, error) {
	var types []bson.Type
	names := value.Elements(k.argument)
	if k.argument.Type != bson.TypeArray {
		names = []bson.RawValue{k.argument}
	}
	for _, element := range names {
		name, _ := element.StringValueOK()
		if k.name == "type" {
			name = map[string]string{"object": "object", "array": "array", "number": "number", "boolean": "bool", "string": "string", "null": "null"}[name]
		}
		if filter.TypesNamed(name) == nil {
			return nil, code.BadValue.Errorf("the $jsonSchema keyword %s names an unknown type: %s", k.name, value.Abbreviate(value.With(k.name, element).Raw()))
		}
		types = append(types, filter.TypesNamed(name)...)
	}
	c := k.testing("type did not match", func(v bson.RawValue) bool { return slices.Contains(types, v.Type) })
	return func(s *expr.Scope, v bson.RawValue) *value.Doc {
		if details := c(s, v); details != nil {
			return details.Add("consideredType", value.Text(filter.TypeName(v.Type)))
		}
		return nil
	}, nil
}

func enumCheck(k keyword) (check, error) {
	allowed := map[string]bool{}
	for _, v := range value.Elements(k.argument) {
		allowed[value.Identity(v)] = true
	}
	if len(allowed) == 0 {
		return nil, k.malformed("an array that is not empty")
	}
	return k.testing("value was not found in enum", func(v bson.RawValue) bool { return allowed[value.Identity(v)] }), nil
}

func boundCheck(k keyword) (check, error) {
	if !k.argument.IsNumber() {
		return nil, k.malformed("a number")
	}
	// allowedSign is the result of comparing a valid value with the bound.
	allowedSign, exclusive := map[string]int{"minimum": 1, "maximum": -1}[k.name], value.Truthy(document.Field(k.siblings, "exclusiveM"+k.name[1:]))
	return forType(bson.TypeDouble, k.testing("comparison failed", func(v bson.RawValue) bool {
		c := document.Compare(v, k.argument)
		return !document.IsNaN(v) && (c == allowedSign || c == 0 && !exclusive)
	})), nil
}

func multipleCheck(k keyword) (check, error) {
	if !k.argument.IsNumber() || !(value.Float(k.argument) > 0) {
		return nil, k.malformed("a number above 0")
	}
	// The remainder is taken in decimal, so that 0.3 is a multiple of 0.1.
	return forType(bson.TypeDouble, k.testing("considered value is not a multiple of the specified value", func(v bson.RawValue) bool {
		return !value.Truthy(value.DecimalRemainder(v, k.argument))
	})), nil
}

func sizeCheck(k keyword) (check, error) {
	bound, ok := value.Whole(k.argument)
	if !ok || bound < 0 {
		return nil, k.malformed("a whole number, 0 or more")
	}
	kind, reason := bson.TypeString, "specified string length was not satisfied"
	switch k.name[len("min"):] {
	case "Items":
		kind, reason = bson.TypeArray, "array did not match specified length"
	case "Properties":
		kind, reason = bson.TypeEmbeddedDocument, "specified number of properties was not satisfied"
	}
	return forType(kind, k.testing(reason, func(v bson.RawValue) bool {
		var size int
		if kind == bson.TypeString {
			size = utf8.RuneCount(document.Text(v))
		} else {
			size = value.Count(v.Value)
		}
		return int64(size) == bound || int64(size) > bound == strings.HasPrefix(k.name, "min")
	})), nil
}

func (p *Parser) patternTest(pattern bson.RawValue) (func(*expr.Scope, []byte) bool, error) {
	compiled, err := filter.CompilePattern(pattern, bson.RawValue{})
	if err != nil {
		return nil, code.BadValue.Errorf("%v", err)
	}
	return func(s *expr.Scope, text []byte) bool {
		return s.Spend(int(compiled.MatchWork(1+len(text)))) && compiled.Match(text)
	}, p.CountPatterns(compiled.CompileWork())
}

func (p *Parser) combinationCheck(k keyword) (check, error) {
	schemas, err := mapOrFail(value.Elements(k.argument), p.schema)
	if err == nil && len(schemas) == 0 {
		err = k.malformed("an array of schemas")
	}
	return func(s *expr.Scope, v bson.RawValue) *value.Doc {
		var failed []bson.RawValue
		for i := 0; i < len(schemas) && s.Spend(keywordWork); i++ {
			if failures := schemas[i](s, v); failures != nil {
				failed = append(failed, value.With("index", value.Int(int64(i))).Add("details", listed(failures)).Value())
			}
		}
		switch passed := len(schemas) - len(failed); {
		case k.name == "oneOf" && passed > 1:
			return value.With("reason", value.Text("more than one subschema matched"))
		case passed == 0, k.name == "allOf" && failed != nil:
			return value.With("schemasNotSatisfied", listed(failed))
		}
		return nil
	}, err
}
