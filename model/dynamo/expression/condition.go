package expression

import (
	"bytes"
	"slices"

	"github.com/lapse/lapse/model/dynamo"
)

// Operator is a comparison, a function or a logical connective, as it is written in an expression.
type Operator string

// These are the operators that a key condition can have.
const (
	Equal      Operator = "="
	Less       Operator = "<"
	AtMost     Operator = "<="
	Greater    Operator = ">"
	AtLeast    Operator = ">="
	Between    Operator = "BETWEEN"
	BeginsWith Operator = "begins_with"
)

const (
	unequal   Operator = "<>"
	in        Operator = "IN"
	exists    Operator = "attribute_exists"
	notExists Operator = "attribute_not_exists"
	hasType   Operator = "attribute_type"
	contains  Operator = "contains"
	and       Operator = "AND"
	or        Operator = "OR"
	not       Operator = "NOT"
)

// arities has the number of arguments of each function that is a condition.
var arities = map[Operator]int{exists: 1, notExists: 1, hasType: 2, BeginsWith: 2, contains: 2}

// Condition is a predicate on an item. A nil Condition is true.
type Condition struct {
	operator Operator
	// AND, OR and NOT have parts. Every other operator has operands.
	parts    []*Condition
	operands []operand
	// parenthesized is set if parentheses enclose exactly this condition.
	parenthesized bool
}

// Condition parses a condition, a filter or a key condition.
func (s *Scope) Condition(parameter string, text *string) *Condition {
	return parse(s, parameter, text, (*parser).disjunction)
}

func (p *parser) disjunction() *Condition {
	return p.joined(or, func() *Condition { return p.joined(and, p.negation) })
}

