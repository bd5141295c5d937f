package lua

import (
	"fmt"
	"strings"

	"github.com/yuin/gopher-lua/ast"
)

// expression is a compiled expression that has one value. It does not change the length of the stack.
type expression func(*State) Value

// pusher is a compiled expression, or list of them, that pushes any number of values.
type pusher func(*State)

func constant(v Value) expression { return func(*State) Value { return v } }

func (c *compiler) expression(e ast.Expr) expression {
	line := e.Line()
	c.enter(line)
	defer c.leave()
	switch e := e.(type) {
	case *ast.NilExpr:
		return constant(nil)
	case *ast.TrueExpr:
		return constant(true)
	case *ast.FalseExpr:
		return constant(false)
	case *ast.StringExpr:
		return constant(e.Value)
	case *ast.NumberExpr:
		f, ok := parseNumber(e.Value)
		if !ok {
			panic(syntaxError{line, fmt.Sprintf("malformed number near '%.40s'", strings.ToValidUTF8(e.Value, ""))})
		}
		return constant(f)
	case *ast.IdentExpr:
		return c.name(e)
	case *ast.AttrGetExpr:
		object, key, origin := c.expression(e.Object), c.expression(e.Key), c.origin(e.Object)
		return func(s *State) Value {
			o, k := object(s), key(s)
			s.line = line
			return s.index(o, k, origin)
		}
	case *ast.Comma3Expr:
		return firstOf(c.varargs(e))
	case *ast.FuncCallExpr:
		return firstOf(c.call(e))
	case *ast.FunctionExpr:
		return c.closure(e, e.ParList.Names)
	case *ast.TableExpr:
		return c.constructor(e)
	case *ast.LogicalOpExpr:
		left, right, decisive := c.expression(e.Lhs), c.expression(e.Rhs), e.Operator == "or"
		return func(s *State) Value {
			if v := left(s); Truthy(v) == decisive {
				return v
			}
			return right(s)
		}
	case *ast.RelationalOpExpr:
		return c.comparison(e)
	case *ast.StringConcatOpExpr:
		return c.concatenation(e)
	case *ast.ArithmeticOpExpr:
		return c.arithmetic(e)
	case *ast.UnaryMinusOpExpr:
		operand, origin := c.expression(e.Expr), c.origin(e.Expr)
		c.steps += negation.steps
		return func(s *State) Value {
			v := operand(s)
			s.line = line
			return s.calculate(negation, v, v, origin, origin)
		}
	case *ast.UnaryNotOpExpr:
		operand := c.expression(e.Expr)
		return func(s *State) Value { return !Truthy(operand(s)) }
	case *ast.UnaryLenOpExpr:
		operand, origin := c.expression(e.Expr), c.origin(e.Expr)
		c.steps += 2
		return func(s *State) Value {
			v := operand(s)
			s.line = line
			return s.length(v, origin)
		}
	}
	panic(syntaxError{line, "unsupported expression"})
}

func firstOf(push pusher) expression {
	return func(s *State) Value {
		start := len(s.stack)
		push(s)
		return s.popFirst(start)
	}
}

// list compiles a list of expressions. The last may produce any number of values, and each of the others
// produces one.
func (c *compiler) list(list []ast.Expr) pusher {
	singles := make([]expression, 0, len(list))
	var rest pusher
	for i, e := range list {
		if i == len(list)-1 {
			if rest = c.multiple(e); rest != nil {
				break
			}
		}
		singles = append(singles, c.expression(e))
	}
	return func(s *State) {
		for _, e := range singles {
			s.Push(e(s))
		}
		if rest != nil {
			rest(s)
		}
	}
}

// multiple compiles e if it is a call or "..." without parentheses around it, and returns nil otherwise.
func (c *compiler) multiple(e ast.Expr) pusher {
	c.enter(e.Line())
	defer c.leave()
	if call, ok := e.(*ast.FuncCallExpr); ok && !call.AdjustRet {
		return c.call(call)
	}
	if dots, ok := e.(*ast.Comma3Expr); ok && !dots.AdjustRet {
		return c.varargs(dots)
	}
	return nil
}

func (c *compiler) varargs(e *ast.Comma3Expr) pusher {
	if !c.fn.proto.variadic {
		panic(syntaxError{e.Line(), "cannot use '...' outside a vararg function near '...'"})
	}
	return func(s *State) { s.pushAll(s.stack[s.varargs:s.base]) }
}

func (c *compiler) name(e *ast.IdentExpr) expression {
	line := e.Line()
	switch v := c.visible[e.Value]; {
	case v == nil:
		var key Value = e.Value
		return func(s *State) Value {
			s.line = line
			return s.index(s.globals, key, "")
		}
	case v.owner == c.fn:
		return func(s *State) Value {
			value := s.stack[s.base+v.slot]
			if v.captured {
				return value.(*cell).value
			}
			return value
		}
	default:
		i := c.capture(line, v)
		return func(s *State) Value { return s.upvalues[i].value }
	}
}

