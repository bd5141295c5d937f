package command

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/lapse/lapse/rpc/redis/keyspace"
	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/value"
)

// rangeKind says whether the bounds of a range of a sorted set are ranks, scores or names
// (byLex).
type rangeKind int

const (
	// byOption is for ZRANGE, whose options choose the kind of its bounds and its direction.
	byOption rangeKind = iota
	byRank
	byScore
	byLex
)

// memberRange finds a range among the members of a sorted set, and returns it as the bounds of a slice.
type memberRange func(members []value.Member) (from, to int)

// bound is one end of a range of scores or of names.
type bound struct {
	// compare returns -1, 0 or 1 for a member that is before the bound, at it, or after it.
	compare   func(value.Member) int
	exclusive bool
}

func (c *invocation) scoreBound(text string) bound {
	text, exclusive := strings.CutPrefix(text, "(")
	score, ok := parseFloat(cmp.Or(text, "0"))
	c.require(ok, errScoreBound)
	return bound{func(m value.Member) int { return cmp.Compare(m.Score, score) }, exclusive}
}

func (c *invocation) lexBound(text string) bound {
	switch text {
	case "-":
		return bound{compare: func(value.Member) int { return 1 }}
	case "+":
		return bound{compare: func(value.Member) int { return -1 }}
	}
	name, exclusive := strings.CutPrefix(text, "(")
	if !exclusive {
		var inclusive bool
		name, inclusive = strings.CutPrefix(text, "[")
		c.require(inclusive, errLexBound)
	}
	return bound{func(m value.Member) int { return strings.Compare(m.Name, name) }, exclusive}
}

var (
	errScoreBound = resp.Errorf("ERR min or max is not a float")
	errLexBound   = resp.Errorf("ERR min or max not valid string range item")
)

// memberRange parses the two bounds of a range, in c.Args[2] and c.Args[3]. For a descending
// range of scores or names, the upper bound comes first.
func (c *invocation) memberRange(kind rangeKind, direction order) memberRange {
	low, high := c.Args[2], c.Args[3]
	if kind == byRank {
		first, last := c.integer(low), c.integer(high)
		return func(members []value.Member) (int, int) {
			from, to := span(first, last, len(members))
			if direction == descending {
				return len(members) - to, len(members) - from
			}
			return from, to
		}
	}
	read := c.scoreBound
	if kind == byLex {
		read = c.lexBound
	}
	if direction == descending {
		low, high = high, low
	}
	lower, upper := read(low), read(high)
	return func(members []value.Member) (int, int) {
		from := firstAfter(members, lower.compare, !lower.exclusive)
		return from, max(from, firstAfter(members, upper.compare, upper.exclusive))
	}
}

// firstAfter returns the index of the first member that is after a bound or, if orAt is set, that
// is at or after it.
func firstAfter(members []value.Member, compare func(value.Member) int, orAt bool) int {
	return sort.Search(len(members), func(i int) bool {
		relation := compare(members[i])
		return relation > 0 || orAt && relation == 0
	})
}

func zcount(kind rangeKind) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		find := c.memberRange(kind, ascending)
		_, z := container[value.SortedSet](c, c.Args[1])
		from, to := find(z.Members())
		return resp.Int(to - from)
	}
}

func zremRange(kind rangeKind, event keyspace.Notification) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		find := c.memberRange(kind, ascending)
		e, z := container[value.SortedSet](c, c.Args[1])
		if c.failed() {
			return c.failure
		}
		from, to := find(z.Members())
		z.DeleteRange(from, to)
		return updateIfChanged(e, z, event, to-from)
	}
}

// detail says whether a reply has only the members' names, or their scores too.
type detail int

const (
	namesOnly detail = iota
	withScores
)

// rangeQuery is the options of ZRANGE and of similar commands, such as ZRANGEBYSCORE.
type rangeQuery struct {
	kind      rangeKind
	direction order
	detail    detail
	// offset and count are those of LIMIT. A negative count is no limit.
	offset, count int64
}

func (c *invocation) rangeQuery(kind rangeKind, direction order) rangeQuery {
	q := rangeQuery{kind: kind, direction: direction, count: -1}
	for o := c.options(4); o.more(); {
		switch option := o.keyword(); {
		case option == "withscores":
			q.detail = withScores
		case option == "limit":
			offset, count := o.next(), o.next()
			q.offset, q.count = c.integer(offset), c.integer(count)
		case option == "rev" && kind == byOption && q.direction == ascending:
			q.direction = descending
		case option == "byscore" && q.kind == byOption:
			q.kind = byScore
		case option == "bylex" && q.kind == byOption:
			q.kind = byLex
		default:
			c.fail(ErrSyntax)
		}
	}
	if q.kind == byOption || q.kind == byRank {
		c.require(q.count == -1, errLimitByRank)
		q.kind, q.offset = byRank, 0
	}
	c.require(q.kind != byLex || q.detail == namesOnly, errScoresByLex)
	return q
}

var (
	errLimitByRank = resp.Errorf("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX")
	errScoresByLex = resp.Errorf("ERR syntax error, WITHSCORES not supported in combination with BYLEX")
)

// limit returns the members of a range that LIMIT leaves.
func (q rangeQuery) limit(members []value.Member) []value.Member {
	size := int64(len(members))
	if q.offset < 0 || q.offset >= size {
		return nil
	}
	count := size - q.offset
	if q.count >= 0 {
		count = min(count, q.count)
	}
	if q.direction == descending {
		return members[size-q.offset-count : size-q.offset]
	}
	return members[q.offset : q.offset+count]
}

func zrange(kind rangeKind, direction order) func(*invocation) resp.Value {
	return func(c *invocation) resp.Value {
		q := c.rangeQuery(kind, direction)
		find := c.memberRange(q.kind, q.direction)
		_, z := container[value.SortedSet](c, c.Args[1])
		from, to := find(z.Members())
		items := memberReplies(q.limit(z.Members()[from:to]), q.direction, q.detail)
		if q.detail == withScores {
			return resp.Pairs(items...)
		}
		return resp.Array(items...)
	}
}

func memberReplies(members []value.Member, direction order, wanted detail) (items []resp.Value) {
	inOrder := slices.All(members)
	if direction == descending {
		inOrder = slices.Backward(members)
	}
	for _, m := range inOrder {
		if items = append(items, resp.Bulk(m.Name)); wanted == withScores {
			items = append(items, resp.Double(m.Score))
		}
	}
	return items
}
