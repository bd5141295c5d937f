package script

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// jsonDecoder reads JSON as cjson does. Unlike encoding/json, it passes on bytes that are not UTF-8.
type jsonDecoder struct {
	s    *lua.State
	text string
	at   int
}

func jsonDecode(s *lua.State, args lua.Args) {
	if len(args.Values) != 1 {
		args.Reject(1, "expected 1 argument")
	}
	d := &jsonDecoder{s: s, text: args.String(1)}
	s.Charge(len(d.text) / 3)
	v := d.value(1)
	if d.skipSpace(); d.at < len(d.text) {
		d.fail("the end")
	}
	s.Push(v)
}

func (d *jsonDecoder) fail(expected string) {
	found := "invalid token"
	if d.at >= len(d.text) {
		found = "T_END"
	}
	d.s.Errorf("Expected %s but found %s at character %d", expected, found, d.at+1)
}

func (d *jsonDecoder) skip(set string) {
	for d.at < len(d.text) && strings.IndexByte(set, d.text[d.at]) >= 0 {
		d.at++
	}
}

func (d *jsonDecoder) skipSpace() { d.skip(" \t\r\n") }

// accept skips spaces, and then token if it comes next.
func (d *jsonDecoder) accept(token string) bool {
	d.skipSpace()
	if !strings.HasPrefix(d.text[d.at:], token) {
		return false
	}
	d.at += len(token)
	return true
}

func (d *jsonDecoder) value(depth int) lua.Value {
	d.s.Charge(8)
	switch {
	case d.accept(`"`):
		return d.quoted()
	case d.accept("{"):
		return d.table(depth, "}", "comma or object end", d.member)
	case d.accept("["):
		return d.table(depth, "]", "comma or array end", d.element)
	case d.accept("true"):
		return true
	case d.accept("false"):
		return false
	case d.accept("null"):
		return lua.Null{}
	}
	start := d.at
	d.skip("0123456789+-.eE")
	f, ok := d.s.ParseNumber(d.text[start:d.at])
	if !ok {
		d.at = start
		d.fail("value")
	}
	return f
}

// table reads the rest of a JSON object or array into a table, up to the token end. It calls read for
// each member or element.
func (d *jsonDecoder) table(depth int, end, expected string, read func(t *lua.Table, depth int)) *lua.Table {
	if depth > maxJSONDepth {
		d.s.Errorf("Found too many nested data structures (%d) at character %d", depth, d.at)
	}
	t := d.s.NewTable(0)
	if d.accept(end) {
		return t
	}
	d.s.Enter(4)
	for more := true; more; more = d.accept(",") {
		read(t, depth+1)
	}
	d.s.Leave(4)
	if !d.accept(end) {
		d.fail(expected)
	}
	return t
}

func (d *jsonDecoder) element(t *lua.Table, depth int) { d.s.SetItem(t, t.Len()+1, d.value(depth)) }

func (d *jsonDecoder) member(t *lua.Table, depth int) {
	if !d.accept(`"`) {
		d.fail("object key string")
	}
	key := d.quoted()
	if !d.accept(":") {
		d.fail("colon")
	}
	d.s.Set(t, key, d.value(depth))
}

// quoted reads what follows an opening quote. A string without escapes shares the bytes of the input.
func (d *jsonDecoder) quoted() string {
	var b *lua.Buffer
	for {
		n := strings.IndexAny(d.text[d.at:], `"\`)
		if n < 0 {
			d.at = len(d.text)
			d.fail("the end of a string")
		}
		plain, closed := d.text[d.at:d.at+n], d.text[d.at+n] == '"'
		d.at += n + 1
		if b == nil {
			if closed {
				return plain
			}
			b = d.s.NewBuffer()
		}
		b.Add(plain)
		if closed {
			return b.String()
		}
		d.escape(b)
	}
}

// escape reads what follows a backslash.
func (d *jsonDecoder) escape(b *lua.Buffer) {
	d.s.Charge(3)
	if d.at < len(d.text) {
		if i := strings.IndexByte(`"\/bfnrt`, d.text[d.at]); i >= 0 {
			b.AddByte("\"\\/\b\f\n\r\t"[i])
			d.at++
			return
		}
	}
	r := d.codeUnit("u")
	if utf16.IsSurrogate(r) {
		if r = utf16.DecodeRune(r, d.codeUnit(`\u`)); r == utf8.RuneError {
			d.fail("a surrogate pair")
		}
	}
	b.Add(string(r))
}

// codeUnit reads a prefix and four hexadecimal digits.
func (d *jsonDecoder) codeUnit(prefix string) rune {
	digits, ok := strings.CutPrefix(d.text[d.at:], prefix)
	if !ok || len(digits) < 4 {
		d.fail("an escape code")
	}
	unit, err := strconv.ParseUint(digits[:4], 16, 16)
	if err != nil {
		d.fail("an escape code")
	}
	d.at += len(prefix) + 4
	return rune(unit)
}
