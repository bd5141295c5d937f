package command

import (
	"math"
	"slices"
	"strings"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

var (
	pushEvents = [...]keyspace.Notification{value.Left: keyspace.LPush, value.Right: keyspace.RPush}
	popEvents  = [...]keyspace.Notification{value.Left: keyspace.LPop, value.Right: keyspace.RPop}
)

// position reads the position of one element, which counts from the end if it is negative.
func (c *invocation) position(text string, l *value.List) (position int, found bool) {
	n := c.integer(text)
	if n < 0 {
		n += int64(l.Len())
	}
	return int(n), n >= 0 && n < int64(l.Len())
}

func lindex(c *invocation) resp.Value {
	if e, l := container[value.List](c, c.Args[1]); e.Exists() {
		if position, found := c.position(c.Args[2], l); found {
			return resp.Bulk(l.Elements()[position])
		}
	}
	return resp.Null
}

func lrange(c *invocation) resp.Value {
	first, last := c.integer(c.Args[2]), c.integer(c.Args[3])
	_, l := container[value.List](c, c.Args[1])
	from, to := span(first, last, l.Len())
	return arrayOf(l.Elements()[from:to], resp.Bulk)
}

// positionsOf returns the indexes at which element occurs in a list. It searches from the end named by
// from, and examines at most within elements.
func positionsOf(element string, l *value.List, from value.End, within int64) (positions []int) {
	for i := range int(min(within, int64(l.Len()))) {
		if from == value.Right {
			i = l.Len() - 1 - i
		}
		if l.Elements()[i] == element {
			positions = append(positions, i)
		}
	}
	return positions
}

// fromEnd splits a signed number into an end of a list and a magnitude. A negative number means the right
// end, and any other the left.
func fromEnd(n int64) (value.End, int64) {
	if n < 0 {
		return value.Right, -max(n, -math.MaxInt64)
	}
	return value.Left, n
}

// orUnlimited returns the limit n, or math.MaxInt64 if n is 0, which means no limit.
func orUnlimited(n int64) int64 {
	if n == 0 {
		return math.MaxInt64
	}
	return n
}

func lpos(c *invocation) resp.Value {
	rank, count, within := int64(1), int64(-1), int64(0)
	for o := c.options(3); o.more(); {
		switch option, amount := o.keyword(), o.next(); option {
		case "rank":
			rank = c.integer(amount)
			c.require(rank != 0, resp.Errorf("ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... "+
				"or use negative to start from the end of the list"))
		case "count", "maxlen":
			n, ok := ParseInteger(amount)
			if c.require(ok && n >= 0, resp.Errorf("ERR %s can't be negative", strings.ToUpper(option))); option == "count" {
				count = n
			} else {
				within = n
			}
		default:
			c.fail(ErrSyntax)
		}
	}
	_, l := container[value.List](c, c.Args[1])
	if c.failed() {
		return c.failure
	}
	end, rank := fromEnd(rank)
	positions := positionsOf(c.Args[2], l, end, orUnlimited(within))
	switch positions = positions[min(rank-1, int64(len(positions))):]; {
	case count >= 0:
		return arrayOf(positions[:min(orUnlimited(count), int64(len(positions)))], resp.Int)
	case len(positions) == 0:
		return resp.Null
	}
	return resp.Int(positions[0])
}

func push(end value.End) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value { return resp.Int(c.push(c.Args[1], end, c.Args[2:]...)) }
}

// push adds elements to one end of a list, and returns the list's new length.
func (c *invocation) push(name string, end value.End, elements ...string) int {
	e, l := container[value.List](c, name)
	if !c.failed() {
		for _, element := range elements {
			l.Push(end, element)
		}
		e.Update(l, pushEvents[end])
	}
	return l.Len()
}

func pushIfExists(end value.End) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		if !c.entry(c.Args[1]).Exists() {
			return resp.Int(0)
		}
		return push(end)(c)
	}
}

// pop removes up to count elements from one end of a list, and returns them.
func (c *invocation) pop(name string, end value.End, count int64) (popped []string) {
	e, l := container[value.List](c, name)
	for !c.failed() && l.Len() > 0 && int64(len(popped)) < count {
		popped = append(popped, l.Pop(end))
	}
	updateIfChanged(e, l, popEvents[end], len(popped))
	return popped
}

