package lua

import (
	"fmt"
	"math/rand/v2"
	"strconv"
)

// ChunkName is the name of the source in the position of an error.
const ChunkName = "user_script"

// Error is a Lua error that no pcall caught.
type Error struct {
	// Value is what was raised. Its tables belong to the State that raised it.
	Value Value
	Line  int
}

// State is one run. It is not safe for concurrent use. Its methods raise errors by panicking, so they may be called
// only inside Run.
type State struct {
	meter   Meter
	globals *Table
	// stack has the local variables, arguments and results of the calls in progress. It may move whenever Lua code
	// runs, so positions in it are kept as indexes.
	stack []Value
	frame
	// results is the position in stack of the values of the return statement that just ran.
	results int

	steps, nextPace int
	allocated, held int
	// countedDepth is the depth up to which the memory of the Go stack has been counted.
	depth, countedDepth int
	stopped             error

	random *rand.Rand
	// addresses numbers the tables and functions that tostring has seen, so that the script never learns a real
	// address.
	addresses map[Value]int
}

// frame describes the Lua function that is running.
type frame struct {
	upvalues []*cell
	// The extra arguments are stack[varargs:base], and the local variables start at base.
	varargs, base int
	// line is the current line of the function, and callerLine is the line of its call. Each is 0 if the code at
	// that place is a Builtin.
	line, callerLine int
}

// Run calls body with a new State. It returns the error that stopped the run, if any. A panic that is caused by a
// bug in Go code is returned as a PanicError.
func Run(meter Meter, body func(*State)) (err error) {
	s := &State{meter: meter, stack: make([]Value, 0, 48), nextPace: paceSteps, countedDepth: freeLevels}
	defer func() {
		if cause := recover(); s.stopped != nil {
			err = s.stopped
		} else if cause != nil {
			err = PanicError{cause}
		}
	}()
	body(s)
	return nil
}

// PanicError is an unexpected panic.
type PanicError struct{ Cause any }

func (e PanicError) Error() string { return fmt.Sprint("panic: ", e.Cause) }

// Meter returns the Meter that was given to Run.
func (s *State) Meter() Meter { return s.meter }

// Execute runs a program, and returns its first result. Its global variables are read-only. They are those in globals,
// which Execute freezes, and those that an Environment provides.
func (s *State) Execute(p *Program, globals *Table, env Environment) (result Value, failure *Error) {
	s.Set(globals, "_G", globals)
	globals.meta, globals.frozen = env.meta, true
	s.globals = globals
	failure = s.Try(func() { result = s.Call(&Function{proto: p.main}) })
	return result, failure
}

// Try calls body, and returns the Lua error that it raises. It does not recover from State.Stop.
func (s *State) Try(body func()) (failure *Error) {
	saved, top, depth := s.frame, len(s.stack), s.depth
	defer func() {
		if s.stopped != nil {
			return
		}
		cause := recover()
		if cause == nil {
			return
		}
		var ok bool
		if failure, ok = cause.(*Error); !ok {
			s.Stop(PanicError{cause})
		}
		// The cost of a panic grows with the number of Go frames that it passes.
		s.steps += 100 + 20*(s.depth-depth)
		s.frame, s.stack, s.depth = saved, s.stack[:min(top, len(s.stack))], depth
	}()
	body()
	return nil
}

// Raise raises v as a Lua error. It does not return.
func (s *State) Raise(v Value) { panic(&Error{Value: v, Line: s.line}) }

// Errorf raises a message that begins with the current position. It does not return.
func (s *State) Errorf(format string, args ...any) {
	s.Raise(s.withPosition(s.line, fmt.Sprintf(format, args...)))
}

func (s *State) withPosition(line int, message string) string {
	s.AllocateString(32 + len(message))
	if line == 0 {
		return message
	}
	return ChunkName + ":" + strconv.Itoa(line) + ": " + message
}

// Push adds a value to the stack. A Builtin pushes its results.
func (s *State) Push(v Value) {
	if len(s.stack) == cap(s.stack) {
		s.reserve(1)
	}
	s.stack = append(s.stack, v)
}

func (s *State) reserve(n int) {
	if len(s.stack)+n > MaxStack {
		s.Stop(LimitError(fmt.Sprintf("the limit of %d values on the stack", MaxStack)))
	}
	s.stack = grow(s, s.stack, n, slotBytes)
}

func (s *State) pushAll(values []Value) {
	s.Charge(len(values) / 4)
	s.reserve(len(values))
	s.stack = append(s.stack, values...)
}

// setTop drops values from the stack, or adds nils, until it has the given length.
func (s *State) setTop(top int) {
	old := len(s.stack)
	if top <= old {
		s.stack = s.stack[:top]
		return
	}
	s.Charge((top - old) / 8)
	s.reserve(top - old)
	s.stack = s.stack[:top]
	clear(s.stack[old:])
}
