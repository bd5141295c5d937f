package mql

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// bitTests describes each operator that tests bits. set is whether it looks for 1s rather than 0s, and all is whether
// every named bit must have that value, rather than at least one.
var bitTests = map[string]struct{ set, all bool }{
	"$bitsAllSet": {true, true}, "$bitsAnySet": {true, false}, "$bitsAllClear": {false, true}, "$bitsAnyClear": {false, false},
}

// maxBitPositions bounds the bits that one test can name.
const maxBitPositions = 4096

// hasBitTest reports whether a term of a filter is a field with operators, one of which tests bits.
func hasBitTest(name string, v bson.RawValue) bool {
	if strings.HasPrefix(name, "$") || value.Operator(v) == "" {
		return false
	}
	for operator := range document.Fields(v.Value) {
		if _, found := bitTests[string(operator)]; found {
			return true
		}
	}
	return false
}

// parseBitTests parses the tests of bits among a field's operators. others is an object with the field's remaining
// operators, or a missing value if there are none.
func parseBitTests(field string, operators bson.Raw) (tests []condition, others bson.RawValue, _ error) {
	var rest value.Doc
	for name, mask := range document.Fields(operators) {
		test, isBitTest := bitTests[string(name)]
		if !isBitTest {
			others = rest.Add(string(name), mask).Value()
			continue
		}
		positions, ok := bitPositions(mask)
		if !ok {
			return nil, others, code.BadValue.Errorf("%s takes a whole number from 0, binary data, or an array of positions; at most %d bits", name, maxBitPositions)
		}
		matches := func(v bson.RawValue) bool {
			bit := bitsOf(v)
			// An "all" test holds if no named bit has the wrong value, and an "any" test if one has the wanted value.
			return bit != nil && test.all != slices.ContainsFunc(positions, func(position int64) bool { return bit(position) == test.set != test.all })
		}
		tests = append(tests, func(s *expr.Scope) (found bool) {
			var work filter.Work
			s.Fail(filter.Values(s.Root, strings.Split(field, "."), &work, func(v bson.RawValue) bool {
				found = slices.ContainsFunc(append(value.Elements(v), v), func(v bson.RawValue) bool { return s.Spend(len(positions)) && matches(v) })
				return !found
			}))
			return s.Spend(int(work)) && found
		})
	}
	return tests, others, nil
}

// bitsOf returns a function that reads the bits of binary data or of a whole number, and nil for any other value. A
// number is sign-extended, so every bit beyond its 64 equals the sign bit.
func bitsOf(v bson.RawValue) func(position int64) bool {
	if _, data, isBinary := v.BinaryOK(); isBinary {
		return func(position int64) bool {
			return position/8 < int64(len(data)) && data[position/8]>>(position%8)&1 == 1
		}
	}
	if n, whole := value.Whole(v); whole {
		return func(position int64) bool { return n>>position&1 == 1 }
	}
	return nil
}

func bitPositions(mask bson.RawValue) (positions []int64, ok bool) {
	if mask.Type == bson.TypeArray {
		ok = every(value.Elements(mask), func(v bson.RawValue) bool {
			position, whole := value.Whole(v)
			positions = append(positions, position)
			return whole && position >= 0
		})
		return positions, ok && len(positions) <= maxBitPositions
	}
	bit, width := bitsOf(mask), int64(64)
	if _, data, isBinary := mask.BinaryOK(); isBinary {
		width = 8 * int64(len(data))
	}
	// bit(width) is set only for a negative number, which is sign-extended. A negative mask is refused.
	if bit == nil || width > maxBitPositions || bit(width) {
		return nil, false
	}
	for position := range width {
		if bit(position) {
			positions = append(positions, position)
		}
	}
	return positions, true
}
