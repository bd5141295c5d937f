package command

import (
	"strings"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
	"github.com/lapse/lapse/ttl"
)

// These, and noDeadline, are the replies of HEXPIRE and HPERSIST for one field.
const noSuchField, conditionNotMet, fieldChanged, fieldDeleted = -2, 0, 1, 2

// maxFieldTime is the largest number of milliseconds that Redis takes for a field's deadline.
const maxFieldTime = 1<<48 - 1

// fieldNames parses the final arguments "FIELDS count name …", which start at c.Args[first], and returns the names.
func (c *invocation) fieldNames(first int) []string {
	if !strings.EqualFold(c.Args[first], "fields") {
		c.fail(resp.Errorf("ERR Mandatory argument FIELDS is missing or not at the right position"))
		return nil
	}
	names := c.Args[first+2:]
	if count, ok := ParseInteger(c.Args[first+1]); !ok || count < 1 {
		c.fail(resp.Errorf("ERR Parameter `numFields` should be greater than 0"))
	} else if count != int64(len(names)) {
		c.fail(resp.Errorf("ERR The `numfields` parameter must match the number of arguments"))
	}
	return names
}

// eachField returns an array with a reply for each field that the call names. It calls visit for those that exist, unless the
// call has failed.
func (c *invocation) eachField(h *value.Hash, names []string, visit func(*value.Field) int64) resp.Value {
	return arrayOf(names, func(name string) resp.Value {
		if f := h.Get(name); f != nil && !c.failed() {
			return resp.Int(visit(f))
		}
		return resp.Int(noSuchField)
	})
}

func hexpire(unit timeUnit) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		e, h := container[value.Hash](c, c.Args[1])
		amount := c.integer(c.Args[2])
		c.require(amount >= 0, resp.Errorf("ERR invalid expire time, must be >= 0"))
		c.require(amount <= (maxFieldTime-c.origin(unit))/unit.millis, c.errExpireTime())
		expiry, fieldsAt := c.expiry(unit, amount), 3
		var when expireCondition
		if when.add(strings.ToLower(c.Args[fieldsAt])) {
			fieldsAt++
		}
		var event keyspace.Notification
		reply := c.eachField(h, c.fieldNames(fieldsAt), func(f *value.Field) int64 {
			switch {
			case !when.allows(f.Deadline, expiry.At):
				return conditionNotMet
			case ttl.Due(expiry.At, c.keys.Now()):
				h.Delete(f.Name)
				event = keyspace.HDel
				return fieldDeleted
			}
			f.Deadline, f.FromTTL, event = expiry.At, expiry.TTL > 0, keyspace.HExpire
			return fieldChanged
		})
		if event != 0 {
			e.Update(h, event)
		}
		return reply
	}
}

func hpersist(c *invocation) resp.Value {
	e, h := container[value.Hash](c, c.Args[1])
	changed := false
	reply := c.eachField(h, c.fieldNames(2), func(f *value.Field) int64 {
		if f.Deadline == ttl.Never {
			return noDeadline
		}
		f.Deadline, changed = ttl.Never, true
		return fieldChanged
	})
	if changed {
		e.Update(h, keyspace.HPersist)
	}
	return reply
}

// fieldDeadlines returns the implementation of HTTL, HPTTL, HEXPIRETIME or HPEXPIRETIME. A result in seconds is rounded
// up.
func fieldDeadlines(unit timeUnit) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		_, h := container[value.Hash](c, c.Args[1])
		return c.eachField(h, c.fieldNames(2), func(f *value.Field) int64 {
			if f.Deadline == ttl.Never {
				return noDeadline
			}
			return (max(int64(f.Deadline)-c.origin(unit), 0) + unit.millis - 1) / unit.millis
		})
	}
}
