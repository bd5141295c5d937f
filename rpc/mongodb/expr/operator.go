package expr

import (
	"maps"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// operator describes an operator such as $add. Exactly one of apply, lazy and parse is set.
type operator struct {
	// An operator takes from min to max arguments in an array. If it has names, it takes an object with those fields
	// instead, of which the first min are required.
	min, max int
	names    []string
	// nullable is set if the result is null whenever an argument is null or missing.
	nullable bool

	apply func(*call) bson.RawValue
	// lazy is for an operator that does not evaluate all of its arguments. An optional argument that was not given is a
	// nil Expression.
	lazy func(*Scope, []Expression) bson.RawValue
	// parse is for an operator whose argument has a special syntax.
	parse func(p *Parser, name string, argument bson.RawValue) (Expression, error)
}

// many is the max of an operator that takes any number of arguments.
const many = math.MaxInt

// operators is filled in by init, because some operators parse expressions and so refer to this map, which would be an
// initialization cycle.
var operators = map[string]operator{}

func init() {
	for _, group := range []map[string]operator{
		logicOperators(), numberOperators(), arrayOperators(), iterationOperators(), setOperators(), objectOperators(),
		textOperators(), patternOperators(), dateOperators(), dateTextOperators(), conversionOperators(), accumulatingOperators(),
	} {
		maps.Copy(operators, group)
	}
}

// unary returns a nullable operator of one argument.
func unary(apply func(*call) bson.RawValue) operator {
	return operator{min: 1, max: 1, nullable: true, apply: apply}
}

func (p *Parser) operation(name string, argument bson.RawValue) (Expression, error) {
	switch op, known := operators[name]; {
	case name == "$function":
		return nil, code.Unsupported("JavaScript ($function)")
	case !known:
		return nil, code.InvalidPipelineOperator.Errorf("Lapse does not support the expression %.40s", name)
	case op.parse != nil:
		return op.parse(p, name, argument)
	case op.names != nil:
		return p.named(name, op, argument)
	default:
		return p.positional(name, op, argument)
	}
}

// positional parses an operator whose arguments are in an array. A single argument needs no array.
func (p *Parser) positional(name string, op operator, argument bson.RawValue) (Expression, error) {
	arguments := []bson.RawValue{argument}
	if argument.Type == bson.TypeArray {
		arguments = value.Elements(argument)
	}
	if len(arguments) < op.min || len(arguments) > op.max {
		return nil, code.Code(16020).Errorf("the expression %s cannot take %d arguments", name, len(arguments))
	}
	return p.compile(name, op, arguments)
}

// named parses an operator whose arguments are the fields of an object.
func (p *Parser) named(name string, op operator, argument bson.RawValue) (Expression, error) {
	arguments, err := Arguments(name, argument, op.min, op.names...)
	if err != nil {
		return nil, err
	}
	return p.compile(name, op, arguments)
}

// Arguments returns the fields of the object that an operator or a stage takes, in the order of names. required is how
// many of the names, from the start, must be present.
func Arguments(operator string, object bson.RawValue, required int, names ...string) ([]bson.RawValue, error) {
	if object.Type != bson.TypeEmbeddedDocument {
		return nil, code.FailedToParse.Errorf("%s takes an object", operator)
	}
	if name, found := value.UnknownField(object.Value, names...); found {
		return nil, code.FailedToParse.Errorf("%s does not take the argument %.40q", operator, name)
	}
	if name, found := value.RepeatedField(object.Value); found {
		return nil, code.FailedToParse.Errorf("%s has the argument %.40q twice", operator, name)
	}
	arguments := make([]bson.RawValue, len(names))
	for i, name := range names {
		if arguments[i] = document.Field(object.Value, name); arguments[i].Type == 0 && i < required {
			return nil, code.FailedToParse.Errorf("%s needs the argument %q", operator, name)
		}
	}
	return arguments, nil
}

// parseAll parses each value that is not missing.
func (p *Parser) parseAll(values []bson.RawValue) (parsed []Expression, err error) {
	parsed = make([]Expression, len(values))
	for i := 0; i < len(values) && err == nil; i++ {
		if values[i].Type != 0 {
			parsed[i], err = p.Parse(values[i])
		}
	}
	return parsed, err
}

func (p *Parser) compile(name string, op operator, arguments []bson.RawValue) (Expression, error) {
	parsed, err := p.parseAll(arguments)
	return func(s *Scope) bson.RawValue {
		switch {
		case !s.Spend(stepWork * (1 + len(parsed))):
			return bson.RawValue{}
		case op.lazy != nil:
			return op.lazy(s, parsed)
		}
		c := &call{Scope: s, name: name, collation: p.Collation, args: make([]bson.RawValue, len(parsed))}
		size, hasNull := 0, false
		for i, e := range parsed {
			if e == nil {
				continue
			}
			// A named argument that evaluates to a missing value becomes null, so that call.has can tell it from one
			// that was not given.
			if c.args[i] = e(s); op.names != nil {
				c.args[i] = value.OrNull(c.args[i])
			}
			if size, hasNull = size+len(c.args[i].Value), hasNull || value.Nullish(c.args[i]); !s.fits(size) {
				return bson.RawValue{}
			}
		}
		if hasNull && op.nullable {
			return value.Null
		}
		if slices.ContainsFunc(c.args, isDecimal) {
			size += decimalWork
		}
		if !s.Spend(size) {
			return bson.RawValue{}
		}
		if result := op.apply(c); s.fits(len(result.Value)) && s.Spend(len(result.Value)) {
			return result
		}
		return bson.RawValue{}
	}, err
}
