// Package pattern matches Lua 5.1's patterns. Matching backtracks, and can take exponential time, so a Matcher reports
// its work to a function that can stop it by panicking. Its recursion is never deeper than MaxRepeats.
//
// Start reading at Compile.
//
// It is internal to the server and not for import: it may change in any release.
package pattern

import (
	"errors"
	"slices"
	"strings"
)

// These are the limits of a pattern.
const (
	// MaxLength is the length of the longest pattern, in bytes.
	MaxLength = 16 << 10
	// MaxRepeats limits the items that have one of the quantifiers *, +, - and ?.
	MaxRepeats = 200
	// MaxCaptures is the limit of Lua 5.1.
	MaxCaptures = 32
)

var errTooComplex = errors.New("pattern too complex")

type kind uint8

const (
	kindSet kind = iota
	kindOpen
	kindClose
	kindBackReference
	kindBalanced
	kindFrontier
	kindEnd
)

// item is one element of a pattern.
type item struct {
	kind kind
	// set is for kindSet and kindFrontier.
	set byteSet
	// quantifier is one of "*+-?", or 0.
	quantifier byte
	// capture is for kindOpen, kindClose and kindBackReference.
	capture uint8
	// left and right are for kindBalanced.
	left, right byte
}

// IsLiteral reports whether Lua's string.find takes text as plain text.
func IsLiteral(text string) bool { return !strings.ContainsAny(text, "^$*+?.([%-") }

// Compile parses a pattern. The Matcher calls charge with its work, in steps of about 10 nanoseconds.
func Compile(text string, charge func(steps int)) (*Matcher, error) {
	if len(text) > MaxLength {
		return nil, errTooComplex
	}
	m := &Matcher{charge: charge, items: make([]item, 0, len(text))}
	text, m.anchored = strings.CutPrefix(text, "^")
	p := parser{rest: text}
	for p.rest != "" {
		it, err := p.item()
		if err != nil {
			return nil, err
		}
		m.items = append(m.items, it)
	}
	if len(p.open) > 0 {
		return nil, errors.New("unfinished capture")
	}
	m.Captures = p.captures
	return m, nil
}

type parser struct {
	rest     string
	captures []Capture
	// open has the captures whose closing parenthesis is still to come.
	open    []uint8
	repeats int
}

func (p *parser) next() byte {
	c := p.rest[0]
	p.rest = p.rest[1:]
	return c
}

func (p *parser) accept(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) item() (item, error) {
	switch {
	case p.accept("("):
		if len(p.captures) == MaxCaptures {
			return item{}, errors.New("too many captures")
		}
		n := uint8(len(p.captures))
		p.captures = append(p.captures, Capture{Position: strings.HasPrefix(p.rest, ")")})
		p.open = append(p.open, n)
		return item{kind: kindOpen, capture: n}, nil
	case p.accept(")"):
		if len(p.open) == 0 {
			return item{}, errors.New("invalid pattern capture")
		}
		n := p.open[len(p.open)-1]
		p.open = p.open[:len(p.open)-1]
		return item{kind: kindClose, capture: n}, nil
	case p.rest == "$":
		p.next()
		return item{kind: kindEnd}, nil
	case p.accept("%b"):
		if len(p.rest) < 2 {
			return item{}, errors.New("unbalanced pattern")
		}
		return item{kind: kindBalanced, left: p.next(), right: p.next()}, nil
	case p.accept("%f"):
		if !p.accept("[") {
			return item{}, errors.New("missing '[' after '%f' in pattern")
		}
		set, err := p.bracketed()
		return item{kind: kindFrontier, set: set}, err
	case len(p.rest) > 1 && p.rest[0] == '%' && p.rest[1] >= '0' && p.rest[1] <= '9':
		p.next()
		n := p.next() - '1'
		if int(n) >= len(p.captures) || slices.Contains(p.open, n) {
			return item{}, errors.New("invalid capture index")
		}
		return item{kind: kindBackReference, capture: n}, nil
	}
	set, err := p.single()
	it := item{kind: kindSet, set: set}
	if err == nil && p.rest != "" && strings.IndexByte("*+-?", p.rest[0]) >= 0 {
		it.quantifier = p.next()
		if p.repeats++; p.repeats > MaxRepeats {
			err = errTooComplex
		}
	}
	return it, err
}

// single parses something that matches one byte.
func (p *parser) single() (byteSet, error) {
	switch c := p.next(); c {
	case '.':
		return byteSet{}.complement(), nil
	case '[':
		return p.bracketed()
	case '%':
		if p.rest == "" {
			return byteSet{}, errors.New("malformed pattern (ends with '%')")
		}
		return escapes[p.next()], nil
	default:
		return span(c, c), nil
	}
}

// bracketed parses what follows an opening bracket. A closing bracket that comes first is a member of the set.
func (p *parser) bracketed() (byteSet, error) {
	var set byteSet
	negated := p.accept("^")
	for first := true; p.rest != ""; first = false {
		switch c := p.next(); {
		case c == ']' && !first:
			if negated {
				return set.complement(), nil
			}
			return set, nil
		case c == '%' && p.rest != "":
			set = set.union(escapes[p.next()])
		case len(p.rest) > 1 && p.rest[0] == '-' && p.rest[1] != ']':
			p.next()
			set = set.union(span(c, p.next()))
		default:
			set = set.union(span(c, c))
		}
	}
	return set, errors.New("malformed pattern (missing ']')")
}
