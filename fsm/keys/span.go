package keys

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/lapse/lapse/model/index"
)

// Span is the keys from Start up to, and not including, End.
type Span struct{ Start, End []byte }

// Between returns the keys from start up to, and not including, end.
func Between(start, end []byte) Span { return Span{start, end} }

// SpaceSpan returns all the keys of a space.
func SpaceSpan(space byte) Span { return Span{[]byte{space}, []byte{space + 1}} }

// After returns the part of s above a key. For a nil key, that is all of s.
func (s Span) After(key []byte) Span {
	return Span{Max(s.Start, append(slices.Clip(key), 0)), s.End}
}

// Before returns the part of s below a key.
func (s Span) Before(key []byte) Span { return Span{s.Start, Min(s.End, key)} }

// Contains reports whether a key is in s.
func (s Span) Contains(key []byte) bool { return index.Range{Start: s.Start, End: s.End}.Contains(key) }

// NumberSpan returns the keys that start with a space and some numbers.
func NumberSpan(space byte, numbers ...uint64) Span {
	start := []byte{space}
	for _, n := range numbers {
		start = binary.BigEndian.AppendUint64(start, n)
	}
	return PrefixSpan(start)
}

// PrefixSpan returns the keys that start with a prefix.
func PrefixSpan(prefix []byte) Span {
	r := index.Prefixed(prefix)
	return Span{r.Start, r.End}
}

// All returns the keys of every space.
func All() Span { return Span{[]byte{0}, []byte{0xff}} }

// Max returns the later of two keys.
func Max(a, b []byte) []byte { return slices.MaxFunc([][]byte{a, b}, bytes.Compare) }

// Min returns the earlier of two keys.
func Min(a, b []byte) []byte { return slices.MinFunc([][]byte{a, b}, bytes.Compare) }
