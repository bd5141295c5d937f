package command

import (
	"math/rand/v2"
	"slices"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// maxRandomMembers bounds how many members SRANDMEMBER returns with repeats.
const maxRandomMembers = 100_000

func sisMember(c *invocation) resp.Value {
	_, s := container[value.Set](c, c.Args[1])
	return resp.Bool(s.Has(c.Args[2]))
}

func smisMember(c *invocation) resp.Value {
	_, s := container[value.Set](c, c.Args[1])
	return arrayOf(c.Args[2:], func(member string) resp.Value { return resp.Bool(s.Has(member)) })
}

func sadd(c *invocation) resp.Value {
	e, s := container[value.Set](c, c.Args[1])
	if c.failed() {
		return c.failure
	}
	return updateIfChanged(e, s, keyspace.SAdd, countIf(c.Args[2:], s.Add))
}

func srem(c *invocation) resp.Value {
	e, s := container[value.Set](c, c.Args[1])
	return updateIfChanged(e, s, keyspace.SRem, countIf(c.Args[2:], s.Delete))
}

func smove(c *invocation) resp.Value {
	from, source := container[value.Set](c, c.Args[1])
	if !from.Exists() {
		return resp.Int(0)
	}
	to, target := container[value.Set](c, c.Args[2])
	member := c.Args[3]
	if c.failed() || from == to || !source.Delete(member) {
		return resp.Bool(source.Has(member))
	}
	from.Update(source, keyspace.SRem)
	if target.Add(member) {
		to.Update(target, keyspace.SAdd)
	}
	return resp.Int(1)
}

func randomMember(s *value.Set) string { return s.Members()[rand.N(s.Len())] }

// firstOrNull returns the first of elements as a reply, or null if there is none. That is the reply
// of a command such as SPOP when it has no count.
func firstOrNull(elements []string) resp.Value {
	if len(elements) == 0 {
		return resp.Null
	}
	return resp.Bulk(elements[0])
}

func spop(c *invocation) resp.Value {
	c.require(len(c.Args) <= 3, ErrSyntax)
	count := int64(1)
	if len(c.Args) > 2 {
		count = c.count(c.Args[2])
	}
	e, s := container[value.Set](c, c.Args[1])
	var popped []string
	for !c.failed() && s.Len() > 0 && int64(len(popped)) < count {
		member := randomMember(s)
		s.Delete(member)
		popped = append(popped, member)
	}
	if updateIfChanged(e, s, keyspace.SPop, len(popped)); len(c.Args) == 2 {
		return firstOrNull(popped)
	}
	return resp.Set(resp.Bulks(popped...)...)
}

func srandMember(c *invocation) resp.Value {
	c.require(len(c.Args) <= 3, ErrSyntax)
	count := int64(-1) // A negative count allows repeats.
	if len(c.Args) > 2 {
		count = c.integer(c.Args[2])
		c.require(count >= -maxRandomMembers, resp.Errorf("ERR value is out of range; the limit is %d members with repeats", maxRandomMembers))
	}
	_, s := container[value.Set](c, c.Args[1])
	var chosen []string
	switch {
	case c.failed() || s.Len() == 0:
	case count < 0:
		for range -count {
			chosen = append(chosen, randomMember(s))
		}
	default:
		for _, i := range rand.Perm(s.Len())[:min(count, int64(s.Len()))] {
			chosen = append(chosen, s.Members()[i])
		}
	}
	if len(c.Args) == 2 {
		return firstOrNull(chosen)
	}
	return arrayOf(chosen, resp.Bulk)
}

// setOperation combines the set other into result, which began as a copy of the command's first
// set.
type setOperation func(result, other *value.Set)

func union(result, other *value.Set) { countIf(other.Members(), result.Add) }

func difference(result, other *value.Set) { countIf(other.Members(), result.Delete) }

func intersection(result, other *value.Set) {
	countIf(slices.DeleteFunc(slices.Clone(result.Members()), other.Has), result.Delete)
}

// combineSets applies an operation to the sets under the named keys.
func (c *invocation) combineSets(operation setOperation, names []string) *value.Set {
	result := &value.Set{}
	for i, name := range names {
		if _, s := container[value.Set](c, name); i == 0 {
			union(result, s)
		} else if c.keys.Pace(); c.keys.Err() == nil {
			operation(result, s)
		}
	}
	return result
}

func combine(operation setOperation) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		return resp.Set(resp.Bulks(c.combineSets(operation, c.Args[1:]).Members()...)...)
	}
}

func combineAndStore(operation setOperation, event keyspace.Notification) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		result := c.combineSets(operation, c.Args[2:])
		switch {
		case c.failed():
		case result.Len() == 0:
			c.delete(c.Args[1])
		default:
			c.reserve(result.Len() * keyspace.ElementBytes)
			c.entry(c.Args[1]).Replace(result, event)
		}
		return resp.Int(result.Len())
	}
}
