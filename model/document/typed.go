package document

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// escapeKey wraps an object that would otherwise be read as a typed form.
const escapeKey = "$plainObject"

// typedForm is the way that MongoDB's Extended JSON writes a type that JSON lacks, such as {"$date": …}.
type typedForm struct {
	read func(bson.RawValue) (bson.RawValue, bool)
	// wants describes what read accepts, for an error message.
	wants string
}

var typedForms = map[string]typedForm{
	"$date":              {readDate, `an RFC 3339 time with a zone, or milliseconds since 1970`},
	"$oid":               {fromText(readObjectID), "24 hexadecimal digits"},
	"$numberInt":         {fromText(readInt32), "a 32-bit integer as text"},
	"$numberLong":        {fromText(readInt64), "a 64-bit integer as text"},
	"$numberDouble":      {fromText(readDouble), `a number, "Infinity", "-Infinity" or "NaN", as text`},
	"$numberDecimal":     {fromText(readDecimal), "a number of up to 34 digits as text"},
	"$binary":            {readBinary, `{"base64": …, "subType": "00"}`},
	"$timestamp":         {readTimestamp, `{"t": seconds, "i": counter}`},
	"$regularExpression": {readRegex, `{"pattern": …, "options": …}`},
	"$code":              {retag(bson.TypeJavaScript), "text"},
	"$symbol":            {retag(bson.TypeSymbol), "text"},
	"$minKey":            {constant(bson.TypeMinKey, integerValue(1)), "1"},
	"$maxKey":            {constant(bson.TypeMaxKey, integerValue(1)), "1"},
	"$undefined":         {constant(bson.TypeUndefined, bson.RawValue{Type: bson.TypeBoolean, Value: []byte{1}}), "true"},
}

// looksTyped reports whether FromJSON would mistake an object for a typed form.
func looksTyped(doc bson.Raw) bool {
	name, _, ok := onlyField(doc)
	return ok && (typedForms[string(name)].read != nil || string(name) == escapeKey)
}

// appendResolved appends doc with each typed form inside it replaced by its value.
func appendResolved(dst []byte, doc bson.Raw) ([]byte, error) {
	dst, start := openDocument(dst)
	for name, v := range Fields(doc) {
		var err error
		if v.Type == bson.TypeEmbeddedDocument && looksTyped(v.Value) {
			if v, err = readTyped(v.Value); err != nil {
				return nil, fmt.Errorf("the field %.80q: %w", name, err)
			}
		}
		if !isContainer(v) {
			dst = appendField(dst, name, v)
		} else if dst, err = appendResolved(appendHeader(dst, v.Type, name), v.Value); err != nil {
			return nil, err
		}
	}
	return closeDocument(dst, start), nil
}

func readTyped(doc bson.Raw) (bson.RawValue, error) {
	key, argument, _ := onlyField(doc)
	wants := "an object"
	if form, ok := typedForms[string(key)]; ok {
		if v, ok := form.read(argument); ok {
			return v, nil
		}
		wants = form.wants
	} else if argument.Type == bson.TypeEmbeddedDocument {
		return argument, nil
	}
	return bson.RawValue{}, fmt.Errorf(`%s takes %s; to store the object as it is, write {%q: {%q: …}}`, key, wants, escapeKey, key)
}

func fromText(read func(string) (bson.RawValue, bool)) func(bson.RawValue) (bson.RawValue, bool) {
	return func(v bson.RawValue) (bson.RawValue, bool) {
		if v.Type != bson.TypeString {
			return bson.RawValue{}, false
		}
		return read(v.StringValue())
	}
}

func retag(t bson.Type) func(bson.RawValue) (bson.RawValue, bool) {
	return func(v bson.RawValue) (bson.RawValue, bool) {
		return bson.RawValue{Type: t, Value: v.Value}, v.Type == bson.TypeString
	}
}

