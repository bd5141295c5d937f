package filter

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
)

// UnknownOperatorError is the error for a $name that is not an operator, or is not allowed in its position.
type UnknownOperatorError struct {
	Name   string
	advice string
}

func (e *UnknownOperatorError) Error() string {
	return fmt.Sprintf("%.40q is not an operator%s", e.Name, e.advice)
}

type parser struct {
	collation *collation.Collation
	// instructions is the size of the patterns compiled so far.
	instructions int
}

// isOperator reports whether a field's name is that of an operator. The fields of a DBRef are not, as in MongoDB.
func isOperator(name []byte) bool {
	return bytes.HasPrefix(name, []byte{'$'}) && string(name) != "$ref" && string(name) != "$id" && string(name) != "$db"
}

// firstOperator returns the first key of v, if v is an object that starts with an operator.
func firstOperator(v bson.RawValue) string {
	doc, _ := v.DocumentOK()
	for name := range document.Fields(doc) {
		if isOperator(name) {
			return string(name)
		}
		break
	}
	return ""
}

// query parses an object of fields and logical operators.
func (p *parser) query(doc bson.Raw) (test, error) {
	var tests []test
	for name, v := range document.Fields(doc) {
		var t test
		var err error
		switch {
		case string(name) == "$comment":
			continue
		case isOperator(name):
			t, err = p.logical(string(name), v)
		default:
			if t, err = p.condition(strings.Split(string(name), "."), v); err != nil {
				err = fmt.Errorf("%.80q: %w", name, err)
			}
		}
		if err != nil {
			return nil, err
		}
		tests = append(tests, t)
	}
	return allOf(tests), nil
}

func isLogical(name string) bool { return name == "$and" || name == "$or" || name == "$nor" }

func (p *parser) logical(name string, v bson.RawValue) (test, error) {
	if !isLogical(name) {
		return nil, &UnknownOperatorError{name, " that can stand in place of a field; those are $and, $or and $nor"}
	}
	malformed := fmt.Errorf("%s takes an array of one or more filters", name)
	tests, err := list(v, malformed, func(element bson.RawValue) (test, error) {
		if element.Type != bson.TypeEmbeddedDocument {
			return nil, malformed
		}
		return p.query(element.Value)
	})
	switch {
	case err != nil:
		return nil, err
	case len(tests) == 0:
		return nil, malformed
	case name == "$and":
		return allOf(tests), nil
	case name == "$or":
		return anyOf(tests), nil
	}
	return not(anyOf(tests)), nil
}

// list parses each element of an array.
func list(v bson.RawValue, notArray error, parse func(bson.RawValue) (test, error)) ([]test, error) {
	if v.Type != bson.TypeArray {
		return nil, notArray
	}
	var tests []test
	for _, element := range document.Fields(v.Value) {
		t, err := parse(element)
		if err != nil {
			return nil, err
		}
		tests = append(tests, t)
	}
	return tests, nil
}

// condition parses what stands after a field: a value, or an object of operators.
func (p *parser) condition(at fieldPath, v bson.RawValue) (test, error) {
	if firstOperator(v) == "" {
		t, err := p.literal(v)
		return at.anyValueOrElement(t), err
	}
	var tests []test
	for name, argument := range document.Fields(v.Value) {
		t, err := p.operator(at, string(name), argument, v.Value)
		if err != nil {
			return nil, err
		}
		tests = append(tests, t)
	}
	return allOf(tests), nil
}

// literal parses a value to be equal to, or a pattern to match.
func (p *parser) literal(v bson.RawValue) (test, error) {
	if name := firstOperator(v); name != "" {
		return nil, fmt.Errorf("%.40q cannot stand inside a list of values", name)
	}
	if v.Type == bson.TypeRegex {
		return p.regex(v, bson.RawValue{})
	}
	return p.comparison(v, orders["$eq"]), nil
}

// comparison compares values with an argument under the parser's collation.
func (p *parser) comparison(with bson.RawValue, accepts func(int) bool) test {
	t := comparison(p.collation.Key(with), accepts)
	if p.collation == nil || !collation.HasText(with) {
		return t
	}
	return p.onKeys(t)
}

// onKeys returns a test that applies t to a value's sort key under the parser's collation.
func (p *parser) onKeys(t test) test {
	c := p.collation
	return func(w *Work, v bson.RawValue) bool { return w.spend(c.Work(len(v.Value))) && t(w, c.Key(v)) }
}

