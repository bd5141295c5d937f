package pattern

import "strings"

const (
	noMatch = -1
	// bytesPerStep is how many bytes can be tested against a set in one step.
	bytesPerStep = 4
)

// Capture is what a pair of parentheses matched, as offsets in the subject.
type Capture struct {
	Start, End int
	// Position is set for an empty pair, which captures its offset instead of text.
	Position bool
}

// Matcher is a compiled pattern and its last match. It is not safe for concurrent use.
type Matcher struct {
	// Start, End and Captures describe the match after Find has returned true.
	Start, End int
	Captures   []Capture

	items    []item
	anchored bool
	charge   func(steps int)
}

// Anchored reports whether the pattern matches only where the search starts.
func (m *Matcher) Anchored() bool { return m.anchored }

// Size returns about how much memory the matcher holds.
func (m *Matcher) Size() int { return 96 + 48*cap(m.items) + 24*cap(m.Captures) }

// Find looks for the first match that starts at or after an offset.
func (m *Matcher) Find(subject string, from int) bool {
	for ; from <= len(subject); from++ {
		if end := m.match(m.items, subject, from); end != noMatch {
			m.Start, m.End = from, end
			return true
		}
		if m.anchored {
			break
		}
	}
	return false
}

// match matches items against subject from the offset at, and returns the end of the
// match, or noMatch. Patterns have no alternatives, so a match passes every
// parenthesis in order, and captures need not be restored when it backtracks.
func (m *Matcher) match(items []item, subject string, at int) int {
	for i := range items {
		m.charge(1)
		it := &items[i]
		if it.quantifier != 0 {
			return m.repeat(it, items[i+1:], subject, at)
		}
		if at = m.advance(it, subject, at); at == noMatch {
			break
		}
	}
	return at
}

// advance returns the end of the match of an item that has no quantifier.
func (m *Matcher) advance(it *item, subject string, at int) int {
	switch it.kind {
	case kindSet:
		if at < len(subject) && it.set.has(subject[at]) {
			return at + 1
		}
	case kindOpen:
		m.Captures[it.capture].Start = at
		return at
	case kindClose:
		m.Captures[it.capture].End = at
		return at
	case kindBackReference:
		c := m.Captures[it.capture]
		m.charge((c.End - c.Start) / (8 * bytesPerStep))
		if !c.Position && strings.HasPrefix(subject[at:], subject[c.Start:c.End]) {
			return at + c.End - c.Start
		}
	case kindBalanced:
		return m.balanced(it, subject, at)
	case kindFrontier:
		if !it.set.has(byteAt(subject, at-1)) && it.set.has(byteAt(subject, at)) {
			return at
		}
	case kindEnd:
		if at == len(subject) {
			return at
		}
	}
	return noMatch
}

// byteAt returns the byte at an offset, or 0 if the offset is outside the subject.
func byteAt(subject string, at int) byte {
	if at < 0 || at >= len(subject) {
		return 0
	}
	return subject[at]
}

func (m *Matcher) balanced(it *item, subject string, start int) int {
	if start == len(subject) || subject[start] != it.left {
		return noMatch
	}
	at, depth := start+1, 1
	for ; at < len(subject) && depth > 0; at++ {
		switch subject[at] {
		case it.right:
			depth--
		case it.left:
			depth++
		}
	}
	m.charge((at - start) / bytesPerStep)
	if depth > 0 {
		return noMatch
	}
	return at
}

// repeat matches an item that has a quantifier, and then the rest of the pattern.
func (m *Matcher) repeat(it *item, rest []item, subject string, at int) int {
	if it.quantifier == '-' {
		for ; ; at++ {
			if end := m.match(rest, subject, at); end != noMatch || at == len(subject) || !it.set.has(subject[at]) {
				return end
			}
		}
	}
	shortest, longest, limit := at, at, len(subject)
	switch it.quantifier {
	case '+':
		shortest++
	case '?':
		limit = min(at+1, limit)
	}
	for longest < limit && it.set.has(subject[longest]) {
		longest++
	}
	m.charge((longest - at) / bytesPerStep)
	for ; longest >= shortest; longest-- {
		if end := m.match(rest, subject, longest); end != noMatch {
			return end
		}
	}
	return noMatch
}
