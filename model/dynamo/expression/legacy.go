package expression

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lapse/lapse/model/dynamo"
)

// Comparison is one entry of KeyConditions, QueryFilter, ScanFilter or Expected. Only an entry of Expected
// has Value and Exists.
type Comparison struct {
	ComparisonOperator string
	AttributeValueList []dynamo.Value
	Value              *dynamo.Value
	Exists             *bool
}

// Action is one entry of AttributeUpdates.
type Action struct {
	Action string
	Value  *dynamo.Value
}

// legacyOperators has the meaning of each legacy operator, and how many values it takes. IN takes one or more.
var legacyOperators = map[string]struct {
	operator Operator
	values   int
}{
	"EQ": {Equal, 1}, "NE": {unequal, 1}, "LT": {Less, 1}, "LE": {AtMost, 1}, "GT": {Greater, 1}, "GE": {AtLeast, 1},
	"NOT_NULL": {exists, 0}, "NULL": {notExists, 0}, "CONTAINS": {contains, 1}, "NOT_CONTAINS": {contains, 1},
	"BEGINS_WITH": {BeginsWith, 1}, "IN": {in, 1}, "BETWEEN": {Between, 2},
}

// translate builds an expression from a legacy parameter, by calling build with a parser that has no text. It
// returns nil if the parameter has no attributes.
func translate[T any](s *Scope, parameter string, attributes []string, build func(*parser) *T) *T {
	if len(attributes) == 0 || s.err != nil {
		return nil
	}
	s.legacy = parameter
	p := &parser{Scope: s, parameter: parameter}
	const maxAttributes = longestExpression / 4 // About as many as an expression can name.
	if len(attributes) > maxAttributes {
		p.fail("it names %d attributes, and the limit is %d", len(attributes), maxAttributes)
	} else if slices.ContainsFunc(attributes, func(name string) bool { return !isName(name) }) {
		p.fail("an attribute's name is empty, too long, or holds a zero byte")
	} else if built := build(p); s.err == nil {
		return built
	}
	return nil
}

// Comparisons translates a legacy condition. connective is its ConditionalOperator.
func (s *Scope) Comparisons(parameter string, all map[string]Comparison, connective string) *Condition {
	if s.err == nil && connective != "" && (len(all) == 0 || connective != string(and) && connective != string(or)) {
		s.err = dynamo.Invalid("ConditionalOperator is AND or OR, and can only be used with %s", parameter)
	}
	if len(all) == 0 {
		return nil
	}
	attributes := slices.Sorted(maps.Keys(all))
	return translate(s, parameter, attributes, func(p *parser) *Condition {
		joined := &Condition{operator: cmp.Or(Operator(connective), and)}
		for _, name := range attributes {
			joined.parts = append(joined.parts, p.comparison(name, all[name]))
		}
		return joined
	})
}

func (p *parser) comparison(name string, c Comparison) *Condition {
	switch absent := c.Exists != nil && !*c.Exists; {
	case c.Value == nil && c.Exists == nil:
	case p.parameter != "Expected" || c.ComparisonOperator != "" || c.AttributeValueList != nil:
		p.fail("Value and Exists are for Expected, in place of ComparisonOperator and AttributeValueList; attribute: %.80s", name)
	case absent != (c.Value == nil):
		p.fail("Value must be provided unless Exists is false, and only then; attribute: %.80s", name)
	case absent:
		c.ComparisonOperator = "NULL"
	default:
		c.ComparisonOperator, c.AttributeValueList = "EQ", []dynamo.Value{*c.Value}
	}
	meaning, known := legacyOperators[c.ComparisonOperator]
	if given := len(c.AttributeValueList); !known || given != meaning.values && (meaning.operator != in || given == 0) {
		p.fail("there is no ComparisonOperator %.40q that takes %d values; attribute: %.80s", c.ComparisonOperator, given, name)
		return nil
	}
	operands := []operand{path{{name: name}}}
	for _, v := range c.AttributeValueList {
		isScalar := !v.Type().IsSet() && v.Type() != dynamo.List && v.Type() != dynamo.Map
		if meaning.operator == in && !v.Type().Ordered() || meaning.operator == contains && !isScalar {
			p.fail("ComparisonOperator %s is not valid for %s AttributeValue type", c.ComparisonOperator, v.Type())
		} else if v.Type() != c.AttributeValueList[0].Type() {
			p.fail("AttributeValues inside AttributeValueList must be of same type; attribute: %.80s", name)
		}
		operands = append(operands, constant{v})
	}
	test := p.test(meaning.operator, operands)
	if c.ComparisonOperator == "NOT_CONTAINS" {
		// Unlike NOT contains(…), it is false of an attribute that is missing.
		return &Condition{operator: and, parts: []*Condition{p.test(exists, operands[:1]), {operator: not, parts: []*Condition{test}}}}
	}
	return test
}

// AttributesToGet translates the legacy parameter of that name.
func (s *Scope) AttributesToGet(attributes []string) *Projection {
	if s.err == nil && attributes != nil && len(attributes) == 0 {
		s.err = dynamo.Invalid("AttributesToGet must not be empty")
	}
	return translate(s, "AttributesToGet", attributes, func(p *parser) *Projection {
		tree := &Projection{}
		for _, name := range attributes {
			p.addPath(tree, path{{name: name}})
		}
		return tree
	})
}

// AttributeUpdates translates the legacy parameter of that name.
func (s *Scope) AttributeUpdates(all map[string]Action) *Update {
	attributes := slices.Sorted(maps.Keys(all))
	return translate(s, "AttributeUpdates", attributes, func(p *parser) *Update {
		u := newUpdate()
		for _, name := range attributes {
			target, action, v := path{{name: name}}, cmp.Or(all[name].Action, "PUT"), *cmp.Or(all[name].Value, &dynamo.Value{})
			switch kind := v.Type(); {
			case action == "PUT" && v.Exists():
				p.write(u, target, set(constant{v}))
			case action == "ADD" && (kind == dynamo.Number || kind == dynamo.List || kind.IsSet()):
				p.write(u, target, add(v))
			case action == "DELETE" && kind.IsSet():
				p.write(u, target, subtract(v))
			case action == "DELETE" && !v.Exists():
				p.write(u, target, remove)
			default:
				p.fail("PUT takes any value, ADD a number, a set or a list, and DELETE a set or nothing; attribute: %.80s", name)
			}
			u.Creates = u.Creates || action != "DELETE"
		}
		return u
	})
}
