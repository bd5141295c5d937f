package document

import (
	"encoding/base64"
	"encoding/hex"
	stdjson "encoding/json"
	"errors"
	"math"
	"reflect"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/limit"
)

// Go values pass through JSON, so that tags and marshalling methods work as in
// encoding/json. In that JSON a date is the string that encoding/json expects. A
// separate map has the byte offsets of those strings, which distinguishes them from
// other text. A marker in the JSON itself could be forged by a user's text, and would
// confuse a type's own UnmarshalJSON.

// Marshal turns a Go value into a document as encoding/json would, except that
// a time.Time becomes a date. Every key is plain data: there are no typed forms.
func Marshal(value any) (bson.Raw, error) {
	var dates map[int64]time.Time
	text, err := json.Marshal(value, jsonv1.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false),
		json.WithMarshalers(json.JoinMarshalers(
			json.MarshalToFunc(func(out *jsontext.Encoder, t time.Time) error {
				if wantsName(out) {
					// The encoder writes a map's keys ahead of time to sort them, so a key's offset could later be
					// that of a value. A time that is a key is therefore left as text.
					return errors.ErrUnsupported
				}
				text, err := t.MarshalJSON()
				if err != nil {
					return err
				}
				if dates == nil {
					dates = map[int64]time.Time{}
				}
				err = out.WriteValue(text)
				dates[out.OutputOffset()] = t
				return err
			}),
			json.MarshalToFunc(writeNumber),
		)))
	if err != nil {
		return nil, err
	}
	return readJSON(text, dates, limit.Depth)
}

func wantsName(out *jsontext.Encoder) bool {
	kind, tokens := out.StackIndex(out.StackDepth())
	return kind == '{' && tokens%2 == 0
}

func writeNumber(out *jsontext.Encoder, n stdjson.Number) error {
	if wantsName(out) {
		return errors.ErrUnsupported
	}
	text, err := stdjson.Marshal(n)
	if err != nil {
		return err
	}
	return out.WriteValue(text)
}

// Unmarshal reads a document into a Go value as encoding/json would. In an
// interface value, a date becomes a time.Time, and a number that a float64
// would round becomes an int64 or a json.Number.
func Unmarshal(doc bson.Raw, into any) error {
	dates := map[int64]time.Time{}
	w := jsonWriter{out: make([]byte, 0, len(doc)+16)}
	w.override = func(v bson.RawValue) bool { return w.plain(v, dates) }
	w.container(doc, '{', '}')
	return json.Unmarshal(w.out, into, jsonv1.DefaultOptionsV1(), json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(func(in *jsontext.Decoder, target *any) error { return readAny(in, target, dates) }),
		json.UnmarshalFunc(func(text []byte, n *stdjson.Number) error { return stdjson.Unmarshal(text, n) }),
	)))
}

// plain writes v in the form that encoding/json expects, where that differs from ToJSON's, and reports whether it
// did.
func (w *jsonWriter) plain(v bson.RawValue, dates map[int64]time.Time) bool {
	switch v.Type {
	case bson.TypeEmbeddedDocument:
		w.container(v.Value, '{', '}')
	case bson.TypeDateTime:
		t, ok := printableTime(v)
		if !ok {
			return false
		}
		w.out = append(t.AppendFormat(append(w.out, '"'), TimeLayout), '"')
		dates[int64(len(w.out))] = t
	case bson.TypeObjectID:
		w.out = quote(w.out, hex.EncodeToString(v.Value))
	case bson.TypeBinary:
		w.out = quote(w.out, base64.StdEncoding.EncodeToString(v.Value[5:]))
	case bson.TypeDouble:
		f := v.Double()
		if f != math.Trunc(f) || math.Abs(f) > safeInteger {
			return false
		}
		w.out = strconv.AppendFloat(w.out, f, 'f', 0, 64)
	case bson.TypeDecimal128:
		text := v.Decimal128().String()
		if !jsontext.Value(text).IsValid() {
			return false
		}
		w.out = append(w.out, text...)
	default:
		return false
	}
	return true
}

func readAny(in *jsontext.Decoder, target *any, dates map[int64]time.Time) error {
	kind := in.PeekKind()
	// As in encoding/json, only a pointer is filled; any other value is replaced.
	held := reflect.ValueOf(*target)
	if held.Kind() == reflect.Pointer && !held.IsNil() || kind != '"' && kind != '0' {
		return errors.ErrUnsupported // Leave it to the default.
	}
	token, err := in.ReadToken()
	if err != nil {
		return err
	}
	if t, ok := dates[in.InputOffset()]; ok {
		*target = t
		return nil
	}
	text := token.String()
	if kind == '"' {
		*target = text
		return nil
	}
	number, err := Number(text)
	if f, ok := exactDouble(number); ok {
		*target = f
	} else if isInteger(number) {
		*target = number.AsInt64()
	} else {
		*target = stdjson.Number(text)
	}
	return err
}
