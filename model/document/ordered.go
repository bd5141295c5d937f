package document

import (
	"encoding/binary"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A number is encoded as its numberClass and, if it is finite, the highest double that is not above it. If it
// is not exactly that double, its decimal digits follow.
const (
	isDouble    = 0
	aboveDouble = 1
	// exponentBias makes the exponent of any number positive.
	exponentBias = 1 << 15
)

// AppendOrdered appends bytes that sort as Compare orders values. Equal values, such as 1 and 1.0, give
// equal bytes, and the encoding of one value is never a prefix of the encoding of another. Indexes
// store these bytes, so the encoding is part of the stored format.
func AppendOrdered(dst []byte, v bson.RawValue) []byte {
	return appendOrderedBody(append(dst, orderedTag(ComparedAs(v))), v)
}

// OrderedRange returns the range from start up to, and not including, end that holds the AppendOrdered
// encoding of every value with the same Rank as t, other than NaN.
func OrderedRange(t bson.Type) (start, end []byte) {
	if start = []byte{orderedTag(t)}; Rank(t) == Rank(bson.TypeDouble) {
		start = append(start, byte(minusInfinity))
	}
	return start, []byte{orderedTag(t) + 1}
}

// orderedTag returns the first byte of a value's encoding. It is never 0, because 0 ends a document.
func orderedTag(t bson.Type) byte { return byte(Rank(t) + 1) }

func appendOrderedBody(dst []byte, v bson.RawValue) []byte {
	switch ComparedAs(v) {
	case bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeDecimal128:
		return appendOrderedNumber(dst, v)
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		for _, b := range Text(v) {
			if dst = append(dst, b); b == 0 {
				// Two zeros end the text, so a zero within it is escaped.
				dst = append(dst, 0xff)
			}
		}
		return append(dst, 0, 0)
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		for name, field := range Fields(v.Value) {
			dst = appendOrderedBody(append(append(append(dst, orderedTag(ComparedAs(field))), name...), 0), field)
		}
		return append(dst, 0)
	case bson.TypeBinary:
		return append(binary.BigEndian.AppendUint32(dst, uint32(len(v.Value))), v.Value[4:]...)
	case bson.TypeDateTime:
		// Flipping the sign bit makes the dates before 1970 sort first.
		return binary.BigEndian.AppendUint64(dst, uint64(v.DateTime())^1<<63)
	case bson.TypeTimestamp:
		return binary.BigEndian.AppendUint64(dst, binary.LittleEndian.Uint64(v.Value))
	}
	return append(dst, v.Value...)
}

func appendOrderedNumber(dst []byte, v bson.RawValue) []byte {
	class := classify(v)
	if dst = append(dst, byte(class)); class != finite {
		return dst
	}
	if f, ok := exactDouble(v); ok {
		return append(appendOrderedDouble(dst, f), isDouble)
	}
	x := toExact(v)
	text := x.digits.String() + "e" + strconv.Itoa(x.tens)
	f, _ := strconv.ParseFloat(text, 64) // The nearest, or an infinity.
	switch compareNumbers(doubleValue(f), v) {
	case 0:
		return append(appendOrderedDouble(dst, f), isDouble)
	case 1:
		f = math.Nextafter(f, math.Inf(-1))
	}
	dst = append(appendOrderedDouble(dst, f), aboveDouble)
	// The numbers between two adjacent doubles all have one sign, so only the magnitude is encoded: the exponent, the
	// digits and a terminator. For a negative number those bytes are inverted, to reverse their order.
	digits, exponent := Significant(text)
	magnitude := append(append(binary.BigEndian.AppendUint16(nil, uint16(exponent+len(digits)+exponentBias)), digits...), 0)
	for _, b := range magnitude {
		if x.digits.Sign() < 0 {
			b = ^b
		}
		dst = append(dst, b)
	}
	return dst
}

func appendOrderedDouble(dst []byte, f float64) []byte {
	bits := math.Float64bits(f) | 1<<63 // 0 and -0 get the same encoding.
	if f < 0 {
		bits = ^bits
	}
	return binary.BigEndian.AppendUint64(dst, bits)
}
