package lua

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

const spaces = " \t\n\v\f\r"

// FormatNumber writes f as C's %.*g does, with at most 17 digits.
func (s *State) FormatNumber(f float64, digits int) string {
	s.AllocateString(24)
	s.Charge(8)
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return formatNonFinite(f)
	case f == math.Trunc(f) && f != 0 && math.Abs(f) < 1e14:
		return strconv.FormatInt(int64(f), 10)
	}
	return strconv.FormatFloat(f, 'g', digits, 64)
}

func formatNonFinite(f float64) string {
	text := "inf"
	if math.IsNaN(f) {
		text = "nan"
	}
	if math.Signbit(f) {
		return "-" + text
	}
	return text
}

// ParseNumber reads a number as C's strtod does, and allows spaces around it.
func (s *State) ParseNumber(text string) (float64, bool) {
	s.Charge(8 + len(text))
	f, ok := parseNumber(text)
	// strconv falls back on arbitrary precision for some numbers that have many digits or a large exponent.
	if size := math.Abs(f); ok && (len(text) > 40 || (size < 1e-30 || size > 1e30) && strings.ContainsAny(text, "eE")) {
		s.Charge(3000)
	}
	return f, ok
}

func parseNumber(text string) (float64, bool) {
	text = strings.Trim(text, spaces)
	if strings.Contains(text, "_") {
		return 0, false
	}
	if len(text) == 4 && (text[0] == '+' || text[0] == '-') && strings.EqualFold(text[1:], "nan") {
		text = text[1:] // strconv allows no sign before NaN.
	}
	if strings.ContainsAny(text, "xX") && !strings.ContainsAny(text, "pP") {
		text += "p0" // Go requires the exponent of a hexadecimal number.
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil || errors.Is(err, strconv.ErrRange)
}

// Truncate drops the fraction of f. A value that is out of range becomes the lowest integer, as it does in C on
// x86-64. In Go the result for such a value depends on the processor, and members may have different
// processors.
func Truncate(f float64) int64 {
	if f >= -(1<<63) && f < 1<<63 {
		return int64(f)
	}
	return math.MinInt64
}