func pop(end value.End) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		if len(c.Args) == 2 {
			return firstOrNull(c.pop(c.Args[1], end, 1))
		}
		c.require(len(c.Args) == 3, ErrArity(c.Name))
		if count := c.count(c.Args[2]); c.entry(c.Args[1]).Exists() {
			return arrayOf(c.pop(c.Args[1], end, count), resp.Bulk)
		}
		return resp.NullArray
	}
}

// popFromFirst returns the implementation of BLPOP or BRPOP. It makes one attempt to pop from the first
// list that is not empty. Package redis does the waiting.
func popFromFirst(end value.End) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		c.timeout()
		for _, name := range c.NamedKeys() {
			if popped := c.pop(name, end, 1); len(popped) > 0 {
				return resp.Array(resp.Bulks(name, popped[0])...)
			}
		}
		return resp.NullArray
	}
}

func (c *invocation) end(text string) value.End {
	if strings.EqualFold(text, "left") {
		return value.Left
	}
	c.require(strings.EqualFold(text, "right"), ErrSyntax)
	return value.Right
}

func lmove(c *invocation) resp.Value { return c.moveElement(c.end(c.Args[3]), c.end(c.Args[4])) }

func rpopLpush(c *invocation) resp.Value { return c.moveElement(value.Right, value.Left) }

// moveElement moves an element from the call's first key to its second.
func (c *invocation) moveElement(from, to value.End) resp.Value {
	if c.Has(Blocks) {
		c.timeout()
	}
	e, source := container[value.List](c, c.Args[1])
	if c.failed() || !e.Exists() {
		return resp.Null
	}
	if container[value.List](c, c.Args[2]); c.failed() {
		return c.failure
	}
	// The source is stored last, so that a list of one element that is moved to itself is never empty.
	element := source.Pop(from)
	c.push(c.Args[2], to, element)
	e.Update(source, popEvents[from])
	return resp.Bulk(element)
}

func lset(c *invocation) resp.Value {
	e, l := container[value.List](c, c.Args[1])
	c.require(e.Exists(), errNoSuchKey)
	position, found := c.position(c.Args[2], l)
	if c.require(found, resp.Errorf("ERR index out of range")); !c.failed() {
		l.Replace(position, position+1, c.Args[3])
		e.Update(l, keyspace.LSet)
	}
	return resp.OK
}

func linsert(c *invocation) resp.Value {
	after := strings.EqualFold(c.Args[2], "after")
	c.require(after || strings.EqualFold(c.Args[2], "before"), ErrSyntax)
	e, l := container[value.List](c, c.Args[1])
	if c.failed() || !e.Exists() {
		return resp.Int(0)
	}
	position := slices.Index(l.Elements(), c.Args[3])
	if position < 0 {
		return resp.Int(-1)
	}
	if after {
		position++
	}
	l.Replace(position, position, c.Args[4])
	e.Update(l, keyspace.LInsert)
	return resp.Int(l.Len())
}

func lrem(c *invocation) resp.Value {
	end, count := fromEnd(c.integer(c.Args[2]))
	e, l := container[value.List](c, c.Args[1])
	positions := positionsOf(c.Args[3], l, end, math.MaxInt64)
	if c.failed() || len(positions) == 0 {
		return resp.Int(0)
	}
	// positions is cut to the copies that are to be removed. They are all the copies of the element
	// between the first and the last of those positions.
	positions = positions[:min(orUnlimited(count), int64(len(positions)))]
	from, to := slices.Min(positions), slices.Max(positions)+1
	l.Replace(from, to, slices.DeleteFunc(slices.Clone(l.Elements()[from:to]), func(element string) bool { return element == c.Args[3] })...)
	return updateIfChanged(e, l, keyspace.LRem, len(positions))
}

func ltrim(c *invocation) resp.Value {
	first, last := c.integer(c.Args[2]), c.integer(c.Args[3])
	if e, l := container[value.List](c, c.Args[1]); e.Exists() && !c.failed() {
		from, to := span(first, last, l.Len())
		l.Replace(to, l.Len())
		l.Replace(0, from)
		e.Update(l, keyspace.LTrim)
	}
	return resp.OK
}
