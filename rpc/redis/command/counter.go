package command

import (
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// increment returns the implementation of INCR and INCRBY for a sign of 1, and of DECR and DECRBY for -1.
func increment(sign int64) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		by := int64(1)
		if len(c.Args) > 2 {
			by = c.integer(c.Args[2])
		}
		c.require(sign > 0 || by != math.MinInt64, resp.Errorf("ERR decrement would overflow"))
		e, text := c.stringEntry(c.Args[1])
		if !e.Exists() {
			text = "0"
		}
		sum := c.add(c.integer(text), sign*by)
		if !c.failed() {
			e.Update(value.String(strconv.FormatInt(sum, 10)), keyspace.IncrBy)
		}
		return resp.Int(sum)
	}
}

func hincrement(c *invocation) resp.Value {
	by := c.integer(c.Args[3])
	e, h := container[value.Hash](c, c.Args[1])
	old, ok := ParseInteger(counterText(h.Get(c.Args[2])))
	c.require(ok, resp.Errorf("ERR hash value is not an integer"))
	sum := c.add(old, by)
	if !c.failed() {
		h.Set(c.Args[2], strconv.FormatInt(sum, 10))
		e.Update(h, keyspace.HIncrBy)
	}
	return resp.Int(sum)
}

// counterText returns the text of a field, or "0" for one that does not exist.
func counterText(f *value.Field) string {
	if f == nil {
		return "0"
	}
	return f.Text()
}

func (c *invocation) add(a, b int64) int64 {
	c.require(a+b > a == (b > 0), errOverflow)
	return a + b
}

func incrementByFloat(c *invocation) resp.Value {
	e, text := c.stringEntry(c.Args[1])
	if !e.Exists() {
		text = "0"
	}
	sum := c.addExtended(c.extended(text, errNotFloat), c.extended(c.Args[2], errNotFloat))
	if !c.failed() {
		e.Update(value.String(sum), keyspace.IncrByFloat)
	}
	return resp.Bulk(sum)
}

func hincrementByFloat(c *invocation) resp.Value {
	by := c.extended(c.Args[3], errNotFloat)
	c.require(!by.IsInf(), resp.Errorf("ERR value is NaN or Infinity"))
	e, h := container[value.Hash](c, c.Args[1])
	sum := c.addExtended(c.extended(counterText(h.Get(c.Args[2])), resp.Errorf("ERR hash value is not a float")), by)
	if !c.failed() {
		h.Set(c.Args[2], sum)
		e.Update(h, keyspace.HIncrByFloat)
	}
	return resp.Bulk(sum)
}

// Redis computes INCRBYFLOAT and HINCRBYFLOAT in x86's long double (extended precision, with a mantissa of 64 bits),
// and prints 17 decimals. The door needs the same precision for 0.1 plus 0.2 to print as 0.3. Its range is that of a
// float64. longestExtended is the longest text of a number that it accepts.
const extendedBits, extendedDecimals, longestExtended = 64, 17, 5 << 10

// extended parses a number with the precision of a long double. If the text is not a number, it fails the call with the
// reply malformed.
func (c *invocation) extended(text string, malformed resp.Value) *big.Float {
	if len(text) > longestExtended {
		text = ""
	}
	// Parse as a float64 first, because that is quick for any exponent, and big.ParseFloat is not.
	rough, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrRange) || err == nil && (rough == 0 || math.IsInf(rough, 0)) {
		return big.NewFloat(rough)
	}
	if err == nil {
		if exact, _, err := big.ParseFloat(text, 0, extendedBits, big.ToNearestEven); err == nil {
			return exact
		}
	}
	c.fail(malformed)
	return new(big.Float)
}

// addExtended adds two numbers with the precision of a long double, and returns the sum as Redis prints it.
func (c *invocation) addExtended(a, b *big.Float) string {
	sum := new(big.Float).SetPrec(extendedBits).SetInf(false)
	if !a.IsInf() && !b.IsInf() {
		sum.Add(a, b)
	}
	if rough, _ := sum.Float64(); math.IsInf(rough, 0) {
		c.fail(resp.Errorf("ERR increment would produce NaN or Infinity"))
	}
	text := strings.TrimSuffix(strings.TrimRight(sum.Text('f', extendedDecimals), "0"), ".")
	if text == "-0" {
		return "0"
	}
	return text
}
