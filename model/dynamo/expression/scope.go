// Package expression parses and evaluates DynamoDB's condition, key, update and projection expressions, and the
// legacy parameters that they replaced. Start with Scope.
//
// It is pure: it knows items, and neither tables nor time. An expression has up to 4 KiB, which bounds its depth
// and its length. Error messages start with the same words as DynamoDB's, since some clients match on those
// words.
package expression

import (
	"maps"
	"slices"
	"strings"

	"github.com/lapse/lapse/model/dynamo"
)

// DynamoDB's bounds.
const (
	longestExpression  = 4 << 10
	longestPlaceholder = 255
	deepestPath        = 32
	maxInOperands      = 100
	maxOperators       = 300
)

// Scope is the placeholders that the expressions of one request share. Once one expression has failed to parse,
// the others are returned as nil, and Close returns the error.
type Scope struct {
	names  map[string]string
	values map[string]dynamo.Value
	used   map[string]bool
	// substituted counts the bytes of the placeholders' values, once for each use.
	substituted int
	// modern names an expression parameter that was given, and legacy a legacy one. A request may not mix the two
	// kinds.
	modern, legacy string
	err            error
}

// NewScope takes ExpressionAttributeNames and ExpressionAttributeValues, each nil if not given.
func NewScope(names map[string]string, values map[string]dynamo.Value) *Scope {
	s := &Scope{names: names, values: values}
	switch {
	case names != nil && len(names) == 0:
		s.err = dynamo.Invalid("ExpressionAttributeNames must not be empty")
	case values != nil && len(values) == 0:
		s.err = dynamo.Invalid("ExpressionAttributeValues must not be empty")
	case len(names)+len(values) > 0:
		s.used = map[string]bool{}
	}
	return s
}

// Close returns the first error of the expressions, or one for a placeholder that none has used.
func (s *Scope) Close() error {
	switch {
	case s.err != nil:
		return s.err
	case s.modern != "" && s.legacy != "":
		return dynamo.Invalid("Can not use both expression and non-expression parameters in the same request: "+
			"Non-expression parameters: {%s} Expression parameters: {%s}", s.legacy, s.modern)
	}
	if err := unused("ExpressionAttributeNames", s.names, s.used, '#'); err != nil {
		return err
	}
	return unused("ExpressionAttributeValues", s.values, s.used, ':')
}

func unused[V any](parameter string, given map[string]V, used map[string]bool, mark byte) error {
	for placeholder := range given {
		if !used[placeholder] || placeholder[0] != mark {
			keys := slices.DeleteFunc(slices.Sorted(maps.Keys(given)), func(key string) bool { return used[key] && key[0] == mark })
			return dynamo.Invalid("Value provided in %s unused in expressions: keys: {%.300s}", parameter, strings.Join(keys, ", "))
		}
	}
	return nil
}

// parse reads the whole of one parameter, unless that was not given.
func parse[T any](s *Scope, parameter string, text *string, read func(*parser) *T) *T {
	if text == nil || s.err != nil {
		return nil
	}
	s.modern = parameter
	p := &parser{Scope: s, parameter: parameter, rest: *text}
	if len(*text) > longestExpression {
		p.fail("Expression size has exceeded the maximum allowed size; expression size: %d", len(*text))
	}
	if p.advance(); p.token == "" {
		p.fail("The expression can not be empty;")
	}
	parsed := read(p)
	if p.token != "" {
		p.unexpected()
	}
	if p.operators > maxOperators {
		p.fail("The expression contains too many operators; operator count: %d", p.operators)
	}
	if s.err != nil {
		return nil
	}
	return parsed
}
