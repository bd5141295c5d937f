package lua

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// maxResults is the most values that a library function such as unpack may return, as in Lua 5.1.
const maxResults = 8000

// Environment is the global variables that runs share.
type Environment struct{ meta *Table }

// NewEnvironment returns an Environment with the standard libraries and the variables in extra, which take
// precedence. The values in extra must be of the kinds that Frozen accepts. Reading any other global variable is an
// error.
func NewEnvironment(extra map[string]any) Environment {
	fields := baseLibrary()
	fields["string"] = stringMeta.entries[0].value
	fields["table"] = Frozen(tableLibrary())
	fields["math"] = Frozen(mathLibrary())
	maps.Copy(fields, extra)
	shared := Frozen(fields)
	shared.meta = Frozen(map[string]any{"__index": func(s *State, args Args) {
		s.Errorf("Script attempted to access nonexistent global variable '%.200s'", args.String(2))
	}})
	return Environment{meta: Frozen(map[string]any{"__index": shared})}
}

func baseLibrary() map[string]any {
	next := &Function{name: "next", builtin: baseNext}
	nextItem := &Function{name: "ipairs", builtin: baseNextItem}
	return map[string]any{
		"_VERSION":     "Lua 5.1",
		"assert":       baseAssert,
		"error":        baseError,
		"getmetatable": baseGetMetatable,
		"ipairs":       func(s *State, args Args) { s.pushAll([]Value{nextItem, args.Table(1), 0.0}) },
		"next":         next,
		"pairs":        func(s *State, args Args) { s.pushAll([]Value{next, args.Table(1), nil}) },
		"pcall":        basePcall,
		"rawequal":     func(s *State, args Args) { s.Push(s.rawEqual(args.Any(1), args.Any(2))) },
		"rawget":       func(s *State, args Args) { s.Push(s.Get(args.Table(1), args.Any(2))) },
		"rawset":       baseRawSet,
		"select":       baseSelect,
		"setmetatable": baseSetMetatable,
		"tonumber":     baseToNumber,
		"tostring":     baseToString,
		"type":         func(s *State, args Args) { s.Push(TypeName(args.Any(1))) },
		"unpack":       baseUnpack,
		"xpcall":       baseXpcall,
	}
}

func baseAssert(s *State, args Args) {
	switch {
	case Truthy(args.Any(1)):
		s.pushAll(args.Values)
	case args.Get(2) == nil:
		s.Errorf("assertion failed!")
	default:
		s.Raise(s.withPosition(s.line, args.String(2)))
	}
}

func baseError(s *State, args Args) {
	v := args.Get(1)
	if text, ok := s.ToString(v); ok {
		switch args.IntOr(2, 1) {
		case 1:
			v = s.withPosition(s.line, text)
		case 2:
			v = s.withPosition(s.callerLine, text)
		}
	}
	s.Raise(v)
}

// protectedCall pushes true and the results of a call, or pushes nothing and returns its error.
func (s *State) protectedCall(callee Value, args []Value) *Error {
	return s.Try(func() {
		s.Push(true)
		start, line := len(s.stack), s.line
		s.pushAll(args)
		s.line = 0
		s.call(callee, start, "")
		s.line = line
	})
}

// basePcall implements pcall as Redis does: if the error is a table with a string in its field err, that string is
// returned in its place.
func basePcall(s *State, args Args) {
	failure := s.protectedCall(args.Any(1), args.Values[1:])
	if failure == nil {
		return
	}
	v := failure.Value
	if t, ok := v.(*Table); ok {
		if text, ok := s.Get(t, "err").(string); ok {
			v = text
		}
	}
	s.Push(false)
	s.Push(v)
}

func baseXpcall(s *State, args Args) {
	handler := args.Any(2)
	failure := s.protectedCall(args.Get(1), nil)
	if failure == nil {
		return
	}
	var v Value = "error in error handling"
	s.Try(func() { v = s.Call(handler, failure.Value) })
	s.Push(false)
	s.Push(v)
}

func baseGetMetatable(s *State, args Args) {
	meta := metatable(args.Any(1))
	if meta == nil {
		s.Push(nil)
	} else if substitute := s.Get(meta, "__metatable"); substitute != nil {
		s.Push(substitute)
	} else {
		s.Push(meta)
	}
}

func baseSetMetatable(s *State, args Args) {
	t := args.Table(1)
	meta, ok := args.Get(2).(*Table)
	if !ok && (len(args.Values) < 2 || args.Get(2) != nil) {
		args.Reject(2, "nil or table expected")
	}
	if s.metamethod(t, "__metatable") != nil {
		s.Errorf("cannot change a protected metatable")
	}
	s.checkWritable(t)
	t.meta = meta
	s.Push(t)
}

func baseNext(s *State, args Args) {
	key, value := s.Next(args.Table(1), args.Get(2))
	s.Push(key)
	if key != nil {
		s.Push(value)
	}
}

func baseNextItem(s *State, args Args) {
	i := args.Int(2) + 1
	if v := s.Item(args.Table(1), i); v != nil {
		s.Push(float64(i))
		s.Push(v)
	}
}

func baseRawSet(s *State, args Args) {
	s.Set(args.Table(1), args.Any(2), args.Any(3))
	s.Push(args.Get(1))
}

func baseSelect(s *State, args Args) {
	count := len(args.Values)
	if text, ok := args.Get(1).(string); ok && strings.HasPrefix(text, "#") {
		s.Push(float64(count - 1))
		return
	}
	n := args.Int(1)
	if n < 0 {
		n += count
	}
	if n < 1 {
		args.Reject(1, "index out of range")
	}
	s.pushAll(args.Values[min(n, count):])
}

func baseToNumber(s *State, args Args) {
	base := args.IntOr(2, 10)
	if base == 10 {
		if f, ok := s.ToNumber(args.Any(1)); ok {
			s.Push(f)
		} else {
			s.Push(nil)
		}
		return
	}
	text := args.String(1)
	if base < 2 || base > 36 {
		args.Reject(2, "base out of range")
	}
	s.Charge(8 + len(text))
	text = strings.ToLower(strings.Trim(text, spaces))
	if base == 16 {
		text = strings.TrimPrefix(text, "0x")
	}
	if n, err := strconv.ParseUint(text, base, 64); err == nil {
		s.Push(float64(n))
	} else {
		s.Push(nil)
	}
}

func baseToString(s *State, args Args) {
	v := args.Any(1)
	if handler := s.metamethod(v, "__tostring"); handler != nil {
		s.Push(s.Call(handler, v))
		return
	}
	switch v := v.(type) {
	case nil:
		s.Push("nil")
	case bool:
		s.Push(strconv.FormatBool(v))
	case string, float64:
		text, _ := s.ToString(v)
		s.Push(text)
	case Null:
		s.Push("userdata: (nil)")
	default:
		s.Allocate(indexBytes + 2*stringBytes)
		s.Charge(20)
		if s.addresses == nil {
			s.addresses = map[Value]int{}
		}
		if s.addresses[v] == 0 {
			s.addresses[v] = len(s.addresses) + 1
		}
		s.Push(fmt.Sprintf("%s: 0x%08x", TypeName(v), s.addresses[v]))
	}
}

func baseUnpack(s *State, args Args) {
	t := args.Table(1)
	first, last := args.IntOr(2, 1), args.IntOr(3, t.Len())
	if last-first >= maxResults {
		s.Errorf("too many results to unpack")
	}
	for i := first; i <= last; i++ {
		s.Push(s.Item(t, i))
	}
}
