package lua

import (
	"fmt"
	"math"
	"strings"
)

// directive is a conversion of string.format, such as %-8.3f.
type directive struct {
	flags string
	// precision is -1 if there is none.
	width, precision int
	verb             byte
}

func stringFormat(s *State, args Args) {
	format, b := args.String(1), s.NewBuffer()
	for n := 2; ; {
		literal, rest, found := strings.Cut(format, "%")
		b.Add(literal)
		if !found {
			break
		}
		if strings.HasPrefix(rest, "%") {
			b.AddByte('%')
			format = rest[1:]
			continue
		}
		if n > len(args.Values) {
			args.Reject(n, "no value")
		}
		var d directive
		d, format = s.parseDirective(rest)
		s.Charge(25)
		s.formatArgument(b, d, args, n)
		n++
	}
	s.Push(b.String())
}

// parseDirective reads what follows a percent sign, and returns the rest of the format too.
func (s *State) parseDirective(format string) (directive, string) {
	const maxFlags = 5
	flags := 0
	for flags < len(format) && strings.IndexByte("-+ #0", format[flags]) >= 0 {
		if flags++; flags > maxFlags {
			s.Errorf("invalid format (repeated flags)")
		}
	}
	d, rest := directive{flags: format[:flags], precision: -1}, format[flags:]
	number := func() (n int) {
		for digits := 0; rest != "" && rest[0] >= '0' && rest[0] <= '9'; digits++ {
			if digits == 2 {
				s.Errorf("invalid format (width or precision too long)")
			}
			n, rest = 10*n+int(rest[0]-'0'), rest[1:]
		}
		return n
	}
	d.width = number()
	if strings.HasPrefix(rest, ".") {
		rest = rest[1:]
		d.precision = number()
	}
	if rest == "" {
		s.Errorf("invalid option '%%' to 'format'")
	}
	d.verb = rest[0]
	return d, rest[1:]
}

func (s *State) formatArgument(b *Buffer, d directive, args Args, n int) {
	switch d.verb {
	case 'd', 'i':
		b.Add(d.sprint('d', Truncate(args.Number(n))))
	case 'u', 'o', 'x', 'X':
		f := args.Number(n)
		unsigned := uint64(Truncate(f))
		if f >= 1<<63 && f < 1<<64 {
			unsigned = uint64(f)
		}
		if d.verb == 'u' {
			d.verb = 'd'
		}
		// C writes no sign for an unsigned number, and no prefix for zero.
		d.flags = strings.Map(func(flag rune) rune {
			if flag == '+' || flag == ' ' || flag == '#' && unsigned == 0 {
				return -1
			}
			return flag
		}, d.flags)
		b.Add(d.sprint(d.verb, unsigned))
	case 'e', 'E', 'f', 'g', 'G':
		f := args.Number(n)
		if math.IsNaN(f) || math.IsInf(f, 0) {
			d.pad(b, formatNonFinite(f))
			return
		}
		if d.precision < 0 {
			d.precision = 6
		}
		// strconv may use arbitrary precision, whose cost grows with the exponent.
		_, exponent := math.Frexp(f)
		s.Charge(20 + d.precision + 4*max(exponent, -exponent))
		b.Add(d.sprint(d.verb, f))
	case 'c':
		d.pad(b, string([]byte{byte(args.Int(n))}))
	case 's':
		text := args.String(n)
		if d.precision >= 0 {
			text = text[:min(d.precision, len(text))]
		}
		d.pad(b, text)
	case 'q':
		quote(b, args.String(n))
	default:
		s.Errorf("invalid option '%%%c' to 'format'", d.verb)
	}
}

// sprint formats a finite number with Go's fmt. For such numbers Go's verbs agree with C's, apart from
// rare uses of the flag #.
func (d directive) sprint(verb byte, number any) string {
	if d.precision < 0 {
		return fmt.Sprintf("%"+d.flags+"*"+string(verb), d.width, number)
	}
	return fmt.Sprintf("%"+d.flags+"*.*"+string(verb), d.width, d.precision, number)
}

// pad adds text with spaces up to the width. Unlike fmt, it measures the width in bytes, and not in
// characters.
func (d directive) pad(b *Buffer, text string) {
	padding := strings.Repeat(" ", max(d.width-len(text), 0))
	if strings.Contains(d.flags, "-") {
		text, padding = padding, text
	}
	b.Add(padding)
	b.Add(text)
}

func quote(b *Buffer, text string) {
	b.AddByte('"')
	for i := range len(text) {
		switch c := text[i]; c {
		case '"', '\\', '\n':
			b.AddByte('\\')
			b.AddByte(c)
		case '\r':
			b.Add(`\r`)
		case 0:
			b.Add(`\000`)
		default:
			b.AddByte(c)
		}
	}
	b.AddByte('"')
}
