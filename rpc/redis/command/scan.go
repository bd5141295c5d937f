package command

import (
	"strconv"
	"strings"

	"github.com/lapse/lapse/rpc/redis/glob"
	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

const (
	// defaultScanCount is how many keys SCAN examines if it has no COUNT. Redis examines 10, but here each call also
	// costs a round trip to a majority.
	defaultScanCount = 100
	// maxScanCount bounds COUNT, which is only a hint.
	maxScanCount = 10_000
	// maxKeysBytes bounds the reply of KEYS.
	maxKeysBytes = 48 << 20
)

func listKeys(c *invocation) resp.Value {
	pattern := c.pattern(c.Args[1])
	if c.failed() {
		return c.failure
	}
	names, _ := c.scanKeys(keyspace.Scan{Database: c.Database, Pattern: pattern})
	return names
}

// scanKeys returns the keys that a Scan selects, and the key at which the next scan resumes.
func (c *invocation) scanKeys(s keyspace.Scan) (names resp.Value, next string) {
	names, size := resp.Array(), 0
	next = c.keys.Scan(c.ctx, s, func(name string) bool {
		names.Items, size = append(names.Items, resp.Bulk(name)), size+resp.Bulk(name).Size()
		return size <= maxKeysBytes
	})
	c.require(size <= maxKeysBytes, resp.Errorf("ERR the keys come to more than %d MiB; use SCAN", maxKeysBytes>>20))
	return names, next
}

func dbSize(c *invocation) resp.Value { return resp.Int(c.keys.Count(c.ctx, c.Database)) }

// scanOptions are the arguments of SCAN, HSCAN, SSCAN and ZSCAN.
type scanOptions struct {
	cursor   uint64
	pattern  *glob.Pattern
	count    int
	keyType  string
	noValues bool
}

// scanOptions parses the cursor in c.Args[first], and the options after it. Besides MATCH and COUNT, it allows the
// option named by extra, which is "type", "novalues" or empty.
func (c *invocation) scanOptions(first int, extra string) scanOptions {
	cursor, err := strconv.ParseUint(c.Args[first], 10, 64)
	c.require(err == nil, resp.Errorf("ERR invalid cursor"))
	s, pattern := scanOptions{cursor: cursor, count: defaultScanCount}, "*"
	for o := c.options(first + 1); o.more(); {
		switch option := o.keyword(); {
		case option == "match":
			pattern = o.next()
		case option == "count":
			s.count = int(min(c.integer(o.next()), maxScanCount))
			c.require(s.count > 0, ErrSyntax)
		case option != extra || extra == "":
			c.fail(ErrSyntax)
		case option == "type":
			s.keyType = strings.ToLower(o.next())
		default:
			s.noValues = true
		}
	}
	s.pattern = c.pattern(pattern)
	return s
}

func scanReply(cursor uint64, items []resp.Value) resp.Value {
	return resp.Array(resp.Bulk(strconv.FormatUint(cursor, 10)), resp.Array(items...))
}

func scan(c *invocation) resp.Value {
	s := c.scanOptions(1, "type")
	if c.failed() {
		return c.failure
	}
	from := c.keys.Position(c.ctx, c.Database, s.pattern.Prefix, s.cursor)
	names, next := c.scanKeys(keyspace.Scan{Database: c.Database, Pattern: s.pattern, Type: s.keyType, From: from, Count: s.count})
	return scanReply(keyspace.Cursor(c.Database, next), names.Items)
}

// A key's value is read whole in any case, so HSCAN, SSCAN and ZSCAN return all of it at once. Redis does the same for
// small values.

func hscan(c *invocation) resp.Value {
	_, h := container[value.Hash](c, c.Args[1])
	s := c.scanOptions(2, "novalues")
	var items []resp.Value
	for f := range h.Fields() {
		if c.failed() || !s.pattern.Match(f.Name) {
			continue
		}
		if items = append(items, resp.Bulk(f.Name)); !s.noValues {
			items = append(items, resp.Bulk(f.Text()))
		}
	}
	return scanReply(0, items)
}

func sscan(c *invocation) resp.Value {
	_, members := container[value.Set](c, c.Args[1])
	s := c.scanOptions(2, "")
	var items []resp.Value
	for _, member := range members.Members() {
		if !c.failed() && s.pattern.Match(member) {
			items = append(items, resp.Bulk(member))
		}
	}
	return scanReply(0, items)
}

func zscan(c *invocation) resp.Value {
	_, z := container[value.SortedSet](c, c.Args[1])
	s := c.scanOptions(2, "")
	var items []resp.Value
	for _, m := range z.Members() {
		if !c.failed() && s.pattern.Match(m.Name) {
			items = append(items, resp.Bulks(m.Name, resp.Double(m.Score).Text)...)
		}
	}
	return scanReply(0, items)
}
