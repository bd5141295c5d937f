package command

import (
	"slices"
	"strings"

	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

func get(c *invocation) resp.Value {
	_, reply := c.get(c.Args[1])
	return reply
}

// get returns the entry of the named key, and the reply that GET gives for it: the string, or null if
// the key does not exist. It fails the call with WRONGTYPE if the key holds another type.
func (c *invocation) get(name string) (*keyspace.Entry, resp.Value) {
	e, text := c.stringEntry(name)
	if !e.Exists() {
		return e, resp.Null
	}
	return e, resp.Bulk(text)
}

func mget(c *invocation) resp.Value {
	return arrayOf(c.Args[1:], func(name string) resp.Value {
		if text, isString := c.entry(name).Value().(value.String); isString {
			return resp.Bulk(string(text))
		}
		return resp.Null
	})
}

// arrayOf returns an array reply that holds the result of calling reply on each of elements.
func arrayOf[E any](elements []E, reply func(E) resp.Value) resp.Value {
	replies := make([]resp.Value, len(elements))
	for i, element := range elements {
		replies[i] = reply(element)
	}
	return resp.Array(replies...)
}

func strlen(c *invocation) resp.Value {
	_, text := c.stringEntry(c.Args[1])
	return resp.Int(len(text))
}

func getRange(c *invocation) resp.Value {
	first, last := c.integer(c.Args[2]), c.integer(c.Args[3])
	_, text := c.stringEntry(c.Args[1])
	if first >= 0 || first <= last {
		// In GETRANGE, unlike LRANGE, a negative last position that lies before the start of the
		// string means the first byte. The exception is a negative first that is greater than last,
		// which gives an empty result.
		last = max(last, -int64(len(text)))
	}
	from, to := span(first, last, len(text))
	return resp.Bulk(text[from:to])
}

// stringOptions are the options of SET and GETEX.
type stringOptions struct {
	// condition is "nx", "xx" or empty. deadline is the option that says what happens to the key's
	// deadline: "ex", "px", "exat", "pxat", "keepttl", "persist" or empty.
	condition, deadline string
	// amount is the number that follows EX, PX, EXAT or PXAT, not yet parsed. get is set by the option
	// GET.
	amount string
	get    bool
}

// stringOptions parses the options that start at c.Args[first]. It allows EX, PX, EXAT and PXAT, and
// the options that are listed in others.
func (c *invocation) stringOptions(first int, others ...string) (s stringOptions) {
	for o := c.options(first); o.more(); {
		option := o.keyword()
		_, isUnit := timeUnits[option]
		switch c.require(isUnit || slices.Contains(others, option), ErrSyntax); option {
		case "get":
			s.get = true
		case "nx", "xx":
			c.require(s.condition == "" || s.condition == option, ErrSyntax)
			s.condition = option
		default:
			c.require(s.deadline == "" || s.deadline == option, ErrSyntax)
			if s.deadline = option; isUnit {
				s.amount = o.next()
			}
		}
	}
	return s
}

// expiry returns the deadline that EX, PX, EXAT or PXAT gives. given is false if there is no such
// option.
func (s stringOptions) expiry(c *invocation) (x keyspace.Expiry, given bool) {
	unit, given := timeUnits[s.deadline]
	if given {
		amount := c.integer(s.amount)
		c.require(amount > 0, c.errExpireTime())
		x = c.expiry(unit, amount)
	}
	return x, given
}

func set(c *invocation) resp.Value {
	return c.set(c.Args[2], c.stringOptions(3, "nx", "xx", "get", "keepttl"))
}

func setFor(unit timeUnit) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		return c.set(c.Args[3], stringOptions{deadline: unit.option, amount: c.Args[2]})
	}
}

func getSet(c *invocation) resp.Value { return c.set(c.Args[2], stringOptions{get: true}) }

// set stores text as the string value of the call's key, as SET does with the options s. It returns
// OK, or null if NX or XX has prevented the write. With the option GET, it returns the key's old value
// in either case.
func (c *invocation) set(text string, s stringOptions) resp.Value {
	expiry, expires := s.expiry(c)
	done, skipped := resp.OK, resp.Null
	if s.get {
		_, done = c.get(c.Args[1])
		skipped = done
	}
	if c.failed() || s.condition != "" && c.entry(c.Args[1]).Exists() != (s.condition == "xx") {
		return skipped
	}
	if s.deadline == "keepttl" {
		c.entry(c.Args[1]).Update(value.String(text), keyspace.Set)
	} else if e := c.replace(c.Args[1], text); expires {
		e.SetExpiry(expiry)
	}
	return done
}

// replace stores text as the string value of the named key, and returns the key's entry. It discards
// the key's old value, whatever its type, and its old deadline.
func (c *invocation) replace(name, text string) *keyspace.Entry {
	e := c.keys.Overwrite(keyspace.Key{Database: c.Database, Name: name})
	e.Replace(value.String(text), keyspace.Set)
	return e
}

func getDel(c *invocation) resp.Value {
	e, reply := c.get(c.Args[1])
	if !c.failed() && e.Exists() {
		e.Delete(keyspace.Del)
	}
	return reply
}

func getEx(c *invocation) resp.Value {
	s := c.stringOptions(2, "persist")
	e, reply := c.get(c.Args[1])
	if !e.Exists() {
		return reply
	}
	switch expiry, expires := s.expiry(c); {
	case c.failed():
	case expires:
		e.SetExpiry(expiry)
	case s.deadline == "persist":
		e.Persist()
	}
	return reply
}

func mset(c *invocation) resp.Value {
	if len(c.Args)%2 == 0 {
		return c.fail(ErrArity(c.Name))
	}
	for pair := range slices.Chunk(c.Args[1:], 2) {
		c.replace(pair[0], pair[1])
	}
	return resp.OK
}

func msetNX(c *invocation) resp.Value {
	c.require(len(c.Args)%2 == 1, ErrArity(c.Name))
	if c.failed() || slices.ContainsFunc(c.NamedKeys(), func(name string) bool { return c.entry(name).Exists() }) {
		return resp.Int(0)
	}
	mset(c)
	return resp.Int(1)
}

func appendString(c *invocation) resp.Value {
	e, text := c.stringEntry(c.Args[1])
	if text += c.Args[2]; !c.failed() {
		e.Update(value.String(text), keyspace.Append)
	}
	return resp.Int(len(text))
}

func setRange(c *invocation) resp.Value {
	offset, patch := c.integer(c.Args[2]), c.Args[3]
	c.require(offset >= 0, resp.Errorf("ERR offset is out of range"))
	e, text := c.stringEntry(c.Args[1])
	if c.failed() || patch == "" {
		return resp.Int(len(text))
	}
	if offset > limit.Body {
		return c.fail(ErrorReply(keyspace.ErrTooLarge(keyspace.Key{Database: c.Database, Name: c.Args[1]})))
	}
	start, end := int(offset), int(offset)+len(patch)
	c.reserve(max(start-len(text), 0))
	text += strings.Repeat("\x00", max(end-len(text), 0))
	e.Update(value.String(text[:start]+patch+text[end:]), keyspace.SetRange)
	return resp.Int(len(text))
}
