// Package expr implements MongoDB's aggregation expressions, such as {"$add": ["$n", 1]}, and its accumulators.
// Start with Parser.Parse, and with operator.go for the tables of operators.
//
// Every evaluation happens in a Scope, which bounds the work that is done for one document. No value is larger than
// value.Largest.
//
// It is internal to the server and not for import: it may change in any release.
package expr

import (
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Expression computes a value from the document of a Scope. The value may be missing. If the evaluation fails, the
// Scope has the error.
type Expression func(*Scope) bson.RawValue

// Evaluate computes the expression's value for one document.
func (e Expression) Evaluate(doc bson.Raw) (bson.RawValue, error) {
	s := NewScope(doc)
	return e(s), s.Err()
}

func constant(v bson.RawValue) Expression { return func(*Scope) bson.RawValue { return v } }

// maxPatternWork bounds the cost of compiling all the regular expressions that one Parser reads.
const maxPatternWork = 16 << 20

// Parser reads the expressions of one statement.
type Parser struct {
	// Now gives $$NOW, in Unix milliseconds.
	Now func() int64
	// Variables has the values that a command's or a stage's option "let" has defined.
	Variables map[string]bson.RawValue
	// Collation is how strings are compared. It must be set before anything is parsed.
	Collation *collation.Collation

	// locals has the names that the enclosing operators have bound, outermost first. A Scope has their values at the
	// same positions.
	locals      []string
	patternWork filter.Work
}

// CountPatterns adds work, the cost of compiling some regular expressions, to the statement's total. It fails if
// the total exceeds maxPatternWork.
func (p *Parser) CountPatterns(work filter.Work) error {
	if p.patternWork += work; p.patternWork > maxPatternWork {
		return code.BadValue.Errorf("the patterns of the statement are too large together")
	}
	return nil
}

// PatternWork returns the work that CountPatterns has counted.
func (p *Parser) PatternWork() filter.Work { return p.patternWork }

// Parse compiles an expression.
func (p *Parser) Parse(v bson.RawValue) (Expression, error) {
	switch text, _ := v.StringValueOK(); {
	case strings.HasPrefix(text, "$$"):
		return p.variable(text[2:])
	case strings.HasPrefix(text, "$"):
		return p.variable("CURRENT." + text[1:])
	case v.Type == bson.TypeArray:
		return p.positional("an array", operator{max: many, apply: func(c *call) bson.RawValue { return value.Array(c.args...) }}, v)
	case value.Operator(v) != "":
		name, argument := value.First(v)
		if value.Count(v.Value) > 1 {
			return nil, code.Code(15983).Errorf("the expression %.40s must be the only field of its object", name)
		}
		return p.operation(name, argument)
	case v.Type == bson.TypeEmbeddedDocument:
		return p.object(v.Value)
	}
	return constant(v), nil
}

// variable parses the name of a variable, which a dotted path may follow.
func (p *Parser) variable(reference string) (_ Expression, err error) {
	name, rest, dotted := strings.Cut(reference, ".")
	var path []string
	if dotted {
		if path, err = Path(rest); err != nil {
			return nil, err
		}
	}
	base, err := p.lookUp(name)
	return func(s *Scope) bson.RawValue { return s.follow(base(s), path) }, err
}

func (p *Parser) lookUp(name string) (Expression, error) {
	for position, local := range slices.Backward(p.locals) {
		if local == name {
			return func(s *Scope) bson.RawValue { return s.locals[position] }, nil
		}
	}
	if v, defined := p.Variables[name]; defined {
		return constant(v), nil
	}
	switch name {
	case "ROOT", "CURRENT":
		return func(s *Scope) bson.RawValue { return value.Object(s.Root) }, nil
	case "NOW":
		return func(*Scope) bson.RawValue { return value.Date(p.Now()) }, nil
	case "REMOVE":
		return constant(bson.RawValue{}), nil
	case "CLUSTER_TIME", "USER_ROLES", "SEARCH_META":
		return nil, code.Unsupported("the variable $$%s", name)
	}
	return nil, code.Code(17276).Errorf("Use of undefined variable: %.80s", name)
}

var variableName = regexp.MustCompile(`^[a-z[:^ascii:]][\w[:^ascii:]]*$`)

// CheckVariableName refuses a name that a user cannot give to a variable.
func CheckVariableName(name string) error {
	if !variableName.MatchString(name) {
		return code.FailedToParse.Errorf("%.80q cannot name a variable; begin with a lower-case letter, and use only letters, digits and _", name)
	}
	return nil
}

// withLocals parses body with the variables in names added to those already bound. first is the index in
// Scope.locals of the first added variable.
func (p *Parser) withLocals(names []string, body bson.RawValue) (e Expression, first int, err error) {
	for _, name := range names {
		if err := CheckVariableName(name); err != nil && name != "CURRENT" {
			return nil, 0, err
		}
	}
	first = len(p.locals)
	p.locals = append(p.locals, names...)
	e, err = p.Parse(body)
	p.locals = p.locals[:first]
	return e, first, err
}

func (p *Parser) object(doc bson.Raw) (Expression, error) {
	var names []string
	var parts value.List
	for name, v := range document.Fields(doc) {
		if path, err := Path(string(name)); err != nil || len(path) > 1 {
			return nil, code.Code(16412).Errorf("%.80q cannot name a field of an object in an expression", name)
		}
		names = append(names, string(name))
		parts.Add(v)
	}
	if name, found := value.RepeatedField(doc); found {
		return nil, code.Code(16406).Errorf("an object in an expression has the field %.80q twice", name)
	}
	return p.positional("an object", operator{max: many, apply: func(c *call) bson.RawValue {
		var out value.Doc
		for i, v := range c.args {
			out.Add(names[i], v)
		}
		return out.Value()
	}}, parts.Value())
}

// Path splits the dotted name of a field.
func Path(name string) ([]string, error) {
	if err := document.ValidatePath(name); err != nil {
		return nil, code.BadValue.Errorf("%v", err)
	}
	path := strings.Split(name, ".")
	if slices.ContainsFunc(path, func(part string) bool {
		return part[0] == '$' && !slices.Contains([]string{"$id", "$ref", "$db"}, part)
	}) {
		return nil, code.Code(16410).Errorf("no part of the path %.80q may start with $", name)
	}
	return path, nil
}
