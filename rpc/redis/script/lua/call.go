package lua

import "slices"

// builtinLevels is how many levels of MaxDepth the call of a Builtin counts for.
const builtinLevels = 8

// Call calls a function, and returns its first result.
func (s *State) Call(callee Value, args ...Value) Value {
	start := len(s.stack)
	s.pushAll(args)
	s.call(callee, start, "")
	return s.popFirst(start)
}

// popFirst drops the values from start on, and returns the first of them.
func (s *State) popFirst(start int) Value {
	var first Value
	if len(s.stack) > start {
		first = s.stack[start]
	}
	s.stack = s.stack[:start]
	return first
}

// call replaces the arguments in stack[start:] with the results of callee. origin describes callee in an
// error message, such as "global 'f'".
func (s *State) call(callee Value, start int, origin string) {
	f, ok := callee.(*Function)
	if !ok {
		if f, ok = s.metamethod(callee, "__call").(*Function); !ok {
			s.typeError("call", callee, origin)
		}
		s.insert(start, callee)
	}
	results := len(s.stack)
	if f.builtin != nil {
		s.Enter(builtinLevels)
		f.builtin(s, Args{s: s, name: f.name, Values: s.stack[start:results:results]})
		s.Leave(builtinLevels)
	} else {
		results = s.callLua(f, start)
	}
	n := copy(s.stack[start:], s.stack[results:])
	s.stack = s.stack[:start+n]
	s.Charge(4 + n/4)
}

func (s *State) insert(position int, v Value) {
	s.Charge((len(s.stack) - position) / 4)
	s.reserve(1)
	s.stack = slices.Insert(s.stack, position, v)
}

// callLua runs a Lua function, and returns the position in the stack of its first result. The results extend
// to the top of the stack.
func (s *State) callLua(f *Function, start int) int {
	p, caller := f.proto, s.frame
	s.Enter(p.levels)
	s.frame = frame{upvalues: f.upvalues, varargs: start, base: start, line: caller.line, callerLine: caller.line}
	if extra := start + len(p.params); p.variadic && len(s.stack) > extra {
		s.varargs, s.base = extra, len(s.stack)
		s.pushAll(s.stack[start:extra])
	}
	s.setTop(s.base + p.slots)
	s.Charge(len(p.params) / 2)
	for _, param := range p.params {
		if param.captured {
			s.declare(param, s.stack[s.base+param.slot])
		}
	}
	results := len(s.stack)
	if p.body(s) == flowReturn {
		results = s.results
	}
	s.frame = caller
	s.Leave(p.levels)
	return results
}

// declare gives a local variable its first value. A variable that an inner function captures gets a new cell
// each time.
func (s *State) declare(v *variable, value Value) {
	if v.captured {
		s.Allocate(slotBytes)
		value = &cell{value}
	}
	s.stack[s.base+v.slot] = value
}
