// Package glob matches the patterns of KEYS, SCAN and PSUBSCRIBE: * is any bytes, ? is one byte, [a-c] and [^a-c] are
// one byte of a class, and a backslash escapes the byte after it.
//
// A match takes time in proportion to the text, whatever the pattern. It does not backtrack, but keeps a bit for each
// position of the pattern that the text so far can have reached. This is the shift-and algorithm.
//
// It is internal to the server and not for import: it may change in any release.
package glob

import (
	"fmt"
	"strings"
)

// maxWords is the most 64-bit words in a bit set of a pattern's positions.
const maxWords = 8

// MaxLength is the length of the longest pattern, counted from its first *, ? or [.
const MaxLength = maxWords*64 - 1

// Pattern is a compiled pattern. It may be used concurrently.
type Pattern struct {
	// Prefix is the literal start of the pattern, with which every matching text begins.
	Prefix string

	// length is the number of elements in the pattern after Prefix. An element is a literal, a ? or a class, and
	// matches one byte. Position i is just before element i. words is the size of a bit set of positions, in 64-bit
	// words.
	length, words int
	// accepts has a bit set of positions for each of the 256 byte values, one after another. The set for a byte has
	// the positions whose elements match that byte.
	accepts []uint64
	// stars is the positions at which the pattern has a *.
	stars [maxWords]uint64
}

// Compile prepares a pattern. It fails only if the pattern is too long (see MaxLength).
func Compile(pattern string) (*Pattern, error) {
	var prefix []byte
	for pattern != "" && !strings.ContainsAny(pattern[:1], "*?[") {
		var b byte
		b, pattern = cutLiteral(pattern)
		prefix = append(prefix, b)
	}
	if len(pattern) > MaxLength {
		return nil, fmt.Errorf("a pattern has up to %d bytes from its first wildcard on, not %d", MaxLength, len(pattern))
	}
	p := &Pattern{Prefix: string(prefix), words: len(pattern)/64 + 1}
	p.accepts = make([]uint64, 256*p.words)
	for pattern != "" {
		word, bit := p.length/64, uint64(1)<<(p.length%64)
		if pattern[0] == '*' {
			p.stars[word], pattern = p.stars[word]|bit, pattern[1:]
			continue
		}
		var class [256]bool
		class, pattern = cutElement(pattern)
		for b, accepted := range class {
			if accepted {
				p.accepts[b*p.words+word] |= bit
			}
		}
		p.length++
	}
	return p, nil
}

// cutLiteral returns the byte that begins a pattern, which may be escaped, and the rest of the pattern.
func cutLiteral(pattern string) (b byte, rest string) {
	if pattern[0] == '\\' && len(pattern) > 1 {
		return pattern[1], pattern[2:]
	}
	return pattern[0], pattern[1:]
}

// cutElement returns the bytes that the first element of a pattern matches, and the rest of the pattern. As in Redis,
// a class that is not closed runs to the end.
func cutElement(pattern string) (class [256]bool, rest string) {
	var b byte
	negated := false
	switch pattern[0] {
	case '?':
		negated, rest = true, pattern[1:]
	case '[':
		for rest, negated = strings.CutPrefix(pattern[1:], "^"); rest != "" && rest[0] != ']'; {
			if len(rest) < 3 || rest[0] == '\\' || rest[1] != '-' {
				b, rest = cutLiteral(rest)
				class[b] = true
				continue
			}
			for member := int(min(rest[0], rest[2])); member <= int(max(rest[0], rest[2])); member++ {
				class[member] = true
			}
			rest = rest[3:]
		}
		rest = strings.TrimPrefix(rest, "]")
	default:
		b, rest = cutLiteral(pattern)
		class[b] = true
	}
	for i := range class {
		class[i] = class[i] != negated
	}
	return class, rest
}

// Size returns about how much memory the Pattern holds.
func (p *Pattern) Size() int { return len(p.Prefix) + 8*(len(p.accepts)+maxWords) }

// Match reports whether the whole of a text matches.
func (p *Pattern) Match(text string) bool {
	text, found := strings.CutPrefix(text, p.Prefix)
	if !found {
		return false
	}
	reached := [maxWords]uint64{1}
	for i := range len(text) {
		var carry, alive uint64
		for word, accepts := range p.accepts[int(text[i])*p.words:][:p.words] {
			advancing := reached[word] & accepts
			reached[word] = advancing<<1 | carry | reached[word]&p.stars[word]
			carry, alive = advancing>>63, alive|reached[word]
		}
		if alive == 0 {
			return false
		}
	}
	return reached[p.length/64]>>(p.length%64)&1 == 1
}