func constant(t bson.Type, argument bson.RawValue) func(bson.RawValue) (bson.RawValue, bool) {
	return func(v bson.RawValue) (bson.RawValue, bool) { return bson.RawValue{Type: t}, v.Equal(argument) }
}

func readDate(v bson.RawValue) (bson.RawValue, bool) {
	var millis int64
	switch {
	case isInteger(v):
		millis = v.AsInt64()
	case v.Type == bson.TypeString:
		t, err := time.Parse(time.RFC3339, v.StringValue())
		if err != nil {
			return bson.RawValue{}, false
		}
		millis = t.UnixMilli()
	case v.Type == bson.TypeEmbeddedDocument:
		name, text, _ := onlyField(v.Value)
		long, ok := fromText(readInt64)(text)
		if !ok || string(name) != "$numberLong" {
			return bson.RawValue{}, false
		}
		millis = long.Int64()
	default:
		return bson.RawValue{}, false
	}
	return bson.RawValue{Type: bson.TypeDateTime, Value: bsoncore.AppendDateTime(nil, millis)}, true
}

func readObjectID(text string) (bson.RawValue, bool) {
	id, err := bson.ObjectIDFromHex(text)
	return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}, err == nil
}

func readInt32(text string) (bson.RawValue, bool) {
	n, err := strconv.ParseInt(text, 10, 32)
	return integerValue(n), err == nil
}

func readInt64(text string) (bson.RawValue, bool) {
	n, err := strconv.ParseInt(text, 10, 64)
	return int64Value(n), err == nil
}

func readDouble(text string) (bson.RawValue, bool) {
	f, err := strconv.ParseFloat(text, 64)
	return doubleValue(f), err == nil
}

func readDecimal(text string) (bson.RawValue, bool) {
	d, ok := parseDecimal(text)
	return decimalValue(d), ok && text != ""
}

// pair returns the values of the fields first and second of an object. A field that the object lacks has the zero
// value. Both are zero if v is not an object, or has any other field.
func pair(v bson.RawValue, first, second string) (a, b bson.RawValue) {
	if v.Type != bson.TypeEmbeddedDocument {
		return a, b
	}
	for name := range Fields(v.Value) {
		if string(name) != first && string(name) != second {
			return a, b
		}
	}
	return Field(v.Value, first), Field(v.Value, second)
}

func textPair(v bson.RawValue, first, second string) (a, b string, ok bool) {
	x, y := pair(v, first, second)
	a, okA := x.StringValueOK()
	b, okB := y.StringValueOK()
	return a, b, okA && okB
}

func readBinary(v bson.RawValue) (bson.RawValue, bool) {
	encoded, kind, ok := textPair(v, "base64", "subType")
	data, dataErr := base64.StdEncoding.DecodeString(encoded)
	subtype, kindErr := strconv.ParseUint(kind, 16, 8)
	value := append(binary.LittleEndian.AppendUint32(nil, uint32(len(data))), byte(subtype))
	return bson.RawValue{Type: bson.TypeBinary, Value: append(value, data...)}, ok && dataErr == nil && kindErr == nil
}

func readTimestamp(v bson.RawValue) (bson.RawValue, bool) {
	t, i := pair(v, "t", "i")
	for _, part := range []bson.RawValue{t, i} {
		if !isInteger(part) || part.AsInt64() < 0 || part.AsInt64() > math.MaxUint32 {
			return bson.RawValue{}, false
		}
	}
	value := bsoncore.AppendTimestamp(nil, uint32(t.AsInt64()), uint32(i.AsInt64()))
	return bson.RawValue{Type: bson.TypeTimestamp, Value: value}, true
}

func readRegex(v bson.RawValue) (bson.RawValue, bool) {
	pattern, options, ok := textPair(v, "pattern", "options")
	value := []byte(pattern + "\x00" + options + "\x00")
	return bson.RawValue{Type: bson.TypeRegex, Value: value}, ok && !strings.Contains(pattern+options, "\x00")
}
