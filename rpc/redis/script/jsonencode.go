package script

import (
	"fmt"
	"math"
	"strconv"

	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// maxJSONDepth is the nesting that cjson allows.
const maxJSONDepth = 1000

// jsonEscapes has the escape that cjson writes for each byte of a string. It is empty for a byte that is written as
// it is.
var jsonEscapes = func() [256]string {
	escapes := [256]string{
		'"': `\"`, '\\': `\\`, '/': `\/`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`, 0x7f: `\u007f`,
	}
	for c := range ' ' {
		if escapes[c] == "" {
			escapes[c] = fmt.Sprintf(`\u%04x`, c)
		}
	}
	return escapes
}()

type jsonEncoder struct {
	s *lua.State
	*lua.Buffer
}

func jsonEncode(s *lua.State, args lua.Args) {
	if len(args.Values) != 1 {
		args.Reject(1, "expected 1 argument")
	}
	e := jsonEncoder{s, s.NewBuffer()}
	e.value(args.Get(1), 1)
	s.Push(e.String())
}

func (e jsonEncoder) value(v lua.Value, depth int) {
	switch v := v.(type) {
	case nil, lua.Null:
		e.Add("null")
	case bool:
		e.Add(strconv.FormatBool(v))
	case float64:
		e.Add(e.number(v))
	case string:
		e.quoted(v)
	case *lua.Table:
		if depth > maxJSONDepth {
			e.s.Errorf("Cannot serialise, excessive nesting (%d)", depth)
		}
		e.s.Enter(2)
		if n := e.arrayLength(v); n > 0 {
			e.array(v, n, depth+1)
		} else {
			e.object(v, depth+1)
		}
		e.s.Leave(2)
	default:
		e.s.Errorf("Cannot serialise %s: type not supported", lua.TypeName(v))
	}
}

func (e jsonEncoder) number(f float64) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		e.s.Errorf("Cannot serialise number: must not be NaN or Inf")
	}
	return e.s.FormatNumber(f, 14)
}

func (e jsonEncoder) quoted(text string) {
	e.s.Charge(len(text) / 8)
	e.AddByte('"')
	copied := 0
	for i := range len(text) {
		if escape := jsonEscapes[text[i]]; escape != "" {
			e.Add(text[copied:i])
			e.Add(escape)
			copied = i + 1
		}
	}
	e.Add(text[copied:])
	e.AddByte('"')
}

// arrayLength returns the length of the array that t is written as, or 0 if it is written as an object.
func (e jsonEncoder) arrayLength(t *lua.Table) int {
	highest, count := integerKeys(e.s, t)
	if highest > 10 && highest > float64(2*count) {
		e.s.Errorf("Cannot serialise table: excessively sparse array")
	}
	return int(highest)
}

// integerKeys returns the highest key of t and the number of its keys, or 0 and -1 if any is not a positive integer.
func integerKeys(s *lua.State, t *lua.Table) (highest float64, count int) {
	for key, _ := s.Next(t, nil); key != nil; key, _ = s.Next(t, key) {
		f, ok := key.(float64)
		if !ok || f < 1 || f != math.Trunc(f) {
			return 0, -1
		}
		highest = max(highest, f)
		count++
	}
	return highest, count
}

func (e jsonEncoder) array(t *lua.Table, n, depth int) {
	e.AddByte('[')
	for i := range n {
		if i > 0 {
			e.AddByte(',')
		}
		e.value(e.s.Item(t, i+1), depth)
	}
	e.AddByte(']')
}

func (e jsonEncoder) object(t *lua.Table, depth int) {
	e.AddByte('{')
	separator := ""
	for key, value := e.s.Next(t, nil); key != nil; key, value = e.s.Next(t, key) {
		e.Add(separator)
		separator = ","
		switch key := key.(type) {
		case string:
			e.quoted(key)
		case float64:
			e.quoted(e.number(key))
		default:
			e.s.Errorf("Cannot serialise %s: table key must be a number or string", lua.TypeName(key))
		}
		e.AddByte(':')
		e.value(value, depth)
	}
	e.AddByte('}')
}
