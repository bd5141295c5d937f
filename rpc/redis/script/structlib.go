package script

import (
	"math"
	"strings"

	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// structFormat reads the format of the struct library, with the sizes of a 64-bit machine. Alignment is not supported.
type structFormat struct {
	s         *lua.State
	args      lua.Args
	rest      string
	bigEndian bool
	// option and size describe the current field.
	option byte
	size   int
}

func newStructFormat(s *lua.State, args lua.Args) *structFormat {
	format := args.String(1)
	s.Charge(4 * len(format))
	return &structFormat{s: s, args: args, rest: format}
}

// next moves to the next field, and reports whether there is one.
func (f *structFormat) next() bool {
	for f.rest != "" {
		f.option, f.rest = f.rest[0], f.rest[1:]
		switch f.option {
		case ' ':
			continue
		case '<', '>':
			f.bigEndian = f.option == '>'
			continue
		case 's':
			f.size = 0
		case 'b', 'B', 'x':
			f.size = 1
		case 'h', 'H':
			f.size = 2
		case 'f':
			f.size = 4
		case 'l', 'L', 'T', 'd':
			f.size = 8
		case 'c':
			f.size = f.number(1)
		case 'i', 'I':
			if f.size = f.number(4); f.size < 1 || f.size > 8 {
				f.s.Errorf("integral size %d is not between 1 and 8", f.size)
			}
		default:
			f.args.Reject(1, "invalid format option '"+string(f.option)+"'")
		}
		return true
	}
	return false
}

func (f *structFormat) number(fallback int) int {
	n, found := 0, false
	for ; f.rest != "" && f.rest[0] >= '0' && f.rest[0] <= '9'; f.rest = f.rest[1:] {
		if n, found = 10*n+int(f.rest[0]-'0'), true; n > math.MaxInt32 {
			f.s.Errorf("integral size overflow")
		}
	}
	if !found {
		return fallback
	}
	return n
}

// shift returns the offset, in bits, at which byte i of the current field lies in the field's number.
func (f *structFormat) shift(i int) int {
	if f.bigEndian {
		return 8 * (f.size - 1 - i)
	}
	return 8 * i
}

func structSize(s *lua.State, args lua.Args) {
	size := 0.0
	for f := newStructFormat(s, args); f.next(); {
		if f.size == 0 {
			args.Reject(1, "options 'c0' - 's' have undefined sizes")
		}
		size += float64(f.size)
	}
	s.Push(size)
}

func structPack(s *lua.State, args lua.Args) {
	b, n := s.NewBuffer(), 1
	for f := newStructFormat(s, args); f.next(); {
		if f.option == 'x' {
			b.AddByte(0)
			continue
		}
		n++
		if f.option != 'c' && f.option != 's' {
			bits := numberBits(f.option, args.Number(n))
			for i := range f.size {
				b.AddByte(byte(bits >> f.shift(i)))
			}
			continue
		}
		text := args.String(n)
		if len(text) < f.size {
			args.Reject(n, "string too short")
		}
		if f.size > 0 {
			text = text[:f.size]
		}
		b.Add(text)
		if f.option == 's' {
			b.AddByte(0)
		}
	}
	s.Push(b.String())
}

func numberBits(option byte, number float64) uint64 {
	switch {
	case option == 'f':
		return uint64(math.Float32bits(float32(number)))
	case option == 'd':
		return math.Float64bits(number)
	case number >= 1<<63 && number < 1<<64:
		return uint64(number)
	}
	return uint64(lua.Truncate(number))
}

// structUnpack implements struct.unpack. It returns the values of the fields, and then the position after them.
func structUnpack(s *lua.State, args lua.Args) {
	data, at := args.String(2), args.IntOr(3, 1)-1
	if at < 0 {
		args.Reject(3, "offset must be 1 or greater")
	}
	// Each value is pushed only when the next field is reached, because a following "c0" consumes the value as its
	// length.
	var last lua.Value
	for f := newStructFormat(s, args); f.next(); at += f.size {
		if f.option == 'c' && f.size == 0 {
			length, ok := last.(float64)
			if !ok || !(length >= 0) {
				s.Errorf("format 'c0' needs a previous size")
			}
			f.size, last = int(min(length, math.MaxInt32)), nil
		}
		if at+f.size > len(data) {
			args.Reject(2, "data string too short")
		}
		if f.option == 'x' {
			continue
		}
		if last != nil {
			s.Push(last)
		}
		last = f.read(data[at:])
	}
	if last != nil {
		s.Push(last)
	}
	s.Push(float64(at + 1))
}

// read returns the current field from the start of data. For a string that ends at a zero byte it also sets f.size.
func (f *structFormat) read(data string) lua.Value {
	switch f.option {
	case 'c':
		return data[:f.size]
	case 's':
		text, _, found := strings.Cut(data, "\x00")
		f.s.Charge(len(text) / 32)
		if !found {
			f.s.Errorf("unfinished string in data")
		}
		f.size = len(text) + 1
		return text
	}
	var bits uint64
	for i := range f.size {
		bits |= uint64(data[i]) << f.shift(i)
	}
	switch f.option {
	case 'f':
		return float64(math.Float32frombits(uint32(bits)))
	case 'd':
		return math.Float64frombits(bits)
	case 'b', 'h', 'i', 'l':
		return signExtend(bits, f.size)
	}
	return float64(bits)
}
