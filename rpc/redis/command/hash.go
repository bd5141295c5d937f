package command

import (
	"slices"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
	"github.com/lapse/lapse/ttl"
)

func fieldReply(f *value.Field) resp.Value {
	if f == nil {
		return resp.Null
	}
	return resp.Bulk(f.Text())
}

func hget(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	return fieldReply(h.Get(c.Args[2]))
}

func hmget(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	return arrayOf(c.Args[2:], func(name string) resp.Value { return fieldReply(h.Get(name)) })
}

func hgetAll(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	items := make([]resp.Value, 0, 2*h.Len())
	for f := range h.Fields() {
		items = append(items, resp.Bulk(f.Name), fieldReply(f))
	}
	return resp.Map(items...)
}

func hkeys(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	return arrayOf(slices.Collect(h.Fields()), func(f *value.Field) resp.Value { return resp.Bulk(f.Name) })
}

func hvals(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	return arrayOf(slices.Collect(h.Fields()), fieldReply)
}

func hexists(c *invocation) resp.Value { return resp.Bool(hget(c).Kind != resp.KindNull) }

func hstrlen(c *invocation) resp.Value { return resp.Int(len(hget(c).Text)) }

func hset(c *invocation) resp.Value {
	c.require(len(c.Args)%2 == 0, ErrArity(c.Name))
	e, h := container[value.Hash](c, c.Args[1])
	if c.failed() {
		return c.failure
	}
	before := h.Len()
	for pair := range slices.Chunk(c.Args[2:], 2) {
		h.Set(pair[0], pair[1]).Deadline = ttl.Never
	}
	e.Update(h, keyspace.HSet)
	return resp.Int(h.Len() - before)
}

func hmset(c *invocation) resp.Value {
	hset(c)
	return resp.OK
}

func hsetNX(c *invocation) resp.Value {
	if hget(c).Kind != resp.KindNull {
		return resp.Int(0)
	}
	return hset(c)
}

func hdel(c *invocation) resp.Value {
	e, h := container[value.Hash](c, c.Args[1])
	return updateIfChanged(e, h, keyspace.HDel, countIf(c.Args[2:], h.Delete))
}

// updateIfChanged stores v in the entry e if changed, the number of elements that a command has changed, is above
// 0. It returns changed as a reply.
func updateIfChanged(e *keyspace.Entry, v value.Value, event keyspace.Notification, changed int) resp.Value {
	if changed > 0 {
		e.Update(v, event)
	}
	return resp.Int(changed)
}
