package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// numberSyntax returns the pattern of a number with a decimal mark and a group separator. It does not match what
// is more likely a code: 007, +4930123, 12E3, 20 digits or more and, without a fraction, 555 123 456 and
// 192.168.100.200.
func numberSyntax(decimal, group string) *regexp.Regexp {
	const power, plain = `[eE][+-]?\d{1,3}`, `0|[1-9]\d{0,18}`
	group = `[` + group + `'’\x{a0}\x{202f}`
	return regexp.MustCompile(`^[-−]?((` + plain + `)([eE][+-]\d{1,3})?|[1-9]\d{0,2}(` + group + `]\d{3}){1,2}|` +
		`(` + plain + `|[1-9]\d{0,2}(` + group + ` ]\d{3})+)?[` + decimal + `]\d+(` + power + `)?)$`)
}

var numberSyntaxes = map[rune]*regexp.Regexp{'.': numberSyntax(".", ","), ',': numberSyntax(",", ".")}

func readNumber(text string, decimal rune) (bson.RawValue, bool) {
	// Up to 18 digits without a leading zero are always a number, so the pattern need not be run.
	if isPlain := len(text) < 19 && isDigits(text) && text[0] != '0'; !isPlain {
		if !numberSyntaxes[decimal].MatchString(text) {
			return bson.RawValue{}, false
		}
		text = strings.Map(func(r rune) rune {
			switch {
			case r == decimal:
				return '.'
			case r == '−':
				return '-'
			case strings.ContainsRune("0123456789eE+-", r):
				return r
			}
			return -1
		}, text)
	}
	v, err := document.Number(text)
	return v, err == nil
}

// isNumeric reports whether text is a number under either decimal mark.
func isNumeric(text string) bool {
	_, point := readNumber(text, '.')
	_, comma := readNumber(text, ',')
	return point || comma
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// readNumberAs parses a number whose decimal mark is decimal. If decimal is 0, the mark is not known, and a number
// that the two marks would read differently is an error.
func readNumberAs(text string, decimal rune) (bson.RawValue, error) {
	v, ok := readNumber(text, cmp.Or(decimal, '.'))
	if decimal == 0 {
		other, otherOK := readNumber(text, ',')
		if ok && otherOK && !v.Equal(other) {
			return v, fmt.Errorf("%.40q is not a clear number without --decimal point or --decimal comma", text)
		}
		if !ok {
			v, ok = other, otherOK
		}
	}
	if !ok {
		return v, fmt.Errorf("%.40q is not a number", text)
	}
	return v, nil
}

// decimalMarks works out whether a file's decimal mark is a point or a comma. That decides whether 1.234 is a little
// over one, or over a thousand.
type decimalMarks struct {
	given, delimiter rune
	// point is set if some column's fractions can be read only with a decimal point, and comma if only with a
	// decimal comma.
	point, comma bool
}

func fits(cells []cell, decimal rune) bool {
	return all(cells, func(text string) bool { _, ok := readNumber(text, decimal); return ok })
}

func firstWith(cells []cell, marks string) int {
	return slices.IndexFunc(cells, func(c cell) bool { return strings.ContainsAny(c.text, marks) })
}

func (m *decimalMarks) learn(columns [][]cell) {
	for _, cells := range columns {
		point, comma := fits(cells, '.'), fits(cells, ',')
		m.point = m.point || point && !comma && firstWith(cells, ".") >= 0
		// In a file that is delimited by commas, "1,2" could equally be a list.
		m.comma = m.comma || comma && !point && firstWith(cells, ",") >= 0 && m.delimiter != ','
	}
}

// usual returns the file's decimal mark, or 0 if it is not known. A delimiter of semicolons suggests a decimal
// comma.
func (m *decimalMarks) usual() rune {
	switch {
	case m.given != 0:
		return m.given
	case m.comma && !m.point:
		return ','
	case !m.comma && (m.point || m.delimiter != ';'):
		return '.'
	}
	return 0
}

// of reports whether a column holds numbers, and returns their decimal mark. It fails if it cannot tell which mark the
// column uses.
func (m *decimalMarks) of(cells []cell) (mark rune, numeric bool, _ error) {
	point, comma := fits(cells, '.'), fits(cells, ',')
	i := firstWith(cells, ".,")
	switch hasComma := firstWith(cells, ",") >= 0; {
	case m.given != 0:
		return m.given, fits(cells, m.given), nil
	// No cell has a point or a comma, so both marks read the cells alike.
	case i < 0:
		return m.usual(), point, nil
	case point && !comma:
		return '.', true, nil
	// The column is not numbers if its cells fit neither mark. Nor is it if they fit a decimal comma only by treating
	// points as group separators, while nothing in the file shows a decimal comma.
	case !point && (!comma || !hasComma && !m.comma):
		return 0, false, nil
	case !point && m.delimiter != ',':
		return ',', true, nil
	// The cells fit both marks. The file's usual mark decides if some column has shown it, or if no cell has a comma.
	case point && m.usual() != 0 && (m.point || m.comma || !hasComma):
		return m.usual(), true, nil
	}
	return 0, false, fmt.Errorf("line %d: %.40q can be read in two ways; name the decimal mark with --decimal point or --decimal comma", cells[i].line, cells[i].text)
}
