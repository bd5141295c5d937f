package lua

import "github.com/yuin/gopher-lua/ast"

// loopBody compiles the body of a loop. The caller ends the scope of its variables.
func (c *compiler) loopBody(list []ast.Stmt) statement {
	c.fn.loops++
	body := c.sequence(list)
	c.fn.loops--
	return body
}

func (c *compiler) while(node *ast.WhileStmt) statement {
	defer c.closeScope(len(c.fn.locals))
	condition, body := c.expression(node.Condition), c.loopBody(node.Stmts)
	steps := c.steps
	return func(s *State) flow {
		for Truthy(condition(s)) {
			if f := body(s); f != flowNext {
				return f.afterLoop()
			}
			s.Charge(steps)
		}
		return flowNext
	}
}

func (c *compiler) repeat(node *ast.RepeatStmt) statement {
	defer c.closeScope(len(c.fn.locals))
	body, condition := c.loopBody(node.Stmts), c.expression(node.Condition)
	steps := c.steps
	return func(s *State) flow {
		for {
			if f := body(s); f != flowNext || Truthy(condition(s)) {
				return f.afterLoop()
			}
			s.Charge(steps)
		}
	}
}

func (c *compiler) numericFor(node *ast.NumberForStmt) statement {
	defer c.closeScope(len(c.fn.locals))
	line := node.Line()
	initial, limit, step := c.expression(node.Init), c.expression(node.Limit), constant(1.0)
	if node.Step != nil {
		step = c.expression(node.Step)
	}
	v, body := c.declare(line, node.Name)[0], c.loopBody(node.Stmts)
	number := func(s *State, e expression, role string) float64 {
		f, ok := s.ToNumber(e(s))
		if !ok {
			s.line = line
			s.Errorf("'for' %s must be a number", role)
		}
		return f
	}
	return func(s *State) flow {
		i, last, by := number(s, initial, "initial value"), number(s, limit, "limit"), number(s, step, "step")
		for ; by > 0 && i <= last || by <= 0 && i >= last; i += by {
			s.Charge(2)
			s.declare(v, i)
			if f := body(s); f != flowNext {
				return f.afterLoop()
			}
		}
		return flowNext
	}
}

func (c *compiler) genericFor(node *ast.GenericForStmt) statement {
	defer c.closeScope(len(c.fn.locals))
	line, values := node.Line(), c.list(node.Exprs)
	variables, body := c.declare(line, node.Names...), c.loopBody(node.Stmts)
	return func(s *State) flow {
		start := len(s.stack)
		values(s)
		s.setTop(start + 3)
		iterator, subject, control := s.stack[start], s.stack[start+1], s.stack[start+2]
		s.stack = s.stack[:start]
		for {
			s.Charge(1 + len(variables))
			s.Push(subject)
			s.Push(control)
			s.line = line
			s.call(iterator, start, "")
			if len(s.stack) == start || s.stack[start] == nil {
				s.stack = s.stack[:start]
				return flowNext
			}
			control = s.stack[start]
			s.declareAll(variables, start)
			if f := body(s); f != flowNext {
				return f.afterLoop()
			}
		}
	}
}
