package lua

import "math"

// Args is the arguments of a Builtin. Its methods number the arguments from 1, and raise Lua's errors for a
// wrong argument.
type Args struct {
	// Values is valid until the Builtin returns.
	Values []Value
	s      *State
	name   string
}

// Get returns an argument, or nil if it is missing.
func (a Args) Get(n int) Value {
	if n > len(a.Values) {
		return nil
	}
	return a.Values[n-1]
}

// Reject raises an error about an argument. It does not return.
func (a Args) Reject(n int, problem string) {
	a.s.Errorf("bad argument #%d to '%s' (%s)", n, a.name, problem)
}

func (a Args) rejectType(n int, expected string) {
	got := "no value"
	if n <= len(a.Values) {
		got = TypeName(a.Get(n))
	}
	a.Reject(n, expected+" expected, got "+got)
}

// Any returns an argument that may be nil but not missing.
func (a Args) Any(n int) Value {
	if n > len(a.Values) {
		a.Reject(n, "value expected")
	}
	return a.Get(n)
}

// Number returns an argument as a number.
func (a Args) Number(n int) float64 {
	f, ok := a.s.ToNumber(a.Get(n))
	if !ok {
		a.rejectType(n, "number")
	}
	return f
}

// Int returns an argument as an integer. It is clamped to 32 bits, so that sums and products cannot overflow.
func (a Args) Int(n int) int {
	f := a.Number(n)
	if math.IsNaN(f) {
		return 0
	}
	return int(max(min(f, math.MaxInt32), math.MinInt32))
}

// IntOr is Int for an optional argument.
func (a Args) IntOr(n, fallback int) int {
	if a.Get(n) == nil {
		return fallback
	}
	return a.Int(n)
}

// String returns an argument as a string.
func (a Args) String(n int) string {
	text, ok := a.s.ToString(a.Get(n))
	if !ok {
		a.rejectType(n, "string")
	}
	return text
}

// Table returns an argument that is a table.
func (a Args) Table(n int) *Table {
	t, ok := a.Get(n).(*Table)
	if !ok {
		a.rejectType(n, "table")
	}
	return t
}

func (a Args) function(n int) *Function {
	f, ok := a.Get(n).(*Function)
	if !ok {
		a.rejectType(n, "function")
	}
	return f
}
