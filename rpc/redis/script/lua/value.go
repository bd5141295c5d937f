package lua

// Value is a Lua value: nil, a bool, a float64, a string, a *Table, a *Function or Null.
type Value = any

// Null is the only value of the type userdata. It stands for a null where nil cannot be stored.
type Null struct{}

// Builtin is a function written in Go. It returns its results with State.Push.
type Builtin func(s *State, args Args)

// Function is a Builtin, or a Lua function with the variables that it captured.
type Function struct {
	name     string
	builtin  Builtin
	proto    *prototype
	upvalues []*cell
}

// cell holds a local variable that a function captured.
type cell struct{ value Value }

// TypeName returns the result of Lua's function type.
func TypeName(v Value) string {
	switch v.(type) {
	case nil:
		return "nil"
	case bool:
		return "boolean"
	case float64:
		return "number"
	case string:
		return "string"
	case *Table:
		return "table"
	case *Function:
		return "function"
	}
	return "userdata"
}

// Truthy reports whether v is neither nil nor false.
func Truthy(v Value) bool {
	if b, ok := v.(bool); ok {
		return b
	}
	return v != nil
}

// ToNumber converts a number, or a string that spells one, to a float64. It reports false for
// any other value.
func (s *State) ToNumber(v Value) (float64, bool) {
	switch v := v.(type) {
	case float64:
		return v, true
	case string:
		return s.ParseNumber(v)
	}
	return 0, false
}

// ToString returns a string as it is, and a number as Lua prints it. It reports false for any
// other value.
func (s *State) ToString(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case float64:
		return s.FormatNumber(v, 14), true
	}
	return "", false
}
