package command

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/redis/glob"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// invocation is a Call in progress. Its methods that parse an argument or get a key return no errors. Instead, the
// first method that fails sets the field failure, which becomes the reply, whatever the command returns. So a command
// calls them in the order in which Redis makes its checks, and calls the method failed once, before it changes
// anything.
type invocation struct {
	*execution
	Call
	failure resp.Value
}

// fail records an error reply as the call's failure, unless the call has already failed. It returns the recorded
// failure.
func (c *invocation) fail(reply resp.Value) resp.Value {
	if !c.failed() {
		c.failure = reply
	}
	return c.failure
}

func (c *invocation) failed() bool { return c.failure.IsError() }

// require fails the call unless a condition holds.
func (c *invocation) require(condition bool, otherwise resp.Value) {
	if !condition {
		c.fail(otherwise)
	}
}

func (c *invocation) permit(db keyspace.Database, write bool) {
	need := access.Read(db.Collection())
	if write {
		need = access.Write(db.Collection())
	}
	if err := c.member.Permit(c.ctx, need); err != nil {
		c.fail(ErrorReply(err))
	}
}

// entry returns the entry of the named key in the call's database. The key need not exist.
func (c *invocation) entry(name string) *keyspace.Entry {
	return c.keys.Get(keyspace.Key{Database: c.Database, Name: name})
}

// stringEntry returns the entry of the named key and its string value, which is "" if the key does not exist. It fails
// the call with WRONGTYPE if the key holds another type.
func (c *invocation) stringEntry(name string) (*keyspace.Entry, string) {
	e := c.entry(name)
	s, isString := e.Value().(value.String)
	c.require(isString || !e.Exists(), errWrongType)
	return e, string(s)
}

// container returns the entry of the named key and its value, of the type *T. If the key does not exist, the value is
// a new, empty one. It fails the call with WRONGTYPE if the key holds another type.
func container[T value.Hash | value.List | value.Set | value.SortedSet](c *invocation, name string) (*keyspace.Entry, *T) {
	e := c.entry(name)
	if v, ok := any(e.Value()).(*T); ok {
		return e, v
	}
	c.require(!e.Exists(), errWrongType)
	return e, new(T)
}

// ParseInteger reads an integer in the one spelling that Redis accepts: without a plus sign, spaces or leading zeros.
func ParseInteger(text string) (n int64, ok bool) {
	const longest = len("-9223372036854775808")
	if len(text) > longest {
		return 0, false
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil && strconv.FormatInt(n, 10) == text
}

func (c *invocation) integer(text string) int64 {
	n, ok := ParseInteger(text)
	c.require(ok, ErrNotInteger)
	return n
}

// count reads an integer that may not be negative.
func (c *invocation) count(text string) int64 {
	n, ok := ParseInteger(text)
	c.require(ok && n >= 0, errNegative)
	return n
}

// parseFloat reads a number, which may be infinite.
func parseFloat(text string) (f float64, ok bool) {
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && !math.IsNaN(f)
}

func (c *invocation) float(text string) float64 {
	f, ok := parseFloat(text)
	c.require(ok, errNotFloat)
	return f
}

// ParseDatabase reads the number of a database. The reply is an error if there is no such database.
func ParseDatabase(text string) (keyspace.Database, resp.Value) {
	switch n, ok := ParseInteger(text); {
	case !ok:
		return 0, ErrNotInteger
	case n < 0 || n >= keyspace.Databases:
		return 0, resp.Errorf("ERR DB index is out of range")
	default:
		return keyspace.Database(n), resp.OK
	}
}

// database parses the number of a database that the call is to write to, and checks that the token may write to it.
func (c *invocation) database(text string) keyspace.Database {
	db, reply := ParseDatabase(text)
	c.require(!reply.IsError(), reply)
	c.permit(db, true)
	return db
}

func (c *invocation) pattern(text string) *glob.Pattern {
	p, err := glob.Compile(text)
	if err != nil {
		c.fail(resp.Errorf("ERR %v", err))
	}
	return p
}

// timeout reads the last argument of a command that blocks, which is in seconds.
func (c *invocation) timeout() time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	seconds, ok := parseFloat(c.Args[len(c.Args)-1])
	c.require(ok, resp.Errorf("ERR timeout is not a float or out of range"))
	c.require(seconds >= 0, resp.Errorf("ERR timeout is negative"))
	return time.Duration(math.Ceil(min(seconds, century.Seconds())*1000)) * time.Millisecond
}

// options is a reader of the arguments of a call that have yet to be parsed.
type options struct {
	call *invocation
	rest []string
}

// options returns a reader of the call's arguments, starting at c.Args[first].
func (c *invocation) options(first int) *options { return &options{c, c.Args[first:]} }

// more reports whether there is another argument, and the call has not failed.
func (o *options) more() bool { return len(o.rest) > 0 && !o.call.failed() }

// next returns the next argument. It fails the call if there is none.
func (o *options) next() (arg string) {
	if o.call.require(len(o.rest) > 0, ErrSyntax); len(o.rest) > 0 {
		arg, o.rest = o.rest[0], o.rest[1:]
	}
	return arg
}

// keyword returns the next argument in lower case.
func (o *options) keyword() string { return strings.ToLower(o.next()) }

// span converts Redis's inclusive range from first to last into the bounds [from:to] of a slice of the given length.
// A negative position counts from the end.
func span(first, last int64, length int) (from, to int) {
	size := int64(length)
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last += size
	}
	if first > last || first >= size {
		return 0, 0
	}
	return int(first), int(min(last, size-1) + 1)
}