func (p *parser) operator(at fieldPath, name string, argument bson.RawValue, siblings bson.Raw) (test, error) {
	var t test
	var err error
	switch name {
	case "$eq", "$gt", "$gte", "$lt", "$lte":
		t = p.comparison(argument, orders[name])
	case "$ne":
		return not(at.anyValueOrElement(p.comparison(argument, orders["$eq"]))), nil
	case "$in", "$nin":
		if t, err = p.valueList(name, argument); name == "$nin" {
			return not(at.anyValueOrElement(t)), err
		}
	case "$exists":
		return exists(at, argument)
	case "$type":
		t, err = ofType(argument)
	case "$mod":
		t, err = modulo(argument)
	case "$regex":
		t, err = p.regex(argument, document.Field(siblings, "$options"))
	case "$options":
		if document.Field(siblings, "$regex").Type == 0 {
			return nil, errors.New("$options needs a $regex beside it")
		}
		// The case for $regex applies the options, so this test always passes.
		return allOf(nil), nil
	case "$not":
		if firstOperator(argument) == "" && argument.Type != bson.TypeRegex {
			return nil, errors.New(`$not takes operators, as in {"$not": {"$gt": 1}}; for a plain value use $ne`)
		}
		t, err = p.condition(at, argument)
		return not(t), err
	case "$size":
		t, err = ofSize(argument)
		return at.anyValue(t), err
	case "$elemMatch":
		t, err = p.elementMatch(argument)
		return at.anyValue(anyElement(t)), err
	case "$all":
		return p.all(at, argument)
	default:
		err = &UnknownOperatorError{name, "; there are $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, " +
			"$exists, $type, $mod, $regex, $not, $size, $elemMatch and $all"}
	}
	return at.anyValueOrElement(t), err
}

// valueList parses the list of $in or $nin. Values of the types that are common as ids (see goesInSet) go in a hash set,
// so that a long list costs no more to match than a short one.
func (p *parser) valueList(name string, v bson.RawValue) (test, error) {
	ids, longest := map[string]bool{}, 0
	tests, err := list(v, fmt.Errorf("%s takes an array", name), func(element bson.RawValue) (test, error) {
		if !goesInSet(element) {
			return p.literal(element)
		}
		element = p.collation.Key(element)
		ids[string(document.AppendOrdered(nil, element))], longest = true, max(longest, len(element.Value))
		return nil, nil
	})
	others := anyOf(slices.DeleteFunc(tests, func(t test) bool { return t == nil }))
	isListed := func(w *Work, v bson.RawValue) bool {
		// A double, a decimal or a symbol can equal a listed value of another type. Any other value can be in the set
		// only if it has an id's type and is no longer than the longest listed value, or than 8 bytes, since an int64
		// can equal a listed int32.
		cost := len(v.Value)
		switch {
		case v.Type == bson.TypeDouble || v.Type == bson.TypeSymbol && cost <= longest:
		case v.Type == bson.TypeDecimal128:
			cost *= decimalCost
		case !goesInSet(v) || cost > max(longest, 8):
			return false
		}
		return w.spend(visitCost+cost) && ids[string(document.AppendOrdered(nil, v))]
	}
	if p.collation != nil {
		isListed = p.onKeys(isListed)
	}
	return func(w *Work, v bson.RawValue) bool { return isListed(w, v) || others(w, v) }, err
}

func goesInSet(v bson.RawValue) bool {
	return slices.Contains([]bson.Type{bson.TypeString, bson.TypeObjectID, bson.TypeInt32, bson.TypeInt64, bson.TypeBinary}, v.Type)
}

func (p *parser) elementMatch(v bson.RawValue) (test, error) {
	if v.Type != bson.TypeEmbeddedDocument {
		return nil, errors.New("$elemMatch takes an object")
	}
	if name := firstOperator(v); name != "" && !isLogical(name) {
		return p.condition(nil, v)
	}
	t, err := p.query(v.Value)
	return func(w *Work, element bson.RawValue) bool {
		if element.Type != bson.TypeEmbeddedDocument && element.Type != bson.TypeArray {
			return false
		}
		return t(w, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: element.Value})
	}, err
}

func (p *parser) all(at fieldPath, v bson.RawValue) (test, error) {
	tests, err := list(v, errors.New("$all takes an array"), func(element bson.RawValue) (test, error) {
		if firstOperator(element) == "$elemMatch" {
			return p.condition(at, element)
		}
		t, err := p.literal(element)
		return at.anyValueOrElement(t), err
	})
	if len(tests) == 0 {
		// An empty $all matches nothing, as in MongoDB.
		return anyOf(nil), err
	}
	return allOf(tests), err
}
