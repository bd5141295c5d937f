package document

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/limit"
)

// ErrAboveMax is returned by an Increment that would pass its ceiling.
var ErrAboveMax = errors.New("above the maximum")

// ValidatePath refuses a dotted path that cannot name a field.
func ValidatePath(path string) error {
	switch parts := strings.Split(path, "."); {
	case slices.Contains(parts, ""), strings.Contains(path, "\x00"), !utf8.ValidString(path):
		return fmt.Errorf("%.80q is not a path: give names joined by dots, as in user.visits", path)
	case len(parts) > limit.Depth:
		return fmt.Errorf("the path has %d parts, and the limit is %d", len(parts), limit.Depth)
	}
	return nil
}

// Increment adds to the number at a path. A missing field counts as 0, and so does a nil
// document. If ceiling is not nil, Increment refuses to raise the number above *ceiling.
func Increment(doc bson.Raw, path string, by int64, ceiling *int64) (bson.Raw, error) {
	root := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
	root, err := replace(root, strings.Split(path, "."), func(old bson.RawValue) (bson.RawValue, error) {
		sum, err := add(old, by)
		if err == nil && ceiling != nil && by >= 0 && Compare(sum, int64Value(*ceiling)) > 0 {
			err = fmt.Errorf("adding %d would take it %w of %d", by, ErrAboveMax, *ceiling)
		}
		return sum, err
	})
	if err != nil {
		return nil, fmt.Errorf("the field %.80q: %w", path, err)
	}
	return root.Value, nil
}

// Set returns doc with a value at a dotted path.
func Set(doc bson.Raw, path string, v bson.RawValue) (bson.Raw, error) {
	root, err := replace(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, strings.Split(path, "."),
		func(bson.RawValue) (bson.RawValue, error) { return v, nil })
	return root.Value, err
}

// replace returns v with the value at path edited. A Type of 0 is a missing value.
func replace(v bson.RawValue, path []string, edit func(bson.RawValue) (bson.RawValue, error)) (bson.RawValue, error) {
	switch {
	case len(path) == 0:
		return edit(v)
	case v.Type == 0:
		v.Type = bson.TypeEmbeddedDocument
	case !isContainer(v):
		return v, fmt.Errorf("its path leads through a value of type %s, which has no fields", v.Type)
	}
	old := Field(v.Value, path[0])
	if old.Type == 0 && v.Type == bson.TypeArray {
		return v, fmt.Errorf("its path leads through an array that has no element %.80q", path[0])
	}
	edited, err := replace(old, path[1:], edit)
	if err != nil {
		return v, err
	}
	out, start := openDocument(make([]byte, 0, len(v.Value)+len(path[0])+len(edited.Value)+8))
	for name, value := range Fields(v.Value) {
		if string(name) == path[0] {
			value = edited
		}
		out = appendField(out, name, value)
	}
	if old.Type == 0 {
		out = appendField(out, []byte(path[0]), edited)
	}
	return bson.RawValue{Type: v.Type, Value: closeDocument(out, start)}, nil
}

// add keeps the number's type, but widens a 32-bit integer that would overflow.
func add(v bson.RawValue, by int64) (bson.RawValue, error) {
	switch v.Type {
	case 0:
		return integerValue(by), nil
	case bson.TypeInt32, bson.TypeInt64:
		sum := v.AsInt64() + by
		if (sum < v.AsInt64()) != (by < 0) {
			return v, fmt.Errorf("adding %d would overflow a 64-bit integer", by)
		}
		if v.Type == bson.TypeInt64 {
			return int64Value(sum), nil
		}
		return integerValue(sum), nil
	case bson.TypeDouble:
		return doubleValue(v.Double() + float64(by)), nil
	case bson.TypeDecimal128:
		return addDecimal(v, by)
	}
	return v, fmt.Errorf("it holds a value of type %s, and only a number can be incremented", v.Type)
}

func addDecimal(v bson.RawValue, by int64) (bson.RawValue, error) {
	if by == 0 || classify(v) != finite {
		return v, nil
	}
	x, y := toExact(v), exact{digits: big.NewInt(by)}
	if x.digits.Sign() == 0 {
		// A zero can have any exponent. Limit it, so that the check below does not refuse a sum that fits.
		x.tens = min(max(x.tens, -decimalDigits), 0)
	}
	// If the exponents differ by more than this, the sum cannot fit in the digits of one decimal.
	if -3*decimalDigits < x.tens && x.tens < 3*decimalDigits {
		tens := min(x.tens, 0)
		if sum, ok := bson.ParseDecimal128FromBigInt(new(big.Int).Add(x.scaledTo(0, tens), y.scaledTo(0, tens)), tens); ok {
			return decimalValue(sum), nil
		}
	}
	return v, fmt.Errorf("adding %d would need more than %d digits", by, decimalDigits)
}