func (p *parser) joined(connective Operator, read func() *Condition) *Condition {
	parts := []*Condition{read()}
	for p.accept(string(connective)) {
		p.operators++
		parts = append(parts, read())
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return &Condition{operator: connective, parts: parts}
}

func (p *parser) negation() *Condition {
	switch function := Operator(p.peekFunction()); {
	case p.accept(string(not)):
		p.operators++
		return &Condition{operator: not, parts: []*Condition{p.negation()}}
	case p.accept("("):
		return p.parenthesized()
	case arities[function] > 0:
		return p.test(function, p.arguments(arities[function], p.compared))
	}
	operands := []operand{p.compared()}
	switch operator := Operator(p.token); {
	case p.accept(string(Between)):
		operands = append(operands, p.compared())
		p.expect(string(and))
		return p.test(Between, append(operands, p.compared()))
	case p.accept(string(in)):
		return p.test(in, append(operands, p.list(p.compared)...))
	case slices.Contains([]Operator{Equal, unequal, Less, AtMost, Greater, AtLeast}, operator):
		p.advance()
		return p.test(operator, append(operands, p.compared()))
	}
	p.unexpected()
	return nil
}

// parenthesized reads a condition whose opening parenthesis has been consumed.
func (p *parser) parenthesized() *Condition {
	inner := p.disjunction()
	if p.expect(")"); p.err != nil {
		return nil
	}
	if inner.parenthesized {
		p.fail("The expression has redundant parentheses;")
	}
	inner.parenthesized = true
	return inner
}

// compared reads an operand of a condition.
func (p *parser) compared() operand {
	if p.peekFunction() != "size" {
		return p.simple()
	}
	p.operators++
	argument := p.arguments(1, p.simple)[0]
	p.needTypes("size", func(t dynamo.Type) bool { return t != dynamo.Number && t != dynamo.Bool && t != dynamo.Null }, argument)
	return sizeOf{argument}
}

// test builds a comparison or a function call, and refuses one that is invalid for any item.
func (p *parser) test(operator Operator, operands []operand) *Condition {
	p.operators++
	if first, ok := operands[0].(path); ok && slices.ContainsFunc(operands[1:], first.sameAs) {
		p.fail("The first operand must be distinct from the remaining operands for this operator or function; operator: %s, first operand: [%v]", operator, first)
	}
	switch name := string(operator); operator {
	case exists, notExists:
		p.needPath(name, operands[0])
	case hasType:
		if c, _ := operands[1].(constant); c.Type() != dynamo.String || !dynamo.IsType(string(c.Bytes())) {
			p.fail("Invalid attribute type name found; attribute_type takes a value that is one of B, BOOL, BS, L, M, N, NS, NULL, S and SS")
		}
	case BeginsWith:
		p.needTypes(name, hasBytes, operands...)
	case in:
		if len(operands)-1 > maxInOperands {
			p.fail("The IN operator is provided with too many operands; number of operands: %d", len(operands)-1)
		}
	case Less, AtMost, Greater, AtLeast:
		p.needTypes(name, dynamo.Type.Ordered, operands...)
	case Between:
		p.needTypes(name, dynamo.Type.Ordered, operands...)
		low, _ := operands[1].(constant)
		high, _ := operands[2].(constant)
		if order, ok := low.Compare(high.Value); low.Exists() && high.Exists() && (!ok || order > 0) {
			p.fail("The BETWEEN operator requires upper bound to be greater than or equal to lower bound, and of the same data type")
		}
	}
	return &Condition{operator: operator, operands: operands}
}

func hasBytes(t dynamo.Type) bool { return t == dynamo.String || t == dynamo.Binary }

// Holds reports whether the condition is true of an item. item is nil if the item does not exist. Holds returns an
// error only if the evaluation takes too much work.
func (c *Condition) Holds(item dynamo.Item, work *Work) (held bool, err error) {
	switch {
	case c == nil:
		return true, nil
	case c.operator == not:
		held, err = c.parts[0].Holds(item, work)
		return !held, err
	case c.operator == and || c.operator == or:
		for _, part := range c.parts {
			if held, err = part.Holds(item, work); err != nil || held == (c.operator == or) {
				break
			}
		}
		return held, err
	}
	values := make([]dynamo.Value, len(c.operands))
	for i, o := range c.operands {
		if values[i], err = (subject{item, work}).take(o); err != nil {
			return false, err
		}
	}
	return holds(c.operator, values[0], values[1:]), nil
}

func holds(operator Operator, v dynamo.Value, with []dynamo.Value) bool {
	switch operator {
	case exists, notExists:
		return v.Exists() == (operator == exists)
	case hasType:
		return string(v.Type()) == string(with[0].Bytes())
	case Equal, in:
		return slices.ContainsFunc(with, v.EqualFunc())
	case unequal:
		return !v.Equal(with[0])
	case Between:
		return holds(AtLeast, v, with[:1]) && holds(AtMost, v, with[1:])
	case BeginsWith:
		return hasBytes(v.Type()) && v.Type() == with[0].Type() && bytes.HasPrefix(v.Bytes(), with[0].Bytes())
	case contains:
		if kind := v.Type(); hasBytes(kind) {
			return kind == with[0].Type() && bytes.Contains(v.Bytes(), with[0].Bytes())
		} else if kind == dynamo.Map {
			return false
		}
		return slices.ContainsFunc(v.Elements(), with[0].EqualFunc())
	}
	order, ok := v.Compare(with[0])
	return ok && (order < 0 && (operator == Less || operator == AtMost) ||
		order == 0 && (operator == AtMost || operator == AtLeast) ||
		order > 0 && (operator == Greater || operator == AtLeast))
}

// Attributes returns the names with which the condition's paths begin. One may come more than once.
func (c *Condition) Attributes() (names []string) {
	if c == nil {
		return nil
	}
	for _, part := range c.parts {
		names = append(names, part.Attributes()...)
	}
	for _, o := range c.operands {
		if size, ok := o.(sizeOf); ok {
			o = size.operand
		}
		if parts, ok := o.(path); ok {
			names = append(names, parts[0].name)
		}
	}
	return names
}
