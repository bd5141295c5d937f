package expr

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// logicOperators returns the operators that compare values, choose between them, and bind them to variables.
func logicOperators() map[string]operator {
	return map[string]operator{
		"$eq": comparison(0), "$ne": comparison(-1, 1), "$gt": comparison(1), "$gte": comparison(0, 1), "$lt": comparison(-1), "$lte": comparison(-1, 0),
		"$cmp":     {min: 2, max: 2, apply: func(c *call) bson.RawValue { return value.Int(int64(c.compare(c.args[0], c.args[1]))) }},
		"$and":     connective(false),
		"$or":      connective(true),
		"$not":     {min: 1, max: 1, apply: func(c *call) bson.RawValue { return value.Bool(!value.Truthy(c.args[0])) }},
		"$ifNull":  {min: 2, max: many, lazy: firstNotNull},
		"$cond":    {parse: parseCond},
		"$switch":  {parse: parseSwitch},
		"$let":     {parse: parseLet},
		"$literal": {parse: func(_ *Parser, _ string, argument bson.RawValue) (Expression, error) { return constant(argument), nil }},
	}
}

// comparison returns an operator that is true if comparing its two arguments gives one of signs.
func comparison(signs ...int) operator {
	return operator{min: 2, max: 2, apply: func(c *call) bson.RawValue {
		return value.Bool(slices.Contains(signs, c.compare(c.args[0], c.args[1])))
	}}
}

// connective returns $or if decisive is true, and $and if it is false. The operator stops at the first argument whose
// truth value equals decisive, and then returns decisive.
func connective(decisive bool) operator {
	return operator{max: many, lazy: func(s *Scope, arguments []Expression) bson.RawValue {
		return value.Bool(decisive == slices.ContainsFunc(arguments, func(e Expression) bool { return value.Truthy(e(s)) == decisive }))
	}}
}

func firstNotNull(s *Scope, arguments []Expression) (v bson.RawValue) {
	for _, e := range arguments {
		if v = e(s); !value.Nullish(v) {
			break
		}
	}
	return v
}

// firstBranch evaluates $cond and $switch: it returns the result for the first condition that is true. arguments has
// pairs of a condition and a result, and then a default result, which is nil if there is none.
func firstBranch(s *Scope, arguments []Expression) bson.RawValue {
	for ; len(arguments) > 1; arguments = arguments[2:] {
		if value.Truthy(arguments[0](s)) {
			return arguments[1](s)
		}
	}
	if arguments[0] == nil {
		return s.Fail(code.Code(40066).Errorf("$switch could not find a matching branch for an input, and no default was specified"))
	}
	return arguments[0](s)
}

func parseCond(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	op := operator{min: 3, max: 3, lazy: firstBranch}
	if argument.Type != bson.TypeEmbeddedDocument {
		return p.positional(name, op, argument)
	}
	op.names = []string{"if", "then", "else"}
	return p.named(name, op, argument)
}

func parseSwitch(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 1, "branches", "default")
	if err != nil {
		return nil, err
	}
	var arguments []bson.RawValue
	for _, branch := range value.Elements(given[0]) {
		pair, err := Arguments("a branch of $switch", branch, 2, "case", "then")
		if err != nil {
			return nil, err
		}
		arguments = append(arguments, pair...)
	}
	if len(arguments) == 0 {
		return nil, code.Code(40068).Errorf("$switch takes an array of at least one branch")
	}
	return p.compile(name, operator{lazy: firstBranch}, append(arguments, given[1]))
}

func parseLet(p *Parser, name string, argument bson.RawValue) (Expression, error) {
	given, err := Arguments(name, argument, 2, "vars", "in")
	if err != nil {
		return nil, err
	}
	vars, isObject := given[0].DocumentOK()
	if !isObject {
		return nil, code.FailedToParse.Errorf("the vars of $let are an object")
	}
	var names []string
	var definitions []bson.RawValue
	for name, v := range document.Fields(vars) {
		names, definitions = append(names, string(name)), append(definitions, v)
	}
	body, first, err := p.withLocals(names, given[1])
	if err != nil {
		return nil, err
	}
	return p.compile(name, operator{apply: func(c *call) bson.RawValue {
		c.bind(first, c.args...)
		return body(c.Scope)
	}}, definitions)
}
