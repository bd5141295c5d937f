package mql

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// expression computes a value from a document. The value may be missing.
type expression func(root bson.Raw) (bson.RawValue, error)

func constant(v bson.RawValue) expression {
	return func(bson.Raw) (bson.RawValue, error) { return v, nil }
}

func (p *Parser) expression(v bson.RawValue) (expression, error) {
	switch text, _ := v.StringValueOK(); {
	case strings.HasPrefix(text, "$"):
		return p.reference(text[1:])
	case v.Type == bson.TypeArray:
		return p.call(v, func(elements []bson.RawValue) (bson.RawValue, error) { return value.Array(elements...), nil })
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

// reference parses what follows the $ of a field's path or of a variable.
func (p *Parser) reference(name string) (expression, error) {
	switch variable, rest, dotted := strings.Cut(name, "."); {
	case name == "$NOW":
		return func(bson.Raw) (bson.RawValue, error) { return value.Date(p.Now()), nil }, nil
	case name == "$REMOVE":
		return constant(bson.RawValue{}), nil
	case variable == "$ROOT" || variable == "$CURRENT":
		if name = rest; !dotted {
			return func(root bson.Raw) (bson.RawValue, error) { return value.Object(root), nil }, nil
		}
	case strings.HasPrefix(name, "$"):
		return nil, code.Unsupported("the variable $%.40s", variable)
	}
	path, err := Path(name)
	return func(root bson.Raw) (bson.RawValue, error) { return follow(value.Object(root), path), nil }, err
}

// follow returns the value at a path. At an array it follows the path in each element; a number in the path is a
// field's name, and never a position.
func follow(v bson.RawValue, path []string) bson.RawValue {
	switch {
	case len(path) == 0:
		return v
	case v.Type == bson.TypeEmbeddedDocument:
		return follow(document.Field(v.Value, path[0]), path[1:])
	case v.Type != bson.TypeArray:
		return bson.RawValue{}
	}
	var found value.List
	for _, element := range document.Fields(v.Value) {
		if inner := follow(element, path); inner.Type != 0 {
			found.Add(inner)
		}
	}
	return found.Value()
}

func (p *Parser) object(doc bson.Raw) (expression, error) {
	var names []string
	var parts value.List
	for name, v := range document.Fields(doc) {
		if path, err := Path(string(name)); err != nil || len(path) > 1 {
			return nil, code.Code(16412).Errorf("%.80q cannot name a field of an object in an expression", name)
		}
		names = append(names, string(name))
		parts.Add(v)
	}
	return p.call(parts.Value(), func(values []bson.RawValue) (bson.RawValue, error) {
		var out value.Doc
		for i, v := range values {
			out.Add(names[i], v)
		}
		return out.Value(), nil
	})
}

// call returns an expression that evaluates an array of expressions, and applies f to their values.
func (p *Parser) call(array bson.RawValue, f func([]bson.RawValue) (bson.RawValue, error)) (expression, error) {
	arguments, err := mapOrFail(value.Elements(array), p.expression)
	return func(root bson.Raw) (bson.RawValue, error) {
		size := 0
		values, err := mapOrFail(arguments, func(e expression) (bson.RawValue, error) {
			v, err := e(root)
			if size += len(v.Value); size > value.Largest {
				return v, value.ErrTooLarge
			}
			return v, err
		})
		if err != nil {
			return bson.RawValue{}, err
		}
		return f(values)
	}, err
}

func (p *Parser) operation(name string, argument bson.RawValue) (expression, error) {
	if name == "$literal" {
		return constant(argument), nil
	}
	if doc, ok := argument.DocumentOK(); ok && name == "$cond" {
		branches := []bson.RawValue{document.Field(doc, "if"), document.Field(doc, "then"), document.Field(doc, "else")}
		if value.Count(doc) != len(branches) || slices.ContainsFunc(branches, bson.RawValue.IsZero) {
			return nil, code.FailedToParse.Errorf("$cond takes if, then and else")
		}
		argument = value.Array(branches...)
	} else if argument.Type != bson.TypeArray {
		argument = value.Array(argument)
	}
	f, known := functions[name]
	switch given := value.Count(argument.Value); {
	case !known:
		return nil, code.InvalidPipelineOperator.Errorf("Lapse does not support the expression %.40s", name)
	case f.arity > 0 && given != f.arity, name == "$ifNull" && given < 2:
		return nil, code.Code(16020).Errorf("the expression %s cannot take %d arguments", name, given)
	case f.lazy == nil:
		return p.call(argument, f.apply)
	}
	arguments, err := mapOrFail(value.Elements(argument), p.expression)
	return func(root bson.Raw) (bson.RawValue, error) { return f.lazy(arguments, root) }, err
}
