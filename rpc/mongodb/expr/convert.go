package expr

import (
	"math"
	"regexp"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// conversions has the function that converts a value to each type. It reports false if the value cannot be
// converted.
var conversions = map[bson.Type]func(bson.RawValue) (bson.RawValue, bool){
	bson.TypeBoolean: func(v bson.RawValue) (bson.RawValue, bool) { return value.Bool(value.Truthy(v)), true },
	bson.TypeInt32:   toInt, bson.TypeInt64: toLong, bson.TypeDouble: toDouble, bson.TypeDecimal128: toDecimal,
	bson.TypeString: toString, bson.TypeDateTime: toDate, bson.TypeObjectID: toObjectID,
}

func conversionOperators() map[string]operator {
	to := func(t bson.Type) operator {
		return unary(func(c *call) bson.RawValue { return c.convert(c.args[0], t, nil) })
	}
	return map[string]operator{
		"$toBool": to(bson.TypeBoolean), "$toInt": to(bson.TypeInt32), "$toLong": to(bson.TypeInt64), "$toDouble": to(bson.TypeDouble),
		"$toDecimal": to(bson.TypeDecimal128), "$toString": to(bson.TypeString), "$toDate": to(bson.TypeDateTime), "$toObjectId": to(bson.TypeObjectID),
		"$convert":  {names: []string{"input", "to", "onError", "onNull"}, min: 2, lazy: convert},
		"$type":     {min: 1, max: 1, apply: func(c *call) bson.RawValue { return value.Text(filter.TypeName(c.args[0].Type)) }},
		"$isNumber": {min: 1, max: 1, apply: func(c *call) bson.RawValue { return value.Bool(c.args[0].IsNumber()) }},
	}
}

// orNull evaluates an optional argument, and returns null if it was not given.
func orNull(s *Scope, e Expression) bson.RawValue {
	if e == nil {
		return value.Null
	}
	return e(s)
}

func convert(s *Scope, arguments []Expression) bson.RawValue {
	c, input, to := &call{Scope: s, name: "$convert"}, arguments[0](s), arguments[1](s)
	name, _ := to.StringValueOK()
	types := filter.TypesNamed(name)
	if number, whole := value.Whole(to); whole && number > 0 && number <= int64(bson.TypeDecimal128) {
		types = []bson.Type{bson.Type(number)}
	}
	switch {
	case len(types) != 1 && !value.Nullish(to):
		return c.refuse(code.BadValue, "takes the name or the number of a type, not %s", describe(to))
	case value.Nullish(input):
		return orNull(s, arguments[3])
	case value.Nullish(to) || !s.Spend(len(input.Value)):
		return value.Null
	}
	return c.convert(input, types[0], arguments[2])
}

// convert converts a value that is not null. If the conversion is impossible, it returns the value of onError or,
// if onError is nil, fails.
func (c *call) convert(v bson.RawValue, to bson.Type, onError Expression) bson.RawValue {
	conversion := conversions[to]
	if conversion != nil && v.Type == to {
		return v
	}
	if conversion != nil && c.Spend(parseWork) {
		if converted, ok := conversion(v); ok {
			return converted
		}
	}
	if onError != nil {
		return onError(c.Scope)
	}
	return c.refuse(code.ConversionFailure, "cannot convert %s to the type %s, and has no onError", describe(v), filter.TypeName(to))
}

// parseWork is the work of reading or writing a number or a date as text.
const parseWork = 16 * stepWork

// asNumber returns a boolean as 0 or 1, a date as its milliseconds, and any other value as it is.
func asNumber(v bson.RawValue) bson.RawValue {
	switch {
	case v.Type == bson.TypeDateTime:
		return value.Long(v.DateTime())
	case v.Type != bson.TypeBoolean:
		return v
	case v.Boolean():
		return value.Int(1)
	}
	return value.Int(0)
}

func toLong(v bson.RawValue) (bson.RawValue, bool) {
	if text, isText := v.StringValueOK(); isText {
		n, err := strconv.ParseInt(text, 10, 64)
		return value.Long(n), err == nil
	}
	n, _, fits := document.Integer(asNumber(v))
	return value.Long(n), fits
}

func toInt(v bson.RawValue) (bson.RawValue, bool) {
	long, ok := toLong(v)
	n := value.Int(long.Int64())
	// As in MongoDB, a date converts to a long but not to an int.
	return n, ok && n.Type == bson.TypeInt32 && v.Type != bson.TypeDateTime
}

// numberText matches a number in base 10.
var numberText = regexp.MustCompile(`^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d{1,5})?|(?i:inf|infinity|nan))$`)

// maxNumberText bounds the length of a number as text.
const maxNumberText = 1 << 10

// numberTextOf returns the text of v if v is a string that spells a number. It returns "" for any other value.
func numberTextOf(v bson.RawValue) string {
	if text, _ := v.StringValueOK(); len(text) <= maxNumberText && numberText.MatchString(text) {
		return text
	}
	return ""
}

func toDouble(v bson.RawValue) (bson.RawValue, bool) {
	text := numberTextOf(v)
	if v = asNumber(v); isDecimal(v) {
		text = v.Decimal128().String()
	} else if v.IsNumber() {
		return value.Double(value.Float(v)), true
	}
	f, err := strconv.ParseFloat(text, 64)
	return value.Double(f), err == nil
}

func toDecimal(v bson.RawValue) (bson.RawValue, bool) {
	if v = asNumber(v); v.IsNumber() {
		return value.Decimal(value.DecimalOf(v)), true
	}
	d, condition, err := value.Decimal128.NewFromString(numberTextOf(v))
	if err != nil || condition.Overflow() || condition.Underflow() {
		return v, false
	}
	return value.Decimal(d), true
}

func toString(v bson.RawValue) (bson.RawValue, bool) {
	switch v.Type {
	case bson.TypeBoolean:
		return value.Text(strconv.FormatBool(v.Boolean())), true
	case bson.TypeInt32, bson.TypeInt64:
		return value.Text(strconv.FormatInt(v.AsInt64(), 10)), true
	case bson.TypeDouble:
		return value.Text(formatDouble(v.Double())), true
	case bson.TypeDecimal128:
		return value.Text(v.Decimal128().String()), true
	case bson.TypeObjectID:
		return value.Text(v.ObjectID().Hex()), true
	case bson.TypeDateTime:
		return value.Text(v.Time().UTC().Format(document.TimeLayout)), true
	}
	return v, false
}

// formatDouble gives the shortest digits that identify a double, with an exponent only if the number is very large
// or small.
func formatDouble(f float64) string {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case size >= 1e16 || size < 1e-4 && size != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func toDate(v bson.RawValue) (bson.RawValue, bool) {
	switch t, isTime := timeOf(v); {
	case isTime:
		return value.Date(t.UnixMilli()), true
	case v.Type == bson.TypeString:
		t, err := parseDate(v.StringValue(), "", nil)
		return value.Date(t.UnixMilli()), err == nil
	}
	millis, _, fits := document.Integer(v)
	// As in MongoDB, any number but an int converts to a date.
	return value.Date(millis), fits && v.Type != bson.TypeInt32
}

// timeOf returns the time of a date, a timestamp or an ObjectId.
func timeOf(v bson.RawValue) (time.Time, bool) {
	switch v.Type {
	case bson.TypeDateTime:
		return time.UnixMilli(v.DateTime()), true
	case bson.TypeTimestamp:
		seconds, _ := v.Timestamp()
		return time.Unix(int64(seconds), 0), true
	case bson.TypeObjectID:
		return v.ObjectID().Timestamp(), true
	}
	return time.Time{}, false
}

func toObjectID(v bson.RawValue) (bson.RawValue, bool) {
	text, _ := v.StringValueOK()
	id, err := bson.ObjectIDFromHex(text)
	return value.ObjectID(id), err == nil
}
