package expr

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const (
	// maxWork bounds the work of one Scope, which is roughly the bytes that its operators read and write. A short
	// expression with nested loops could otherwise run for hours.
	maxWork = 128 << 20
	// stepWork is the work of one operator, field or element, beyond its bytes.
	stepWork = 32
)

var errTooMuchWork = code.ExceededMemoryLimit.Errorf(
	"the expressions would handle more than %d MiB for one document; use smaller arrays, or fewer nested $map, $filter and $reduce", maxWork>>20)

// Scope is the state of evaluating the expressions of one stage on one document. It keeps the first error. After
// that, operators do no more work, and their results mean nothing.
type Scope struct {
	Root bson.Raw
	// locals has the values of the variables that Parser.locals names.
	locals []bson.RawValue
	work   int
	err    error
}

// NewScope returns a Scope for a document.
func NewScope(root bson.Raw) *Scope { return &Scope{Root: root} }

// Err returns the first error of the evaluations.
func (s *Scope) Err() error { return s.err }

// Spend counts work, and reports whether the evaluation may go on.
func (s *Scope) Spend(work int) bool {
	if s.work += work; s.work > maxWork {
		s.Fail(errTooMuchWork)
	}
	return s.err == nil
}

// Fail records an error, unless it is nil or there is one already. It returns a missing value.
func (s *Scope) Fail(err error) bson.RawValue {
	if s.err == nil {
		s.err = err
	}
	return bson.RawValue{}
}

// fits reports whether a result of size bytes is allowed, and fails the evaluation if it is not.
func (s *Scope) fits(size int) bool {
	if size > value.Largest {
		s.Fail(value.ErrTooLarge)
	}
	return s.err == nil
}

// bind sets the values of the local variables, starting at index first of locals.
func (s *Scope) bind(first int, values ...bson.RawValue) {
	for len(s.locals) < first {
		s.locals = append(s.locals, bson.RawValue{})
	}
	s.locals = append(s.locals[:first], values...)
}

// follow returns the value at a path. At an array it follows the path in each element; a number in the path is a
// field's name, and never a position.
func (s *Scope) follow(v bson.RawValue, path []string) bson.RawValue {
	switch {
	case len(path) == 0:
		return v
	case v.Type == bson.TypeEmbeddedDocument:
		for name, field := range document.Fields(v.Value) {
			if !s.Spend(stepWork/4 + len(name)) {
				break
			}
			if string(name) == path[0] {
				return s.follow(field, path[1:])
			}
		}
	case v.Type == bson.TypeArray && s.Spend(len(v.Value)):
		var found value.List
		for _, element := range document.Fields(v.Value) {
			if inner := s.follow(element, path); inner.Type != 0 {
				found.Add(inner)
			}
		}
		return found.Value()
	}
	return bson.RawValue{}
}
