package command

import (
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// countIf calls test for each of args, and counts those for which it reports true.
func countIf(args []string, test func(string) bool) (count int) {
	for _, arg := range args {
		if test(arg) {
			count++
		}
	}
	return count
}

func exists(c *invocation) resp.Value {
	return resp.Int(countIf(c.Args[1:], func(name string) bool { return c.entry(name).Exists() }))
}

func typeOf(c *invocation) resp.Value {
	if v := c.entry(c.Args[1]).Value(); v != nil {
		return resp.Status(v.Type())
	}
	return resp.Status("none")
}

// length implements HLEN, LLEN, SCARD and ZCARD.
func length[T value.Hash | value.List | value.Set | value.SortedSet](c *invocation) resp.Value {
	_, v := container[T](c, c.Args[1])
	return resp.Int(any(v).(value.Container).Len())
}

func del(c *invocation) resp.Value { return resp.Int(countIf(c.Args[1:], c.delete)) }

// delete removes a key, and reports whether it existed.
func (c *invocation) delete(name string) bool {
	e := c.entry(name)
	existed := e.Exists()
	if existed {
		e.Delete(keyspace.Del)
	}
	return existed
}

func rename(c *invocation) resp.Value {
	source, target := c.entry(c.Args[1]), c.entry(c.Args[2])
	if !source.Exists() {
		return c.fail(errNoSuchKey)
	}
	if source != target {
		target.MoveFrom(source, keyspace.RenameTo, keyspace.RenameFrom)
	}
	return resp.OK
}

func renameNX(c *invocation) resp.Value {
	if c.entry(c.Args[1]).Exists() && c.entry(c.Args[2]).Exists() {
		return resp.Int(0)
	}
	rename(c)
	return resp.Int(1)
}

func copyKey(c *invocation) resp.Value {
	to, replace := keyspace.Key{Database: c.Database, Name: c.Args[2]}, false
	for o := c.options(3); o.more(); {
		switch o.keyword() {
		case "replace":
			replace = true
		case "db":
			to.Database = c.database(o.next())
		default:
			c.fail(ErrSyntax)
		}
	}
	source, target := c.sourceAndTarget(to)
	if c.failed() || !source.Exists() || target.Exists() && !replace {
		return resp.Int(0)
	}
	target.CopyFrom(source, keyspace.CopyTo)
	return resp.Int(1)
}

func move(c *invocation) resp.Value {
	source, target := c.sourceAndTarget(keyspace.Key{Database: c.database(c.Args[2]), Name: c.Args[1]})
	if c.failed() || !source.Exists() || target.Exists() {
		return resp.Int(0)
	}
	target.MoveFrom(source, keyspace.MoveTo, keyspace.MoveFrom)
	return resp.Int(1)
}

// sourceAndTarget returns the entries of the call's first key and of the key to, which must differ. If the call has
// failed, it reads neither and returns nil, since the token may not be allowed to read them.
func (c *invocation) sourceAndTarget(to keyspace.Key) (source, target *keyspace.Entry) {
	if c.require(to != keyspace.Key{Database: c.Database, Name: c.Args[1]}, errSameKey); c.failed() {
		return nil, nil
	}
	return c.entry(c.Args[1]), c.keys.Get(to)
}
