package expr

import (
	"strings"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/rpc/mongodb/value"
)

func textOperators() map[string]operator {
	ofOne := func(apply func(*call) bson.RawValue) operator { return operator{min: 1, max: 1, apply: apply} }
	return map[string]operator{
		"$concat":       {max: many, nullable: true, apply: concatenate},
		"$toLower":      ofOne(func(c *call) bson.RawValue { return value.Text(shiftCase(c.asText(0), 'A', 'a')) }),
		"$toUpper":      ofOne(func(c *call) bson.RawValue { return value.Text(shiftCase(c.asText(0), 'a', 'A')) }),
		"$strLenBytes":  ofOne(func(c *call) bson.RawValue { return value.Int(int64(len(c.text(0, 34473)))) }),
		"$strLenCP":     ofOne(func(c *call) bson.RawValue { return value.Int(int64(utf8.RuneCountInString(c.text(0, 34471)))) }),
		"$binarySize":   unary(binarySize),
		"$split":        {min: 2, max: 2, nullable: true, apply: split},
		"$substr":       {min: 3, max: 3, apply: substringOfBytes},
		"$substrBytes":  {min: 3, max: 3, apply: substringOfBytes},
		"$substrCP":     {min: 3, max: 3, apply: substringOfCharacters},
		"$indexOfBytes": {min: 2, max: 4, apply: indexOfBytes},
		"$indexOfCP":    {min: 2, max: 4, apply: indexOfCharacters},
		"$trim":         trimming(strings.TrimFunc),
		"$ltrim":        trimming(strings.TrimLeftFunc),
		"$rtrim":        trimming(strings.TrimRightFunc),
		"$replaceOne":   replacing(1),
		"$replaceAll":   replacing(many),
		"$strcasecmp": {min: 2, max: 2, apply: func(c *call) bson.RawValue {
			return value.Int(int64(strings.Compare(shiftCase(c.asText(0), 'a', 'A'), shiftCase(c.asText(1), 'a', 'A'))))
		}},
	}
}

// asText returns an argument as text, for the operators that also take a number, a date, or null, which counts as
// "".
func (c *call) asText(i int) string {
	switch v := c.args[i]; {
	case value.Nullish(v):
		return ""
	case v.IsNumber() || v.Type == bson.TypeDateTime:
		text, _ := toString(v)
		return text.StringValue()
	}
	return c.text(i, 16007)
}

// shiftCase changes the case of ASCII letters: from and to are 'A' and 'a' for lower case, and the reverse for upper
// case. MongoDB changes the case of no other letters.
func shiftCase(text string, from, to rune) string {
	return strings.Map(func(r rune) rune {
		if from <= r && r < from+26 {
			return r - from + to
		}
		return r
	}, text)
}

func concatenate(c *call) bson.RawValue {
	var out strings.Builder
	for i := range c.args {
		out.WriteString(c.text(i, 16702))
	}
	return value.Text(out.String())
}

func binarySize(c *call) bson.RawValue {
	if _, data, isBinary := c.args[0].BinaryOK(); isBinary {
		return value.Int(int64(len(data)))
	}
	return value.Int(int64(len(c.text(0, 51276))))
}

func split(c *call) bson.RawValue {
	text, separator := c.text(0, 40085), c.text(1, 40086)
	if separator == "" {
		return c.refuse(40087, "takes a separator that is not empty")
	}
	var out value.List
	for part := range strings.SplitSeq(text, separator) {
		if out.Add(value.Text(part)); !c.Spend(stepWork) || !c.fits(out.Size()) {
			break
		}
	}
	return out.Value()
}

func substringOfBytes(c *call) bson.RawValue {
	text, start, count := c.asText(0), value.Float(c.number(1, 16034)), value.Float(c.number(2, 16035))
	// This form of the test refuses NaN too.
	if !(start >= 0) {
		return c.refuse(50752, "takes a position from 0")
	}
	from, to := int(min(start, float64(len(text)))), len(text)
	if count >= 0 {
		to = from + int(min(count, float64(to-from)))
	}
	if !utf8.ValidString(text[from:to]) {
		return c.refuse(28656, "cannot begin or end within a character; use $substrCP")
	}
	return value.Text(text[from:to])
}

// byteOffset returns where the character at a position begins, or the text's length if it has no such character.
func byteOffset(text string, position int) int {
	for offset := range text {
		if position--; position < 0 {
			return offset
		}
	}
	return len(text)
}

func substringOfCharacters(c *call) bson.RawValue {
	text, start, count := c.asText(0), c.int(1, 34451), c.int(2, 34453)
	if start < 0 || count < 0 {
		return c.refuse(34455, "takes a position and a length from 0")
	}
	text = text[byteOffset(text, start):]
	return value.Text(text[:byteOffset(text, count)])
}

func indexOfBytes(c *call) bson.RawValue {
	if value.Nullish(c.args[0]) {
		return value.Null
	}
	text, wanted := c.text(0, 40091), c.text(1, 40092)
	start, end := c.position(2, 0, 40096), min(c.position(3, len(text), 40096), len(text))
	if start > end {
		return value.Int(-1)
	}
	return foundAt(start, strings.Index(text[start:end], wanted))
}

func indexOfCharacters(c *call) bson.RawValue {
	if value.Nullish(c.args[0]) {
		return value.Null
	}
	text, wanted := c.text(0, 40093), c.text(1, 40094)
	start, end := c.position(2, 0, 40096), min(c.position(3, many, 40096), utf8.RuneCountInString(text))
	if start > end {
		return value.Int(-1)
	}
	before, _, found := strings.Cut(text[byteOffset(text, start):byteOffset(text, end)], wanted)
	if !found {
		return value.Int(-1)
	}
	return foundAt(start, utf8.RuneCountInString(before))
}

// whitespace is what the trimming operators remove by default.
const whitespace = "\x00 \t\n\v\f\r\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"

func trimming(trim func(string, func(rune) bool) string) operator {
	return operator{names: []string{"input", "chars"}, min: 1, nullable: true, apply: func(c *call) bson.RawValue {
		text, characters := c.text(0, 50699), whitespace
		if c.has(1) {
			characters = c.text(1, 50700)
		}
		return value.Text(trim(text, func(r rune) bool { return c.Spend(len(characters)/8) && strings.ContainsRune(characters, r) }))
	}}
}

func replacing(limit int) operator {
	return operator{names: []string{"input", "find", "replacement"}, min: 3, nullable: true, apply: func(c *call) bson.RawValue {
		text, old, replacement := c.text(0, 51746), c.text(1, 51745), c.text(2, 51744)
		count := min(strings.Count(text, old), limit)
		if !c.fits(len(text)+count*(len(replacement)-len(old))) || !c.Spend(count*stepWork) {
			return bson.RawValue{}
		}
		return value.Text(strings.Replace(text, old, replacement, count))
	}}
}
