package expr

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// iterationOperators returns the operators that evaluate an expression for each element of an array.
func iterationOperators() map[string]operator {
	return map[string]operator{"$map": {parse: parseMap}, "$filter": {parse: parseFilter}, "$reduce": {parse: parseReduce}}
}

// elementFunction parses body, an expression that is evaluated for each element of an array. The argument as
// names the variable that holds the element. By default that variable is "this".
func (p *Parser) elementFunction(as, body bson.RawValue) (func(*Scope, bson.RawValue) bson.RawValue, error) {
	name, isText := as.StringValueOK()
	if as.Type == 0 {
		name = "this"
	} else if !isText {
		return nil, code.FailedToParse.Errorf("the argument \"as\" is the name of a variable")
	}
	e, position, err := p.withLocals([]string{name}, body)
	return func(s *Scope, element bson.RawValue) bson.RawValue {
		s.bind(position, element)
		return e(s)
	}, err
}

func parseMap(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 2, "input", "in", "as")
	if err != nil {
		return nil, err
	}
	transform, err := p.elementFunction(given[2], given[1])
	if err != nil {
		return nil, err
	}
	return p.compile(name, unary(func(c *call) bson.RawValue {
		var out value.List
		for _, element := range c.array(0, 16883) {
			if out.Add(transform(c.Scope, element)); !c.fits(out.Size()) {
				break
			}
		}
		return out.Value()
	}), given[:1])
}

func parseFilter(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 2, "input", "cond", "as", "limit")
	if err != nil {
		return nil, err
	}
	keeps, err := p.elementFunction(given[2], given[1])
	if err != nil {
		return nil, err
	}
	return p.compile(name, operator{apply: func(c *call) bson.RawValue {
		if value.Nullish(c.args[0]) {
			return value.Null
		}
		limit := many
		if !value.Nullish(c.args[1]) {
			if limit = c.int(1, 327391); limit < 1 {
				return c.refuse(327392, "takes a limit above 0")
			}
		}
		var out value.List
		for _, element := range c.array(0, 28651) {
			if out.Len() == limit || c.err != nil {
				break
			}
			if value.Truthy(keeps(c.Scope, element)) {
				out.Add(element)
			}
		}
		return out.Value()
	}}, []bson.RawValue{given[0], given[3]})
}

func parseReduce(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 3, "input", "initialValue", "in")
	if err != nil {
		return nil, err
	}
	step, first, err := p.withLocals([]string{"value", "this"}, given[2])
	if err != nil {
		return nil, err
	}
	return p.compile(name, operator{apply: func(c *call) bson.RawValue {
		if value.Nullish(c.args[0]) {
			return value.Null
		}
		result := c.args[1]
		for _, element := range c.array(0, 40080) {
			c.bind(first, result, element)
			// The depth is checked at each step, because each step can nest the result more deeply, and the
			// code that reads a value is recursive.
			if result = step(c.Scope); c.Spend(len(result.Value)/4) && value.IsTooDeep(result) {
				c.Fail(value.ErrTooDeep)
			}
			if c.err != nil {
				break
			}
		}
		return result
	}}, given[:2])
}
