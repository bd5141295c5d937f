package mongoid

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// Shape is a class of keys whose byte order is the order of their _ids, or the reverse of that order. For example,
// the whole numbers of three digits are one shape. The keys of all shapes are interleaved in storage: 10 lies
// between 1 and 2. Reading one shape after another gives the order of the _ids. Shapes are not stored.
type Shape uint8

// maxDigits is the number of digits in the longest int64, without its sign.
const maxDigits = 19

// The shapes below Text are whole numbers: the negative ones from 19 digits down to 1, and then the others from 1
// digit up to 19.
const (
	// Text is a string that is its own key.
	Text Shape = 2*maxDigits + iota
	// QuotedText is a string that reads as a whole number or an ObjectId. It sorts among Text.
	QuotedText
	// ObjectID is an ObjectId.
	ObjectID
	// Unordered is every other key. Its byte order says nothing about the order of the _ids.
	Unordered
	// Shapes is the number of shapes.
	Shapes
)

const quotedStart, quote = `="`, '"'

// ShapeOf returns the shape of any key.
func ShapeOf(key []byte) Shape {
	switch id := plain(key); {
	case id.Type == bson.TypeObjectID:
		return ObjectID
	case id.Type != 0 && key[0] == '-':
		return Shape(maxDigits + 1 - len(key))
	case id.Type != 0:
		return Shape(maxDigits - 1 + len(key))
	case len(key) == 0 || !utf8.Valid(key):
		return Unordered
	case key[0] != escape:
		return Text
	case len(key) > len(quotedStart) && key[1] == quote && key[len(key)-1] == quote && plain(key[len(quotedStart):len(key)-1]).Type != 0:
		return QuotedText
	}
	return Unordered
}

// IsNumber reports whether the shape's keys are whole numbers.
func (s Shape) IsNumber() bool { return s < Text }

// Descends reports whether the shape's _ids fall as their keys rise.
func (s Shape) Descends() bool { return s < maxDigits }

// KeyLength returns the length of all the keys of a shape of whole numbers.
func (s Shape) KeyLength() int {
	if s.Descends() {
		return maxDigits + 1 - int(s)
	}
	return int(s) + 1 - maxDigits
}

func (s Shape) rank() int {
	switch {
	case s.IsNumber():
		return document.Rank(bson.TypeInt64)
	case s == ObjectID:
		return document.Rank(bson.TypeObjectID)
	}
	return document.Rank(bson.TypeString)
}

// KeyRange is the keys from First to Last, both included. The zero KeyRange is empty.
type KeyRange struct{ First, Last []byte }

// Empty reports whether the range has no key.
func (r KeyRange) Empty() bool { return r.Last == nil || bytes.Compare(r.First, r.Last) > 0 }

// Clip returns the part of a range of the shape's keys that may hold the _ids of an interval.
func (s Shape) Clip(keys KeyRange, ids Interval) KeyRange {
	if s == Unordered {
		if ids.Type == bson.TypeObjectID {
			return KeyRange{}
		}
		return keys
	}
	rank := s.rank()
	if ids.Type != 0 && document.Rank(ids.Type) != rank || ids.Low.Type != 0 && rankOf(ids.Low) > rank || ids.High.Type != 0 && rankOf(ids.High) < rank {
		return KeyRange{}
	}
	if ids.Low.Type != 0 && rankOf(ids.Low) < rank {
		ids.Low = bson.RawValue{}
	}
	if ids.High.Type != 0 && rankOf(ids.High) > rank {
		ids.High = bson.RawValue{}
	}
	first, last, ok := s.keyBounds(ids.Low, ids.High)
	if !ok || keys.Empty() {
		return KeyRange{}
	}
	if bytes.Compare(first, keys.First) > 0 {
		keys.First = first
	}
	if last != nil && bytes.Compare(last, keys.Last) < 0 {
		keys.Last = last
	}
	return keys
}

func rankOf(v bson.RawValue) int { return document.Rank(document.ComparedAs(v)) }

// keyBounds converts bounds of the shape's own type to keys. A bound that is missing gives nil. ok is false if no key
// of the shape is within the bounds.
func (s Shape) keyBounds(low, high bson.RawValue) (first, last []byte, ok bool) {
	if s.IsNumber() {
		return s.numberBounds(wholePart(low, math.MinInt64), wholePart(high, math.MaxInt64))
	}
	bound := func(v bson.RawValue) []byte {
		switch {
		case v.Type == 0:
			return nil
		case s == ObjectID:
			return []byte(v.ObjectID().Hex())
		case s == QuotedText:
			return slices.Concat([]byte(quotedStart), document.Text(v))
		}
		return append([]byte{}, document.Text(v)...)
	}
	if first, last = bound(low), bound(high); s == QuotedText && last != nil {
		// A QuotedText string holds only bytes that sort after the closing quote. So the upper bound is cut at its
		// first byte that does not, and then gets the closing quote.
		if i := slices.IndexFunc(last[len(quotedStart):], func(b byte) bool { return b <= quote }); i >= 0 {
			last = last[:len(quotedStart)+i]
		}
		last = append(last, quote)
	}
	return first, last, true
}

// wholePart returns a number without its fraction, or the nearest int64. NaN counts as the lowest.
func wholePart(v bson.RawValue, missing int64) int64 {
	switch {
	case v.Type == 0:
		return missing
	case document.Compare(v, integer(math.MinInt64)) <= 0:
		return math.MinInt64
	case document.Compare(v, integer(math.MaxInt64)) >= 0:
		return math.MaxInt64
	}
	n, _, _ := document.Integer(v)
	return n
}

func (s Shape) numberBounds(low, high int64) (first, last []byte, ok bool) {
	lowShape, highShape := ShapeOf(strconv.AppendInt(nil, low, 10)), ShapeOf(strconv.AppendInt(nil, high, 10))
	if s == lowShape {
		first = strconv.AppendInt(nil, low, 10)
	}
	if s == highShape {
		last = strconv.AppendInt(nil, high, 10)
	}
	if s.Descends() {
		first, last = last, first
	}
	return first, last, lowShape <= s && s <= highShape
}
