package filter

import (
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// decimalCost is the Work, for each byte, of comparing a decimal, and of $mod on a decimal or a double.
// Those operations use math/big, which is slow.
const decimalCost = 256

var orders = map[string]func(int) bool{
	"$eq":  func(c int) bool { return c == 0 },
	"$gt":  func(c int) bool { return c > 0 },
	"$gte": func(c int) bool { return c >= 0 },
	"$lt":  func(c int) bool { return c < 0 },
	"$lte": func(c int) bool { return c <= 0 },
}

// comparison returns a test that compares a value to with, and passes the result to accepts. A value of another
// document.Rank never matches, so no text is greater than a number. The exception is when with is MinKey or MaxKey,
// which compare with every value.
func comparison(with bson.RawValue, accepts func(int) bool) test {
	bound := with.Type == bson.TypeMinKey || with.Type == bson.TypeMaxKey
	rank := document.Rank(document.ComparedAs(with))
	return func(w *Work, v bson.RawValue) bool {
		if v.Type == 0 || v.Type == bson.TypeUndefined && with.Type == bson.TypeNull {
			v = bson.RawValue{Type: bson.TypeNull}
		}
		if !bound && (document.Rank(document.ComparedAs(v)) != rank || document.IsNaN(v) != document.IsNaN(with)) {
			return false
		}
		cost := min(len(v.Value), len(with.Value))
		if document.ComparedAs(v) == bson.TypeDecimal128 || document.ComparedAs(with) == bson.TypeDecimal128 {
			cost *= decimalCost
		} else if v.Type == bson.TypeEmbeddedDocument || v.Type == bson.TypeArray {
			cost *= visitCost
		}
		return w.spend(cost) && accepts(document.Compare(v, with))
	}
}

func exists(at fieldPath, argument bson.RawValue) (test, error) {
	wanted, ok := argument.BooleanOK()
	if n, exact, isNumber := document.Integer(argument); isNumber {
		wanted, ok = n != 0 || !exact, true
	}
	if !ok {
		return nil, errors.New("$exists takes true or false")
	}
	present := at.anyValue(func(_ *Work, v bson.RawValue) bool { return v.Type != 0 })
	if wanted {
		return present, nil
	}
	return not(present), nil
}

var typeNames = map[string][]bson.Type{
	"double": {bson.TypeDouble}, "string": {bson.TypeString}, "object": {bson.TypeEmbeddedDocument},
	"array": {bson.TypeArray}, "binData": {bson.TypeBinary}, "undefined": {bson.TypeUndefined},
	"objectId": {bson.TypeObjectID}, "bool": {bson.TypeBoolean}, "date": {bson.TypeDateTime},
	"null": {bson.TypeNull}, "regex": {bson.TypeRegex}, "javascript": {bson.TypeJavaScript},
	"symbol": {bson.TypeSymbol}, "int": {bson.TypeInt32}, "timestamp": {bson.TypeTimestamp},
	"long": {bson.TypeInt64}, "decimal": {bson.TypeDecimal128},
	"minKey": {bson.TypeMinKey}, "maxKey": {bson.TypeMaxKey},
	"number": {bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128},
}

// TypesNamed returns the BSON types that a name such as "number" stands for in $type, or nil for an unknown name.
func TypesNamed(name string) []bson.Type { return typeNames[name] }

// TypeName is the name that $type has for a type.
func TypeName(t bson.Type) string {
	for name, types := range typeNames {
		if len(types) == 1 && types[0] == t {
			return name
		}
	}
	return "missing"
}

func ofType(argument bson.RawValue) (test, error) {
	if argument.Type != bson.TypeArray {
		return ofOneType(argument)
	}
	tests, err := list(argument, nil, ofOneType)
	return anyOf(tests), err
}

func ofOneType(argument bson.RawValue) (test, error) {
	name, _ := argument.StringValueOK()
	types := typeNames[name]
	// $type numbers MinKey -1 and MaxKey 127. The other BSON types are 1 to 19.
	if n, exact, _ := document.Integer(argument); exact && (n == -1 || n == 127 || 1 <= n && n <= 19) {
		types = []bson.Type{bson.Type(n)}
	}
	if types == nil {
		return nil, fmt.Errorf(`$type takes a BSON type's number or name, such as "string", "number" or "date", not %.40s`, argument)
	}
	return func(_ *Work, v bson.RawValue) bool { return slices.Contains(types, document.ComparedAs(v)) }, nil
}

func modulo(argument bson.RawValue) (test, error) {
	var numbers []int64
	malformed := errors.New("$mod takes [divisor, remainder], with a divisor other than 0")
	_, err := list(argument, malformed, func(element bson.RawValue) (test, error) {
		n, _, ok := document.Integer(element)
		if numbers = append(numbers, n); !ok {
			return nil, malformed
		}
		return nil, nil
	})
	if err != nil || len(numbers) != 2 || numbers[0] == 0 {
		return nil, malformed
	}
	return func(w *Work, v bson.RawValue) bool {
		if v.Type == bson.TypeDouble || v.Type == bson.TypeDecimal128 {
			w.spend(len(v.Value) * decimalCost)
		}
		n, _, ok := document.Integer(v)
		return ok && n%numbers[0] == numbers[1]
	}, nil
}

func ofSize(argument bson.RawValue) (test, error) {
	wanted, exact, ok := document.Integer(argument)
	if !ok || !exact || wanted < 0 {
		return nil, errors.New("$size takes a whole number, 0 or more")
	}
	return func(w *Work, v bson.RawValue) bool {
		var n int64
		longer := anyElement(func(*Work, bson.RawValue) bool { n++; return n > wanted })
		return v.Type == bson.TypeArray && !longer(w, v) && n == wanted
	}, nil
}
