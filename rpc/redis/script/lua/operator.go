package lua

import (
	"math"
	"strings"
)

// maxMetaChain is how many __index or __newindex tables Lua follows.
const maxMetaChain = 100

// stringMeta is the metatable of all strings. It is set by init because the string library refers to it indirectly.
var stringMeta *Table

func init() { stringMeta = Frozen(map[string]any{"__index": Frozen(stringLibrary())}) }

func metatable(v Value) *Table {
	switch v := v.(type) {
	case *Table:
		return v.meta
	case string:
		return stringMeta
	}
	return nil
}

func (s *State) metamethod(v, event Value) Value {
	if meta := metatable(v); meta != nil {
		return s.Get(meta, event)
	}
	return nil
}

// typeError raises the error for an operand of the wrong type. origin names the operand, such as "local 'x'", or is
// empty.
func (s *State) typeError(action string, v Value, origin string) {
	if origin == "" {
		s.Errorf("attempt to %s a %s value", action, TypeName(v))
	}
	s.Errorf("attempt to %s %s (a %s value)", action, origin, TypeName(v))
}

// index returns object[key].
func (s *State) index(object, key Value, origin string) Value {
	for range maxMetaChain {
		t, isTable := object.(*Table)
		if isTable {
			if v := s.Get(t, key); v != nil {
				return v
			}
		}
		switch handler := s.metamethod(object, "__index").(type) {
		case nil:
			if !isTable {
				s.typeError("index", object, origin)
			}
			return nil
		case *Function:
			return s.Call(handler, object, key)
		default:
			object, origin = handler, ""
		}
	}
	s.Errorf("loop in gettable")
	return nil
}

// setIndex assigns object[key].
func (s *State) setIndex(object, key, value Value, origin string) {
	for range maxMetaChain {
		handler := s.metamethod(object, "__newindex")
		if t, ok := object.(*Table); ok && (handler == nil || s.Get(t, key) != nil) {
			s.Set(t, key, value)
			return
		}
		switch handler.(type) {
		case nil:
			s.typeError("index", object, origin)
		case *Function:
			s.Call(handler, object, key, value)
			return
		}
		object, origin = handler, ""
	}
	s.Errorf("loop in settable")
}

// arithmetic is an operator on numbers.
type arithmetic struct {
	event Value
	apply func(a, b float64) float64
	steps int
}

var (
	negation    = arithmetic{"__unm", func(a, _ float64) float64 { return -a }, 1}
	arithmetics = map[string]arithmetic{
		"+": {"__add", func(a, b float64) float64 { return a + b }, 1},
		"-": {"__sub", func(a, b float64) float64 { return a - b }, 1},
		"*": {"__mul", func(a, b float64) float64 { return a * b }, 1},
		"/": {"__div", func(a, b float64) float64 { return a / b }, 1},
		// The conversion keeps Go from fusing the multiplication and the subtraction, which would round differently.
		"%": {"__mod", func(a, b float64) float64 { return a - float64(math.Floor(a/b)*b) }, 2},
		"^": {"__pow", power, 12},
	}
)

// power is math.Pow, except that whole powers of ten are exact, as they are in C.
func power(a, b float64) float64 {
	if a == 10 && b == math.Trunc(b) && math.Abs(b) <= 31 {
		return math.Pow10(int(b))
	}
	return math.Pow(a, b)
}

// calculate applies an operator to operands that are not both numbers.
func (s *State) calculate(op arithmetic, a, b Value, originA, originB string) Value {
	x, okA := s.ToNumber(a)
	y, okB := s.ToNumber(b)
	if okA && okB {
		return op.apply(x, y)
	}
	handler := s.binaryHandler(a, b, op.event)
	if handler == nil {
		if okA {
			a, originA = b, originB
		}
		s.typeError("perform arithmetic on", a, originA)
	}
	return s.Call(handler, a, b)
}

func (s *State) binaryHandler(a, b, event Value) Value {
	if handler := s.metamethod(a, event); handler != nil {
		return handler
	}
	return s.metamethod(b, event)
}

// comparisonHandler returns the metamethod for event if a and b have the same one.
func (s *State) comparisonHandler(a, b, event Value) Value {
	if handler := s.metamethod(a, event); handler != nil && s.rawEqual(handler, s.metamethod(b, event)) {
		return handler
	}
	return nil
}

func (s *State) rawEqual(a, b Value) bool {
	if x, ok := a.(string); ok {
		y, ok := b.(string)
		if !ok || len(x) != len(y) {
			return false
		}
		s.Charge(len(x) / bytesPerStep)
	}
	return a == b
}

func (s *State) equal(a, b Value) bool {
	if s.rawEqual(a, b) {
		return true
	}
	if _, ok := a.(*Table); !ok {
		return false
	}
	handler := s.comparisonHandler(a, b, "__eq")
	return handler != nil && Truthy(s.Call(handler, a, b))
}

func (s *State) less(a, b Value) bool {
	switch x := a.(type) {
	case float64:
		if y, ok := b.(float64); ok {
			return x < y
		}
	case string:
		if y, ok := b.(string); ok {
			s.Charge(1 + min(len(x), len(y))/bytesPerStep)
			return x < y
		}
	}
	handler := s.comparisonHandler(a, b, "__lt")
	if handler == nil {
		s.orderError(a, b)
	}
	return Truthy(s.Call(handler, a, b))
}

func (s *State) lessOrEqual(a, b Value) bool {
	switch x := a.(type) {
	case float64:
		if y, ok := b.(float64); ok {
			return x <= y
		}
	case string:
		if _, ok := b.(string); ok {
			return !s.less(b, a)
		}
	}
	if handler := s.comparisonHandler(a, b, "__le"); handler != nil {
		return Truthy(s.Call(handler, a, b))
	}
	if s.comparisonHandler(a, b, "__lt") == nil {
		s.orderError(a, b)
	}
	return !s.less(b, a)
}

func (s *State) orderError(a, b Value) {
	if TypeName(a) == TypeName(b) {
		s.Errorf("attempt to compare two %s values", TypeName(a))
	}
	s.Errorf("attempt to compare %s with %s", TypeName(a), TypeName(b))
}

func (s *State) length(v Value, origin string) Value {
	switch v := v.(type) {
	case string:
		return float64(len(v))
	case *Table:
		return float64(v.Len())
	}
	s.typeError("get length of", v, origin)
	return nil
}

func isText(v Value) bool {
	switch v.(type) {
	case string, float64:
		return true
	}
	return false
}

// concat pops the values from start on, and joins them from the right. Adjacent strings are joined in one allocation.
func (s *State) concat(start int, origins []string) Value {
	for len(s.stack) > start+1 {
		last := len(s.stack) - 1
		first := last - 1
		var joined Value
		if a, b := s.stack[first], s.stack[last]; isText(a) && isText(b) {
			for first > start && isText(s.stack[first-1]) {
				first--
			}
			joined = s.join(s.stack[first:])
		} else {
			handler := s.binaryHandler(a, b, "__concat")
			if handler == nil {
				if isText(a) {
					first = last
				}
				s.typeError("concatenate", s.stack[first], origins[first-start])
			}
			joined = s.Call(handler, a, b)
		}
		s.stack = append(s.stack[:first], joined)
	}
	return s.popFirst(start)
}

// join concatenates strings and numbers.
func (s *State) join(parts []Value) string {
	texts, length := make([]string, 0, 8), 0
	for _, part := range parts {
		text, _ := s.ToString(part)
		texts = append(texts, text)
		length = min(length+len(text), MaxMemory)
	}
	s.AllocateString(length)
	return strings.Join(texts, "")
}
