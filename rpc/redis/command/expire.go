package command

import (
	"math"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/ttl"
)

// timeUnit is one of the four ways in which a command gives or returns a deadline.
type timeUnit struct {
	// option is the name of the option of SET that uses this unit, such as "ex".
	option string
	millis int64
	// absolute is set if the number counts from 1970, and not from now.
	absolute bool
}

var (
	inSeconds, inMillis = timeUnit{"ex", 1000, false}, timeUnit{"px", 1, false}
	atSeconds, atMillis = timeUnit{"exat", 1000, true}, timeUnit{"pxat", 1, true}
	timeUnits           = map[string]timeUnit{"ex": inSeconds, "px": inMillis, "exat": atSeconds, "pxat": atMillis}
)

// TTL and similar commands reply with these in place of a time.
const noDeadline, noSuchKey = -1, -2

// latestDeadline is the latest deadline that the door sets. Redis accepts times
// far beyond Lapse's range, so a later deadline is reduced to this one. It is a
// day before ttl.Never, because a TTL counts from when the write applies, which is
// later than the time that the command sees.
const latestDeadline = ttl.Never - 24*60*60*1000

func (c *invocation) errExpireTime() resp.Value {
	return resp.Errorf("ERR invalid expire time in '%s' command", c.Name)
}

// origin returns the time, in Unix milliseconds, from which an amount in this unit
// counts: 1970 for an absolute unit, and otherwise now.
func (c *invocation) origin(unit timeUnit) int64 {
	if unit.absolute {
		return 0
	}
	return int64(c.keys.Now())
}

// expiry converts an amount in the given unit to a deadline. It fails the call if
// that overflows.
func (c *invocation) expiry(unit timeUnit, amount int64) keyspace.Expiry {
	if amount > (math.MaxInt64-c.origin(unit))/unit.millis || amount < math.MinInt64/unit.millis {
		c.fail(c.errExpireTime())
	}
	switch at := ttl.Time(c.origin(unit) + amount*unit.millis); {
	case at > latestDeadline:
		return keyspace.Expiry{At: latestDeadline}
	case unit.absolute:
		return keyspace.Expiry{At: at}
	default:
		return keyspace.Expiry{At: at, TTL: amount * unit.millis}
	}
}

// expireCondition has the options that make a new deadline depend on the old one.
type expireCondition struct{ nx, xx, gt, lt bool }

// add sets the flag for an option, given in lower case. It reports false if the
// option is not NX, XX, GT or LT.
func (w *expireCondition) add(option string) bool {
	flag := map[string]*bool{"nx": &w.nx, "xx": &w.xx, "gt": &w.gt, "lt": &w.lt}[option]
	if flag != nil {
		*flag = true
	}
	return flag != nil
}

func (w expireCondition) allows(old, next ttl.Time) bool {
	return (!w.nx || old == ttl.Never) && (!w.xx || old != ttl.Never) && (!w.gt || next > old) && (!w.lt || next < old)
}

func expire(unit timeUnit) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		var when expireCondition
		for o := c.options(3); o.more(); {
			if option := o.rest[0]; !when.add(o.keyword()) {
				c.fail(resp.Errorf("ERR Unsupported option %.128s", option))
			}
		}
		c.require(!when.nx || !when.xx && !when.gt && !when.lt, errNXWithOthers)
		c.require(!when.gt || !when.lt, errGTWithLT)
		expiry, e := c.expiry(unit, c.integer(c.Args[2])), c.entry(c.Args[1])
		if c.failed() || !e.Exists() || !when.allows(e.DeadlineIgnoringHold(), expiry.At) {
			return resp.Int(0)
		}
		e.SetExpiry(expiry)
		return resp.Int(1)
	}
}

var (
	errNXWithOthers = resp.Errorf("ERR NX and XX, GT or LT options at the same time are not compatible")
	errGTWithLT     = resp.Errorf("ERR GT and LT options at the same time are not compatible")
)

func persist(c *invocation) resp.Value { return resp.Bool(c.entry(c.Args[1]).Persist()) }

// deadline returns the implementation of TTL, PTTL, EXPIRETIME or PEXPIRETIME. A
// result in seconds is rounded to the nearest second.
func deadline(unit timeUnit) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		switch e := c.entry(c.Args[1]); {
		case !e.Exists():
			return resp.Int(noSuchKey)
		case e.Deadline() == ttl.Never:
			return resp.Int(noDeadline)
		default:
			return resp.Int((max(int64(e.Deadline())-c.origin(unit), 0) + unit.millis/2) / unit.millis)
		}
	}
}