func (c *compiler) call(e *ast.FuncCallExpr) pusher {
	line := e.Line()
	if e.Func != nil {
		callee, args, origin := c.expression(e.Func), c.list(e.Args), c.origin(e.Func)
		return func(s *State) {
			f, start := callee(s), len(s.stack)
			args(s)
			s.line = line
			s.call(f, start, origin)
		}
	}
	receiver, args, receiverOrigin := c.expression(e.Receiver), c.list(e.Args), c.origin(e.Receiver)
	method, origin := Value(e.Method), "method '"+e.Method+"'"
	return func(s *State) {
		self := receiver(s)
		s.line = line
		f, start := s.index(self, method, receiverOrigin), len(s.stack)
		s.Push(self)
		args(s)
		s.line = line
		s.call(f, start, origin)
	}
}

func (c *compiler) closure(e *ast.FunctionExpr, params []string) expression {
	inner := c.function(e.Line(), params, e.ParList.HasVargs, e.Stmts)
	// sources says where the enclosing function keeps each variable that the closure captures. An
	// element is the slot of a local variable, or the bitwise complement of the index of an upvalue.
	proto, sources := inner.proto, make([]int, len(inner.upvalues))
	for i, v := range inner.upvalues {
		if sources[i] = v.slot; v.owner != c.fn {
			sources[i] = ^c.capture(e.Line(), v)
		}
	}
	c.nodes += 2 + len(sources)/4
	c.steps += 4 + len(sources)/2
	return func(s *State) Value {
		s.Allocate(functionBytes + 8*len(sources))
		f := &Function{proto: proto, upvalues: make([]*cell, len(sources))}
		for i, source := range sources {
			if source >= 0 {
				f.upvalues[i] = s.stack[s.base+source].(*cell)
			} else {
				f.upvalues[i] = s.upvalues[^source]
			}
		}
		return f
	}
}

func (c *compiler) constructor(e *ast.TableExpr) expression {
	type field struct{ key, value expression }
	var (
		fields []field
		rest   pusher
		items  int
	)
	for i, f := range e.Fields {
		if f.Key != nil {
			fields = append(fields, field{c.expression(f.Key), c.expression(f.Value)})
			continue
		}
		if i == len(e.Fields)-1 {
			if rest = c.multiple(f.Value); rest != nil {
				break
			}
		}
		fields = append(fields, field{value: c.expression(f.Value)})
		items++
	}
	return func(s *State) Value {
		t, start := s.NewTable(items), len(s.stack)
		for _, f := range fields {
			if f.key == nil {
				s.Push(f.value(s))
			} else {
				s.Set(t, f.key(s), f.value(s))
			}
		}
		if rest != nil {
			rest(s)
		}
		for i, v := range s.stack[start:] {
			s.SetItem(t, i+1, v)
		}
		s.stack = s.stack[:start]
		return t
	}
}

var comparisons = map[string]func(s *State, a, b Value) bool{
	"==": (*State).equal,
	"~=": func(s *State, a, b Value) bool { return !s.equal(a, b) },
	"<":  (*State).less,
	"<=": (*State).lessOrEqual,
	">":  func(s *State, a, b Value) bool { return s.less(b, a) },
	">=": func(s *State, a, b Value) bool { return s.lessOrEqual(b, a) },
}

func (c *compiler) comparison(e *ast.RelationalOpExpr) expression {
	left, right, compare, line := c.expression(e.Lhs), c.expression(e.Rhs), comparisons[e.Operator], e.Line()
	return func(s *State) Value {
		a, b := left(s), right(s)
		s.line = line
		return compare(s, a, b)
	}
}

func (c *compiler) arithmetic(e *ast.ArithmeticOpExpr) expression {
	left, right, op, line := c.expression(e.Lhs), c.expression(e.Rhs), arithmetics[e.Operator], e.Line()
	leftOrigin, rightOrigin := c.origin(e.Lhs), c.origin(e.Rhs)
	c.steps += op.steps
	return func(s *State) Value {
		a, b := left(s), right(s)
		if x, ok := a.(float64); ok {
			if y, ok := b.(float64); ok {
				return op.apply(x, y)
			}
		}
		s.line = line
		return s.calculate(op, a, b, leftOrigin, rightOrigin)
	}
}

// concatenation compiles a whole chain of ".." operators, which the parser nests to the right.
func (c *compiler) concatenation(e *ast.StringConcatOpExpr) expression {
	var (
		parts   []expression
		origins []string
	)
	for rest := ast.Expr(e); rest != nil; {
		part := rest
		if pair, ok := rest.(*ast.StringConcatOpExpr); ok {
			part, rest = pair.Lhs, pair.Rhs
		} else {
			rest = nil
		}
		parts, origins = append(parts, c.expression(part)), append(origins, c.origin(part))
	}
	line := e.Line()
	c.steps += 2 * len(parts)
	return func(s *State) Value {
		start := len(s.stack)
		for _, part := range parts {
			s.Push(part(s))
		}
		s.line = line
		return s.concat(start, origins)
	}
}
