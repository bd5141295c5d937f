package lua

import (
	"errors"
	"fmt"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// MaxNesting limits the depth of the syntax tree, and so the recursion of the compiler.
const MaxNesting = 1000

// These limits for one function are those of Lua 5.1.
const (
	maxLocals   = 200
	maxUpvalues = 60
)

const (
	// nodeBytes is the approximate size of the Go closure for one node of the syntax tree.
	nodeBytes = 112
	// callLevels is how many levels of MaxDepth a call counts for, in addition to the nesting of the
	// function's syntax.
	callLevels = 4
)

// Program is compiled source. It is immutable.
type Program struct {
	main *prototype
	size int
}

// Size returns about how much memory the program holds.
func (p *Program) Size() int { return p.size }

// prototype is a compiled function.
type prototype struct {
	params   []*variable
	variadic bool
	body     statement
	// slots is the most local variables that are in scope at once.
	slots int
	// levels is how many levels of MaxDepth a call of the function counts for.
	levels int
}

// variable is the declaration of a local variable.
type variable struct {
	name  string
	owner *functionScope
	slot  int
	// captured is set if an inner function uses the variable. Its slot then holds a *cell. The compiler
	// may find the capture after it has compiled other uses of the variable, so every use tests captured
	// at run time.
	captured bool
	shadowed *variable
}

// functionScope is the state of the compiler for one function.
type functionScope struct {
	parent   *functionScope
	proto    *prototype
	locals   []*variable
	upvalues []*variable
	loops    int
	// outerNesting is the nesting at which the function is defined.
	outerNesting int
}

// compiler turns a syntax tree into closures. It reports an error by panicking with a syntaxError.
type compiler struct {
	fn      *functionScope
	visible map[string]*variable
	nesting int
	nodes   int
	// steps is the cost, in steps of work, of the expressions that were compiled since the current
	// statement began.
	steps int
}

type syntaxError struct {
	line    int
	message string
}

func (e syntaxError) Error() string { return fmt.Sprintf("%s:%d: %s", ChunkName, e.line, e.message) }

// Compile compiles a chunk of Lua. Its time and memory are proportional to the length of source, which the caller
// has to limit.
func Compile(source string) (program *Program, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case syntaxError:
			err = cause
		default:
			err = PanicError{cause}
		}
	}()
	chunk, err := parse.Parse(strings.NewReader(source), ChunkName)
	if err != nil {
		return nil, parseError(source, err)
	}
	c := &compiler{visible: map[string]*variable{}}
	main := c.function(1, nil, true, chunk)
	return &Program{main: main.proto, size: c.nodes*nodeBytes + len(source)}, nil
}

// parseError converts an error of gopher-lua's parser to the form of Lua's own syntax errors.
func parseError(source string, err error) error {
	var cause *parse.Error
	if !errors.As(err, &cause) {
		return err
	}
	line, token := cause.Pos.Line, cause.Token
	if line == parse.EOF {
		line, token = strings.Count(source, "\n")+1, "<eof>"
	}
	return syntaxError{line, fmt.Sprintf("%s near '%.40s'", cause.Message, token)}
}

// enter is called before a node is compiled, and leave after.
func (c *compiler) enter(line int) {
	c.nodes++
	c.steps++
	c.nesting++
	if c.nesting > MaxNesting {
		panic(syntaxError{line, "chunk has too many syntax levels"})
	}
	c.fn.proto.levels = max(c.fn.proto.levels, callLevels+c.nesting-c.fn.outerNesting)
}

func (c *compiler) leave() { c.nesting-- }

func (c *compiler) function(line int, params []string, variadic bool, body []ast.Stmt) *functionScope {
	fn := &functionScope{parent: c.fn, proto: &prototype{variadic: variadic}, outerNesting: c.nesting}
	c.fn = fn
	fn.proto.params = c.declare(line, params...)
	fn.proto.body = c.block(body)
	c.closeScope(0)
	c.fn = fn.parent
	return fn
}

// declare brings new local variables into scope.
func (c *compiler) declare(line int, names ...string) []*variable {
	declared := make([]*variable, len(names))
	for i, name := range names {
		if len(c.fn.locals) == maxLocals {
			panic(syntaxError{line, fmt.Sprintf("function has more than %d local variables", maxLocals)})
		}
		v := &variable{name: name, owner: c.fn, slot: len(c.fn.locals), shadowed: c.visible[name]}
		c.visible[name], declared[i] = v, v
		c.fn.locals = append(c.fn.locals, v)
	}
	c.nodes += len(names)
	c.fn.proto.slots = max(c.fn.proto.slots, len(c.fn.locals))
	return declared
}

// closeScope ends the scope of all but the first n local variables.
func (c *compiler) closeScope(n int) {
	for i := len(c.fn.locals) - 1; i >= n; i-- {
		v := c.fn.locals[i]
		c.visible[v.name] = v.shadowed
	}
	c.fn.locals = c.fn.locals[:n]
}

// capture returns the position of an outer function's variable among the upvalues of the current function.
func (c *compiler) capture(line int, v *variable) int {
	for i, known := range c.fn.upvalues {
		if known == v {
			return i
		}
	}
	if len(c.fn.upvalues) == maxUpvalues {
		panic(syntaxError{line, fmt.Sprintf("function has more than %d upvalues", maxUpvalues)})
	}
	v.captured = true
	c.fn.upvalues = append(c.fn.upvalues, v)
	return len(c.fn.upvalues) - 1
}

// origin returns the words with which an error message names the value of e, such as "local 'x'". It
// returns "" if e has no name.
func (c *compiler) origin(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.IdentExpr:
		switch v := c.visible[e.Value]; {
		case v == nil:
			return "global '" + e.Value + "'"
		case v.owner == c.fn:
			return "local '" + e.Value + "'"
		}
		return "upvalue '" + e.Value + "'"
	case *ast.AttrGetExpr:
		if key, ok := e.Key.(*ast.StringExpr); ok {
			return "field '" + key.Value + "'"
		}
		return "field '?'"
	}
	return ""
}
