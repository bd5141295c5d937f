// Package resp reads commands and writes replies in RESP, the protocol of Redis, in its versions 2 and 3. It
// implements no command. Read bounds the memory that a client can make a member use, and refuses the first
// line of any other protocol.
//
// It is internal to the server and not for import: it may change in any release.
package resp

import (
	"fmt"
	"math"
	"strconv"
)

// Kind is the type of a reply.
type Kind uint8

// These are the kinds of a Value. Those from KindDouble on exist only in RESP3, and their comments say how
// they are written in RESP2.
const (
	// KindNull is a missing string. KindNullArray is a missing array, which only RESP2 encodes differently
	// from KindNull.
	KindNull Kind = iota
	KindNullArray
	KindStatus
	KindError
	KindInteger
	KindBulk
	KindArray
	// KindDouble and KindVerbatim are bulk strings in RESP2.
	KindDouble
	KindVerbatim
	// KindMap, KindSet and KindPush are arrays in RESP2.
	KindMap
	KindSet
	KindPush
	// KindPairs is an array of two-element arrays in RESP3, and one flat array in RESP2.
	KindPairs
	// KindNone stands for no reply at all, and is not written.
	KindNone
)

// Value is a reply. The zero Value is null.
type Value struct {
	Kind Kind
	// Text is set for a status, an error and the kinds that are bulk strings in RESP2. An error's text begins
	// with its prefix, such as ERR.
	Text string
	Int  int64
	// Items is set for the kinds that are arrays in RESP2, and has the elements of that array.
	Items []Value
}

// These are common replies.
var (
	Null      = Value{}
	NullArray = Value{Kind: KindNullArray}
	OK        = Status("OK")
)

// Status returns a simple string.
func Status(text string) Value { return Value{Kind: KindStatus, Text: text} }

// Errorf returns an error reply. The text must begin with a prefix, such as ERR.
func Errorf(format string, args ...any) Value {
	return Value{Kind: KindError, Text: fmt.Sprintf(format, args...)}
}

// Int returns an integer.
func Int[N int | int64](n N) Value { return Value{Kind: KindInteger, Int: int64(n)} }

// Bool returns the integer 1 or 0.
func Bool(b bool) Value {
	if b {
		return Int(1)
	}
	return Int(0)
}

// Bulk returns a string of any bytes.
func Bulk(text string) Value { return Value{Kind: KindBulk, Text: text} }

// Verbatim returns text that is to be shown to a person as it is.
func Verbatim(text string) Value { return Value{Kind: KindVerbatim, Text: text} }

// Double returns a floating-point number, in the fewest digits that identify it.
func Double(f float64) Value {
	format := byte('f')
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return Value{Kind: KindDouble, Text: "inf"}
	case math.IsInf(f, -1):
		return Value{Kind: KindDouble, Text: "-inf"}
	case size >= 1e17, size != 0 && size < 1e-4:
		format = 'e'
	}
	return Value{Kind: KindDouble, Text: strconv.FormatFloat(f, format, -1, 64)}
}

// Array returns an array.
func Array(items ...Value) Value { return Value{Kind: KindArray, Items: items} }

// Map returns a map. items alternates between keys and values.
func Map(items ...Value) Value { return Value{Kind: KindMap, Items: items} }

// Pairs returns a list of pairs. items alternates between the first and the second element of each pair.
func Pairs(items ...Value) Value { return Value{Kind: KindPairs, Items: items} }

// Set returns a set.
func Set(items ...Value) Value { return Value{Kind: KindSet, Items: items} }

// Push returns a message that is not a reply to a command, such as a published message.
func Push(items ...Value) Value { return Value{Kind: KindPush, Items: items} }

// Bulks returns a bulk string for each text.
func Bulks(texts ...string) []Value {
	items := make([]Value, len(texts))
	for i, text := range texts {
		items[i] = Bulk(text)
	}
	return items
}

// IsError reports whether v is an error reply.
func (v Value) IsError() bool { return v.Kind == KindError }

// valueBytes is the size of a Value in memory, without what it points to.
const valueBytes = 56

// Size returns about how much memory v holds, which is more than the length of its encoding.
func (v Value) Size() int {
	size := valueBytes + len(v.Text)
	for _, item := range v.Items {
		size += item.Size()
	}
	return size
}
