package script

import (
	"fmt"
	"math"

	"github.com/lapse/lapse/rpc/redis/resp"
	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// replyBytes is the size of a resp.Value.
const replyBytes = 56

// fromReply converts the reply to a command as Redis does for RESP2.
func fromReply(s *lua.State, reply resp.Value) lua.Value {
	switch reply.Kind {
	case resp.KindNull, resp.KindNullArray:
		return false
	case resp.KindInteger:
		return float64(reply.Int)
	case resp.KindStatus:
		return singleField(s, "ok", reply.Text)
	case resp.KindError:
		return singleField(s, "err", reply.Text)
	case resp.KindBulk, resp.KindDouble, resp.KindVerbatim:
		s.AllocateString(len(reply.Text))
		return reply.Text
	default:
		s.Enter(1)
		t := s.NewTable(len(reply.Items))
		for i, item := range reply.Items {
			s.SetItem(t, i+1, fromReply(s, item))
		}
		s.Leave(1)
		return t
	}
}

func singleField(s *lua.State, name lua.Value, text string) *lua.Table {
	s.AllocateString(len(text))
	t := s.NewTable(0)
	s.Set(t, name, text)
	return t
}

// toReply converts the value that a script returns into a reply. The memory of a string or a table is counted
// each time that it occurs, because the reply will repeat it each time.
func toReply(s *lua.State, v lua.Value, depth int) resp.Value {
	s.Charge(4)
	switch v := v.(type) {
	case bool:
		if v {
			return resp.Int(1)
		}
	case float64:
		return resp.Int(lua.Truncate(v))
	case string:
		s.Allocate(len(v))
		return resp.Bulk(v)
	case *lua.Table:
		if depth == MaxReplyDepth {
			s.Stop(lua.LimitError(fmt.Sprintf("the limit of %d nested tables in a reply", MaxReplyDepth)))
		}
		return tableReply(s, v, depth+1)
	}
	return resp.Null
}

// tableReply converts a table into a reply. A table with the field err, ok, double, map or set becomes that kind
// of reply. Any other becomes an array of its items, up to the first nil.
func tableReply(s *lua.State, t *lua.Table, depth int) resp.Value {
	if text, ok := s.Get(t, "err").(string); ok {
		return resp.Value{Kind: resp.KindError, Text: replyLine(s, text)}
	}
	if text, ok := s.Get(t, "ok").(string); ok {
		return resp.Status(replyLine(s, text))
	}
	if f, ok := s.Get(t, "double").(float64); ok {
		s.Charge(20)
		if math.IsNaN(f) {
			return resp.Value{Kind: resp.KindDouble, Text: "nan"}
		}
		return resp.Double(f)
	}
	var items []resp.Value
	if fields, ok := s.Get(t, "map").(*lua.Table); ok {
		for key, value := s.Next(fields, nil); key != nil; key, value = s.Next(fields, key) {
			s.Allocate(4 * replyBytes) // That is twice the two items' size, to allow for the slice's spare capacity.
			items = append(items, toReply(s, key, depth), toReply(s, value, depth))
		}
		return resp.Map(items...)
	}
	if members, ok := s.Get(t, "set").(*lua.Table); ok {
		for key, _ := s.Next(members, nil); key != nil; key, _ = s.Next(members, key) {
			s.Allocate(2 * replyBytes)
			items = append(items, toReply(s, key, depth))
		}
		return resp.Set(items...)
	}
	n := 0
	for s.Item(t, n+1) != nil {
		n++
	}
	s.Allocate(n * replyBytes)
	items = make([]resp.Value, n)
	for i := range items {
		items[i] = toReply(s, s.Item(t, i+1), depth)
	}
	return resp.Array(items...)
}

// replyLine returns text without line breaks, for use as a status or an error reply, and counts its memory.
func replyLine(s *lua.State, text string) string {
	s.Allocate(2 * len(text))
	return oneLine(text)
}
