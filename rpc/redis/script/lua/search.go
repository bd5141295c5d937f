package lua

import (
	"strings"

	"github.com/lapse/lapse/rpc/redis/script/pattern"
)

// compilePattern returns a matcher whose work is charged to the run.
func (s *State) compilePattern(text string) *pattern.Matcher {
	s.Charge(20 + 8*len(text))
	m, err := pattern.Compile(text, s.Charge)
	if err != nil {
		s.Errorf("%v", err)
	}
	return m
}

// capture returns capture i, counting from 0, of the last match. In a pattern without captures, capture 0 is the whole
// match.
func (s *State) capture(m *pattern.Matcher, subject string, i int) Value {
	s.Charge(3)
	switch {
	case i == 0 && len(m.Captures) == 0:
		return subject[m.Start:m.End]
	case i >= len(m.Captures):
		s.Errorf("invalid capture index")
	}
	c := m.Captures[i]
	if c.Position {
		return float64(c.Start + 1)
	}
	return subject[c.Start:c.End]
}

func (s *State) pushCaptures(m *pattern.Matcher, subject string) {
	for i := range max(len(m.Captures), 1) {
		s.Push(s.capture(m, subject, i))
	}
}

// searchStart returns the offset at which find and match start.
func searchStart(subject string, args Args) int {
	return min(max(absolute(subject, args.IntOr(3, 1))-1, 0), len(subject))
}

func stringFind(s *State, args Args) {
	subject, text := args.String(1), args.String(2)
	from := searchStart(subject, args)
	s.Charge(len(text) / 4)
	if Truthy(args.Get(4)) || pattern.IsLiteral(text) {
		if i := s.findLiteral(subject, text, from); i >= 0 {
			s.Push(float64(i + 1))
			s.Push(float64(i + len(text)))
			return
		}
	} else if m := s.compilePattern(text); m.Find(subject, from) {
		s.Push(float64(m.Start + 1))
		s.Push(float64(m.End))
		if len(m.Captures) > 0 {
			s.pushCaptures(m, subject)
		}
		return
	}
	s.Push(nil)
}

// findLiteral is strings.Index with its work counted. The worst case of strings.Index is quadratic.
func (s *State) findLiteral(subject, text string, from int) int {
	if text == "" {
		return from
	}
	for ; from+len(text) <= len(subject); from++ {
		skipped := strings.IndexByte(subject[from:], text[0])
		if skipped < 0 {
			s.Charge((len(subject) - from) / bytesPerStep)
			break
		}
		s.Charge(1 + (skipped+len(text))/bytesPerStep)
		if from += skipped; strings.HasPrefix(subject[from:], text) {
			return from
		}
	}
	return -1
}

func stringMatch(s *State, args Args) {
	subject := args.String(1)
	if m := s.compilePattern(args.String(2)); m.Find(subject, searchStart(subject, args)) {
		s.pushCaptures(m, subject)
	} else {
		s.Push(nil)
	}
}

func stringGmatch(s *State, args Args) {
	subject, text := args.String(1), args.String(2)
	if strings.HasPrefix(text, "^") {
		text = "%" + text // In gmatch a caret is not an anchor.
	}
	m, from := s.compilePattern(text), 0
	s.Allocate(2*functionBytes + m.Size())
	s.Push(&Function{name: "gmatch", builtin: func(s *State, _ Args) {
		if from > len(subject) || !m.Find(subject, from) {
			return
		}
		from = max(m.End, m.Start+1)
		s.pushCaptures(m, subject)
	}})
}

func stringGsub(s *State, args Args) {
	subject, m := args.String(1), s.compilePattern(args.String(2))
	replacement, limit := args.Get(3), args.IntOr(4, len(subject)+1)
	switch replacement.(type) {
	case string, float64:
		replacement = args.String(3)
	case *Table, *Function:
		// The matcher's memory is counted, because the replacement may call gsub recursively while this matcher is
		// still in use.
		s.Allocate(m.Size())
	default:
		args.Reject(3, "string/function/table expected")
	}
	b, copied, count := s.NewBuffer(), 0, 0
	for from := 0; count < limit && from <= len(subject) && m.Find(subject, from); {
		b.Add(subject[copied:m.Start])
		s.replace(b, m, subject, replacement)
		copied, from = m.End, max(m.End, m.Start+1)
		count++
		if m.Anchored() {
			break
		}
	}
	b.Add(subject[copied:])
	s.Push(b.String())
	s.Push(float64(count))
}

// replace adds to b the replacement for m's last match.
func (s *State) replace(b *Buffer, m *pattern.Matcher, subject string, replacement Value) {
	var v Value
	switch replacement := replacement.(type) {
	case string:
		s.expand(b, m, subject, replacement)
		return
	case *Table:
		v = s.index(replacement, s.capture(m, subject, 0), "")
	default:
		start := len(s.stack)
		s.pushCaptures(m, subject)
		s.call(replacement, start, "")
		v = s.popFirst(start)
	}
	text, ok := s.ToString(v)
	if !Truthy(v) {
		text = subject[m.Start:m.End]
	} else if !ok {
		s.Errorf("invalid replacement value (a %s)", TypeName(v))
	}
	b.Add(text)
}

// expand adds to b a template in which %0 is replaced by the match, and %1 to %9 by its captures.
func (s *State) expand(b *Buffer, m *pattern.Matcher, subject, template string) {
	for {
		literal, rest, found := strings.Cut(template, "%")
		b.Add(literal)
		if !found {
			return
		}
		if rest == "" {
			rest = "\x00" // After a final %, Lua 5.1 reads the zero byte that ends a C string.
		}
		switch c := rest[0]; {
		case c == '0':
			b.Add(subject[m.Start:m.End])
		case c >= '1' && c <= '9':
			text, _ := s.ToString(s.capture(m, subject, int(c-'1')))
			b.Add(text)
		default:
			b.AddByte(c)
		}
		template = rest[1:]
	}
}
