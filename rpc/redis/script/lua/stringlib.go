package lua

import (
	"slices"
	"strings"
)

func stringLibrary() map[string]any {
	return map[string]any{
		"byte":    stringByte,
		"char":    stringChar,
		"find":    stringFind,
		"format":  stringFormat,
		"gmatch":  stringGmatch,
		"gsub":    stringGsub,
		"len":     func(s *State, args Args) { s.Push(float64(len(args.String(1)))) },
		"lower":   rewrite(func(b []byte) { shiftLetters(b, 'A', 'a') }),
		"match":   stringMatch,
		"rep":     stringRep,
		"reverse": rewrite(slices.Reverse[[]byte]),
		"sub":     stringSub,
		"upper":   rewrite(func(b []byte) { shiftLetters(b, 'a', 'A') }),
	}
}

// absolute converts a position in text, which counts from the end if it is negative, to a position
// that counts from 1 at the start.
func absolute(text string, position int) int {
	if position < 0 {
		return max(len(text)+position+1, 0)
	}
	return position
}

func substring(text string, first, last int) string {
	first, last = max(absolute(text, first), 1), min(absolute(text, last), len(text))
	if first > last {
		return ""
	}
	return text[first-1 : last]
}

// stringSub allocates no bytes: the result shares those of the argument, which were counted.
func stringSub(s *State, args Args) {
	s.Charge(3)
	s.Push(substring(args.String(1), args.Int(2), args.IntOr(3, -1)))
}

func stringByte(s *State, args Args) {
	first := args.IntOr(2, 1)
	text := substring(args.String(1), first, args.IntOr(3, first))
	if len(text) > maxResults {
		s.Errorf("stack overflow (string slice too long)")
	}
	s.Charge(2 * len(text))
	for i := range len(text) {
		s.Push(float64(text[i]))
	}
}

func stringChar(s *State, args Args) {
	b := s.NewBuffer()
	for n := 1; n <= len(args.Values); n++ {
		c := args.Int(n)
		if c < 0 || c > 255 {
			args.Reject(n, "invalid value")
		}
		b.AddByte(byte(c))
	}
	s.Push(b.String())
}

func stringRep(s *State, args Args) {
	text, count := args.String(1), max(args.Int(2), 0)
	s.AllocateString(len(text) * count)
	s.Push(strings.Repeat(text, count))
}

// rewrite returns a Builtin that applies change to a copy of its string argument, and returns the
// copy.
func rewrite(change func([]byte)) func(*State, Args) {
	return func(s *State, args Args) {
		text := args.String(1)
		s.AllocateString(2 * len(text))
		s.Charge(len(text) / 8)
		b := []byte(text)
		change(b)
		s.Push(string(b))
	}
}

// shiftLetters changes the case of ASCII letters. from and to are the first letter in each case.
func shiftLetters(b []byte, from, to byte) {
	for i, c := range b {
		if c-from < 26 {
			b[i] = c - from + to
		}
	}
}
