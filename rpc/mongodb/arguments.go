package mongodb

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const maxArguments = 64

// arguments are the fields of a command, or of an object inside one. Each method takes a field, which means
// that it removes the field from the list. done refuses any fields that are left, so no option is ignored by
// oversight. If a field has the wrong type, the method returns a zero value, and done later returns the
// error.
type arguments struct {
	// of names the command or the object in error messages. left has the fields that have not been taken yet.
	of   string
	left []argument
	err  error
}

type argument struct {
	name  []byte
	value bson.RawValue
}

func newArguments(of string, doc bson.Raw) *arguments {
	a := &arguments{of: of, left: make([]argument, 0, 8)}
	for name, v := range document.Fields(doc) {
		if len(a.left) == maxArguments {
			a.fail(code.FailedToParse.Errorf("%s has more than %d fields", of, maxArguments))
			break
		}
		if slices.ContainsFunc(a.left, func(earlier argument) bool { return bytes.Equal(earlier.name, name) }) {
			a.fail(code.Code(40413).Errorf("%s has the field %.80q twice", of, name))
		}
		a.left = append(a.left, argument{name, v})
	}
	return a
}

func (a *arguments) fail(err error) { a.err = cmp.Or(a.err, err) }

func (a *arguments) take(name string) bson.RawValue {
	for i, field := range a.left {
		if string(field.name) == name {
			a.left = slices.Delete(a.left, i, i+1)
			return field.value
		}
	}
	return bson.RawValue{}
}

// typed takes a field that must have one of the given types. A null counts as missing.
func (a *arguments) typed(name string, types ...bson.Type) bson.RawValue {
	v := a.take(name)
	if slices.Contains(types, v.Type) {
		return v
	}
	if !value.Nullish(v) {
		a.fail(code.TypeMismatch.Errorf("the field %s.%s has the type %s, and should have %s", a.of, name, filter.TypeName(v.Type), filter.TypeName(types[0])))
	}
	return bson.RawValue{}
}

// require records an error if any of the named fields is missing or null. It does not take the fields.
func (a *arguments) require(names ...string) {
	for _, name := range names {
		if !slices.ContainsFunc(a.left, func(field argument) bool { return string(field.name) == name && !value.Nullish(field.value) }) {
			a.fail(code.IDLFailedToParse.Errorf("the field %s.%s is missing, and is required", a.of, name))
		}
	}
}

func (a *arguments) text(name string) string {
	text, _ := a.typed(name, bson.TypeString).StringValueOK()
	return text
}

// choice takes a field that must be one of the given words. The first word is the default.
func (a *arguments) choice(name string, words ...string) string {
	word := cmp.Or(a.text(name), words[0])
	if !slices.Contains(words, word) {
		a.fail(code.BadValue.Errorf("the field %s.%s is one of %q, not %.40q", a.of, name, words, word))
	}
	return word
}

func (a *arguments) object(name string) bson.Raw {
	return a.typed(name, bson.TypeEmbeddedDocument).Value
}

func (a *arguments) objects(name string) (docs []bson.Raw) {
	for _, v := range document.Fields(a.typed(name, bson.TypeArray).Value) {
		if v.Type != bson.TypeEmbeddedDocument {
			a.fail(code.TypeMismatch.Errorf("the field %s.%s is an array of objects", a.of, name))
			return nil
		}
		docs = append(docs, v.Value)
	}
	return docs
}

func (a *arguments) flag(name string) bool { return a.flagOr(name, false) }

func (a *arguments) flagOr(name string, otherwise bool) bool {
	if v := a.typed(name, bson.TypeBoolean, bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128); v.Type != 0 {
		return value.Truthy(v)
	}
	return otherwise
}

func (a *arguments) number(name string) bson.RawValue {
	return a.typed(name, bson.TypeInt64, bson.TypeInt32, bson.TypeDouble, bson.TypeDecimal128)
}

// count takes a field that must be a number of 0 or more. The default is 0.
func (a *arguments) count(name string) int64 { return a.countOr(name, 0) }

func (a *arguments) countOr(name string, otherwise int64) int64 {
	v := a.number(name)
	n, _, ok := document.Integer(v)
	if v.Type != 0 && (!ok || n < 0) {
		a.fail(code.BadValue.Errorf("the field %s.%s must be 0 or more", a.of, name))
	}
	if !ok || n < 0 {
		return otherwise
	}
	return n
}

// ignore takes options that have no effect on the result.
func (a *arguments) ignore(names ...string) {
	for _, name := range names {
		a.take(name)
	}
}

// refuse takes options that the door does not support, and fails if one is turned on.
func (a *arguments) refuse(names ...string) {
	for _, name := range names {
		v := a.take(name)
		if doc, isObject := v.DocumentOK(); value.Truthy(v) && (!isObject || value.Count(doc) > 0) {
			a.fail(code.Unsupported("the option %s of %s", name, a.of))
		}
	}
}

// collation takes and parses the field "collation". It returns nil if text is to be compared by its bytes.
func (a *arguments) collation() *collation.Collation {
	c, err := collation.Parse(a.object("collation"))
	if errors.Is(err, collation.ErrUnsupported) {
		a.fail(code.CommandNotSupported.Errorf("%v", err))
	} else if err != nil {
		a.fail(code.BadValue.Errorf("%v", err))
	}
	return c
}

// done returns the first error that any method has met, or else an error for a field that has not been taken.
func (a *arguments) done() error {
	if len(a.left) > 0 {
		a.fail(code.IDLUnknownField.Errorf("the field %s.%.80s is unknown", a.of, a.left[0].name))
	}
	return a.err
}
