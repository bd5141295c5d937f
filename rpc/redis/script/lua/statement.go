package lua

import (
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// flow says how a statement ended.
type flow uint8

const (
	flowNext flow = iota
	flowBreak
	flowReturn
)

// statement is a compiled statement or block. Unless it ends with flowReturn, it does not change the length of the
// stack.
type statement func(*State) flow

// afterLoop returns the flow of a loop statement, given the flow f with which its body last ended. Only a return
// passes beyond the loop.
func (f flow) afterLoop() flow {
	if f == flowReturn {
		return flowReturn
	}
	return flowNext
}

func (c *compiler) block(list []ast.Stmt) statement {
	defer c.closeScope(len(c.fn.locals))
	return c.sequence(list)
}

// sequence compiles statements and leaves their variables in scope. Each statement is charged for its own expressions
// before it runs.
func (c *compiler) sequence(list []ast.Stmt) statement {
	outer := c.steps
	statements, steps := make([]statement, len(list)), make([]int, len(list))
	for i, node := range list {
		c.steps = 0
		statements[i] = c.statement(node)
		steps[i] = c.steps
	}
	c.steps = outer
	return func(s *State) flow {
		for i, run := range statements {
			s.Charge(steps[i])
			if f := run(s); f != flowNext {
				return f
			}
		}
		return flowNext
	}
}

func (c *compiler) statement(node ast.Stmt) statement {
	c.enter(node.Line())
	defer c.leave()
	switch node := node.(type) {
	case *ast.LocalAssignStmt:
		return c.local(node)
	case *ast.AssignStmt:
		if len(node.Lhs) == 1 && len(node.Rhs) == 1 {
			return assignOne(c.target(node.Lhs[0]), c.expression(node.Rhs[0]))
		}
		return c.assignMany(node)
	case *ast.FuncDefStmt:
		return c.definition(node)
	case *ast.FuncCallStmt:
		call := c.expression(node.Expr)
		return func(s *State) flow {
			call(s)
			return flowNext
		}
	case *ast.DoBlockStmt:
		return c.block(node.Stmts)
	case *ast.IfStmt:
		condition, then, otherwise := c.expression(node.Condition), c.block(node.Then), c.block(node.Else)
		return func(s *State) flow {
			if Truthy(condition(s)) {
				return then(s)
			}
			return otherwise(s)
		}
	case *ast.WhileStmt:
		return c.while(node)
	case *ast.RepeatStmt:
		return c.repeat(node)
	case *ast.NumberForStmt:
		return c.numericFor(node)
	case *ast.GenericForStmt:
		return c.genericFor(node)
	case *ast.ReturnStmt:
		values := c.list(node.Exprs)
		return func(s *State) flow {
			start := len(s.stack)
			values(s)
			s.results = start
			return flowReturn
		}
	case *ast.BreakStmt:
		if c.fn.loops == 0 {
			panic(syntaxError{node.Line(), "no loop to break"})
		}
		return func(*State) flow { return flowBreak }
	}
	panic(syntaxError{node.Line(), "Lua 5.1 has no goto and no labels"})
}

func (c *compiler) local(node *ast.LocalAssignStmt) statement {
	// The parser gives "local function f" and "local f = function" the same node, but sets LastLine only for the
	// first form. Only in that form is f in scope inside the function.
	if node.LastLine() != 0 {
		v := c.declare(node.Line(), node.Names...)[0]
		assign := assignOne(localTarget(v), c.expression(node.Exprs[0]))
		return func(s *State) flow {
			s.declare(v, nil)
			return assign(s)
		}
	}
	values := c.list(node.Exprs)
	variables := c.declare(node.Line(), node.Names...)
	c.steps += len(variables)
	return func(s *State) flow {
		start := len(s.stack)
		values(s)
		s.declareAll(variables, start)
		return flowNext
	}
}

// declareAll pops the values from start on, and declares the variables with them.
func (s *State) declareAll(variables []*variable, start int) {
	s.setTop(start + len(variables))
	for i, v := range variables {
		s.declare(v, s.stack[start+i])
	}
	s.stack = s.stack[:start]
}

// target is the left side of an assignment. Its object and key are nil constants unless it is a field of a table.
type target struct {
	object, key expression
	store       func(s *State, object, key, value Value)
}

func variableTarget(store func(s *State, _, _, value Value)) target {
	return target{constant(nil), constant(nil), store}
}

func localTarget(v *variable) target {
	return variableTarget(func(s *State, _, _, value Value) {
		if v.captured {
			s.stack[s.base+v.slot].(*cell).value = value
		} else {
			s.stack[s.base+v.slot] = value
		}
	})
}

func (c *compiler) target(e ast.Expr) target {
	line := e.Line()
	c.enter(line)
	defer c.leave()
	if field, ok := e.(*ast.AttrGetExpr); ok {
		origin := c.origin(field.Object)
		return target{c.expression(field.Object), c.expression(field.Key), func(s *State, object, key, value Value) {
			s.line = line
			s.setIndex(object, key, value, origin)
		}}
	}
	switch v := c.visible[e.(*ast.IdentExpr).Value]; {
	case v == nil:
		return variableTarget(func(s *State, _, _, _ Value) {
			s.line = line
			s.checkWritable(s.globals)
		})
	case v.owner == c.fn:
		return localTarget(v)
	default:
		i := c.capture(line, v)
		return variableTarget(func(s *State, _, _, value Value) { s.upvalues[i].value = value })
	}
}

func assignOne(t target, value expression) statement {
	return func(s *State) flow {
		t.store(s, t.object(s), t.key(s), value(s))
		return flowNext
	}
}

// assignMany evaluates both sides before it assigns anything, and then assigns from right to left, as Lua does.
func (c *compiler) assignMany(node *ast.AssignStmt) statement {
	targets := make([]target, len(node.Lhs))
	for i, e := range node.Lhs {
		targets[i] = c.target(e)
	}
	values := c.list(node.Rhs)
	c.steps += 2 * len(targets)
	return func(s *State) flow {
		start := len(s.stack)
		for _, t := range targets {
			s.Push(t.object(s))
			s.Push(t.key(s))
		}
		first := len(s.stack)
		values(s)
		s.setTop(first + len(targets))
		for i, t := range slices.Backward(targets) {
			t.store(s, s.stack[start+2*i], s.stack[start+2*i+1], s.stack[first+i])
		}
		s.stack = s.stack[:start]
		return flowNext
	}
}

// definition compiles "function name() end" and "function object:method() end".
func (c *compiler) definition(node *ast.FuncDefStmt) statement {
	name, params := node.Name.Func, node.Func.ParList.Names
	if name == nil {
		name = &ast.AttrGetExpr{Object: node.Name.Receiver, Key: &ast.StringExpr{Value: node.Name.Method}}
		name.SetLine(node.Line())
		params = append([]string{"self"}, params...)
	}
	return assignOne(c.target(name), c.closure(node.Func, params))
}
