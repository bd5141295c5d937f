package dynamo

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cockroachdb/apd/v3"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// DynamoDB's range of numbers.
const maxDigits, lowestPower, highestPower = 38, -130, 125

var numberSyntax = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,6})?$`)

// Decimal is one of DynamoDB's numbers. Equal numbers are equal Decimals, and the zero value is 0.
type Decimal struct {
	negative bool
	// digits has no zero at either end. The number is digits × 10^exponent.
	digits   string
	exponent int
}

// parseDecimal refuses a number that it would have to round.
func parseDecimal(text string) (Decimal, error) {
	if !numberSyntax.MatchString(text) {
		return Decimal{}, Invalid("%.50q is not a number", text)
	}
	return decimalOf(text)
}

func decimalOf(literal string) (Decimal, error) {
	digits, exponent := document.Significant(literal)
	n := Decimal{literal[0] == '-' && digits != "", digits, exponent}
	if len(digits) > maxDigits || n.power() < lowestPower || n.power() > highestPower {
		return Decimal{}, Invalid("%.50s is not among DynamoDB's numbers, which have up to %d digits and lie between 1E%d and 1E%d",
			literal, maxDigits, lowestPower, highestPower+1)
	}
	return n, nil
}

// readDecimal converts a stored number. A double is read as the shortest decimal that gives it, which is the
// number that the client wrote.
func readDecimal(v bson.RawValue) (_ Decimal, ok bool) {
	var literal string
	switch v.Type {
	case bson.TypeInt32, bson.TypeInt64:
		literal = strconv.FormatInt(v.AsInt64(), 10)
	case bson.TypeDouble:
		literal = strconv.FormatFloat(v.Double(), 'e', -1, 64)
	case bson.TypeDecimal128:
		literal = v.Decimal128().String()
	default:
		wide, _ := document.Wide(v)
		literal = string(wide)
	}
	if literal == "" || strings.ContainsAny(literal, "NI") { // NaN, or an infinity.
		return Decimal{}, false
	}
	n, err := decimalOf(literal)
	return n, err == nil
}

// power returns the power of ten of the first digit.
func (n Decimal) power() int { return len(n.digits) - 1 + n.exponent }

func (n Decimal) sign() string {
	if n.negative {
		return "-"
	}
	return ""
}

// String writes the number in full, without an exponent, as DynamoDB does.
func (n Decimal) String() string {
	switch whole := n.power() + 1; {
	case n.exponent >= 0:
		return n.sign() + cmp.Or(n.digits, "0") + strings.Repeat("0", n.exponent)
	case whole > 0:
		return n.sign() + n.digits[:whole] + "." + n.digits[whole:]
	default:
		return n.sign() + "0." + strings.Repeat("0", -whole) + n.digits
	}
}

// Value stores the number in the narrowest type that holds it.
func (n Decimal) Value() Value {
	// longestInteger is the number of digits in the largest int64.
	const longestInteger = 19
	literal := n.sign() + n.digits + "E" + strconv.Itoa(n.exponent)
	if n.exponent >= 0 && n.power() < longestInteger {
		literal = n.String()
	}
	if v, err := document.Number(literal); err == nil {
		return Value{v}
	}
	return valueOf(binary(document.WideNumber, []byte(literal)))
}

// Negated returns -n.
func (n Decimal) Negated() Decimal {
	n.negative = !n.negative && n.digits != ""
	return n
}

// Plus adds exactly, and refuses a sum that is not among DynamoDB's numbers.
func (n Decimal) Plus(other Decimal) (Decimal, error) {
	x, _, _ := apd.NewFromString(n.String()) // It cannot fail on the output of String.
	y, _, _ := apd.NewFromString(other.String())
	_, _ = apd.BaseContext.Add(x, x, y) // That context does not round, and its range is far wider than DynamoDB's.
	return decimalOf(x.Text('f'))
}

// sortable returns printable bytes that sort as the numbers do. Zero is encoded as "0". A positive number is
// "p", its power of ten plus 130, a colon, and its digits, so 42 is "p131:42". A negative number starts with -,
// has the nines' complement of those digits, and ends with ~.
func (n Decimal) sortable() []byte {
	if n.digits == "" {
		return []byte("0")
	}
	text := fmt.Appendf(nil, "p%03d:%s", n.power()-lowestPower, n.digits)
	if !n.negative {
		return text
	}
	for i, c := range text {
		if '0' <= c && c <= '9' {
			text[i] = '0' + '9' - c
		}
	}
	text[0] = '-'
	return append(text, '~')
}
