package command

import (
	"math"
	"slices"
	"strings"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// order is the direction in which a command goes through a sorted set.
type order int

const (
	ascending order = iota
	descending
)

func scoreReply(z *value.SortedSet, name string) resp.Value {
	if score, found := z.Score(name); found {
		return resp.Double(score)
	}
	return resp.Null
}

func zscore(c *invocation) resp.Value {
	_, z := container[value.SortedSet](c, c.Args[1])
	return scoreReply(z, c.Args[2])
}

func zmscore(c *invocation) resp.Value {
	_, z := container[value.SortedSet](c, c.Args[1])
	return arrayOf(c.Args[2:], func(name string) resp.Value { return scoreReply(z, name) })
}

func zrank(direction order) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		withScore := len(c.Args) > 3
		c.require(len(c.Args) <= 4, ErrArity(c.Name))
		c.require(!withScore || strings.EqualFold(c.Args[3], "withscore"), ErrSyntax)
		_, z := container[value.SortedSet](c, c.Args[1])
		rank, found := z.Rank(c.Args[2])
		if direction == descending {
			rank = z.Len() - 1 - rank
		}
		switch {
		case found && withScore:
			return resp.Array(resp.Int(rank), scoreReply(z, c.Args[2]))
		case found:
			return resp.Int(rank)
		case withScore:
			return resp.NullArray
		}
		return resp.Null
	}
}

// addOptions are the options of ZADD.
type addOptions struct{ nx, xx, gt, lt, ch, incr bool }

func zadd(c *invocation) resp.Value {
	var o addOptions
	flags := map[string]*bool{"nx": &o.nx, "xx": &o.xx, "gt": &o.gt, "lt": &o.lt, "ch": &o.ch, "incr": &o.incr}
	pairs := c.Args[2:]
	for ; len(pairs) > 0 && flags[strings.ToLower(pairs[0])] != nil; pairs = pairs[1:] {
		*flags[strings.ToLower(pairs[0])] = true
	}
	c.require(len(pairs) > 0 && len(pairs)%2 == 0, ErrSyntax)
	c.require(!o.nx || !o.xx, errNXWithXX)
	c.require((!o.nx || !o.gt && !o.lt) && (!o.gt || !o.lt), errNXWithComparison)
	c.require(!o.incr || len(pairs) == 2, errIncrementOfSeveral)
	if c.failed() {
		return c.failure
	}
	return c.addMembers(o, pairs)
}

var (
	errNXWithXX           = resp.Errorf("ERR XX and NX options at the same time are not compatible")
	errNXWithComparison   = resp.Errorf("ERR GT, LT, and/or NX options at the same time are not compatible")
	errIncrementOfSeveral = resp.Errorf("ERR INCR option supports a single increment-element pair")
)

func zincrement(c *invocation) resp.Value { return c.addMembers(addOptions{incr: true}, c.Args[2:]) }

// addMembers adds members to the sorted set under the call's key. pairs has a score and then a name for each
// member.
func (c *invocation) addMembers(o addOptions, pairs []string) resp.Value {
	members := make([]value.Member, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		members = append(members, value.Member{Name: pair[1], Score: c.float(pair[0])})
	}
	e, z := container[value.SortedSet](c, c.Args[1])
	if c.failed() {
		return c.failure
	}
	before, changed, lastScore := z.Len(), 0, resp.Null
	for _, m := range members {
		old, found := z.Score(m.Name)
		if found && o.nx || !found && o.xx {
			continue
		}
		if o.incr && found {
			m.Score += old
		}
		switch {
		case math.IsNaN(m.Score):
			return c.fail(resp.Errorf("ERR resulting score is not a number (NaN)"))
		case found && (o.gt && m.Score <= old || o.lt && m.Score >= old):
			continue
		case !found || m.Score != old:
			z.Set(m)
			changed++
		}
		if o.incr {
			lastScore = resp.Double(m.Score)
		}
	}
	if o.incr {
		updateIfChanged(e, z, keyspace.ZIncr, changed)
		return lastScore
	}
	if reply := updateIfChanged(e, z, keyspace.ZAdd, changed); o.ch {
		return reply
	}
	return resp.Int(z.Len() - before)
}

func zrem(c *invocation) resp.Value {
	e, z := container[value.SortedSet](c, c.Args[1])
	return updateIfChanged(e, z, keyspace.ZRem, countIf(c.Args[2:], z.Delete))
}

// popMembers removes up to count members from one end of a sorted set, and returns each name followed by its score.
func (c *invocation) popMembers(name string, direction order, count int64) []resp.Value {
	e, z := container[value.SortedSet](c, name)
	if c.failed() {
		return nil
	}
	from, to, event := 0, int(min(count, int64(z.Len()))), keyspace.ZPopMin
	if direction == descending {
		from, to, event = z.Len()-to, z.Len(), keyspace.ZPopMax
	}
	popped := memberReplies(z.Members()[from:to], direction, withScores)
	z.DeleteRange(from, to)
	updateIfChanged(e, z, event, to-from)
	return popped
}

func zpop(direction order) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		if len(c.Args) == 2 {
			return resp.Array(c.popMembers(c.Args[1], direction, 1)...)
		}
		c.require(len(c.Args) == 3, ErrSyntax)
		return resp.Pairs(c.popMembers(c.Args[1], direction, c.count(c.Args[2]))...)
	}
}

// zpopFromFirst returns the implementation of BZPOPMIN or BZPOPMAX. It makes one attempt to pop from the first
// sorted set that is not empty. Package redis does the waiting.
func zpopFromFirst(direction order) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		c.timeout()
		for _, name := range c.NamedKeys() {
			if popped := c.popMembers(name, direction, 1); len(popped) > 0 {
				return resp.Array(resp.Bulk(name), popped[0], popped[1])
			}
		}
		return resp.NullArray
	}
}
