package script

import (
	"math"

	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// maxPackDepth is the depth of nesting at which cmsgpack writes nil in place of a table.
const maxPackDepth = 16

// These are MessagePack's type bytes. The types of one family, such as uint8 to uint64, have consecutive numbers,
// and each is twice as wide as the one before.
const (
	packFixMap   = 0x80
	packFixArray = 0x90
	packFixStr   = 0xa0
	packNil      = 0xc0
	packFalse    = 0xc2
	packTrue     = 0xc3
	packFloat32  = 0xca
	packFloat64  = 0xcb
	packUint8    = 0xcc
	packInt8     = 0xd0
	packStr8     = 0xd9
	packArray16  = 0xdc
	packMap16    = 0xde
	packNegative = 0xe0
)

type packer struct {
	s *lua.State
	*lua.Buffer
}

func msgpackPack(s *lua.State, args lua.Args) {
	if len(args.Values) == 0 {
		args.Reject(0, "MessagePack pack needs input.")
	}
	p := packer{s, s.NewBuffer()}
	for _, v := range args.Values {
		p.value(v, 0)
	}
	s.Push(p.String())
}

func (p packer) value(v lua.Value, depth int) {
	switch v := v.(type) {
	case bool:
		if v {
			p.AddByte(packTrue)
		} else {
			p.AddByte(packFalse)
		}
	case float64:
		p.number(v)
	case string:
		if len(v) < 32 {
			p.AddByte(packFixStr | byte(len(v)))
		} else {
			p.unsigned(packStr8, 1, uint64(len(v)))
		}
		p.Add(v)
	case *lua.Table:
		if depth == maxPackDepth {
			p.AddByte(packNil)
		} else {
			p.table(v, depth+1)
		}
	default:
		p.AddByte(packNil)
	}
}

// fixed writes the type byte code and then the low width bytes of n, most significant first.
func (p packer) fixed(code byte, width int, n uint64) {
	p.AddByte(code)
	for i := width - 1; i >= 0; i-- {
		p.AddByte(byte(n >> (8 * i)))
	}
}

// unsigned writes n in the narrowest type of a family that holds it. code is the type byte of the family's
// narrowest type, and width is that type's size in bytes.
func (p packer) unsigned(code byte, width int, n uint64) {
	for n>>(8*width) != 0 {
		code, width = code+1, 2*width
	}
	p.fixed(code, width, n)
}

func (p packer) number(f float64) {
	switch n := lua.Truncate(f); {
	case float64(n) != f && float64(float32(f)) == f:
		p.fixed(packFloat32, 4, uint64(math.Float32bits(float32(f))))
	case float64(n) != f:
		p.fixed(packFloat64, 8, math.Float64bits(f))
	case n >= -32 && n < 128:
		p.AddByte(byte(n))
	case n > 0:
		p.unsigned(packUint8, 1, uint64(n))
	default:
		code, width := byte(packInt8), 1
		for n>>(8*width-1) != -1 {
			code, width = code+1, 2*width
		}
		p.fixed(code, width, uint64(n))
	}
}

func (p packer) header(short, long byte, count int) {
	if count < 16 {
		p.AddByte(short | byte(count))
	} else {
		p.unsigned(long, 2, uint64(count))
	}
}

func (p packer) table(t *lua.Table, depth int) {
	if highest, count := integerKeys(p.s, t); highest == float64(count) {
		p.header(packFixArray, packArray16, count)
		for i := range count {
			p.value(p.s.Item(t, i+1), depth)
		}
		return
	}
	count := 0
	for key, _ := p.s.Next(t, nil); key != nil; key, _ = p.s.Next(t, key) {
		count++
	}
	p.header(packFixMap, packMap16, count)
	for key, value := p.s.Next(t, nil); key != nil; key, value = p.s.Next(t, key) {
		p.value(key, depth)
		p.value(value, depth)
	}
}

type unpacker struct {
	s    *lua.State
	rest string
}

func msgpackUnpack(s *lua.State, args lua.Args) {
	for u := (&unpacker{s, args.String(1)}); u.rest != ""; {
		s.Push(u.value())
	}
}

func (u *unpacker) take(n uint64) string {
	if n > uint64(len(u.rest)) {
		u.s.Errorf("Missing bytes in input.")
	}
	text := u.rest[:n]
	u.rest = u.rest[n:]
	return text
}

func (u *unpacker) unsigned(width uint64) (n uint64) {
	for _, c := range []byte(u.take(width)) {
		n = n<<8 | uint64(c)
	}
	return n
}

func (u *unpacker) value() lua.Value {
	u.s.Charge(4)
	switch code := u.unsigned(1); {
	case code < packFixMap, code >= packNegative:
		return float64(int8(code))
	case code < packFixArray:
		return u.fields(code - packFixMap)
	case code < packFixStr:
		return u.items(code - packFixArray)
	case code < packNil:
		return u.take(code - packFixStr)
	case code == packNil:
		return nil
	case code == packFalse, code == packTrue:
		return code == packTrue
	case code == packFloat32:
		return float64(math.Float32frombits(uint32(u.unsigned(4))))
	case code == packFloat64:
		return math.Float64frombits(u.unsigned(8))
	case code >= packUint8 && code < packInt8:
		return float64(u.unsigned(1 << (code - packUint8)))
	case code >= packInt8 && code < packInt8+4:
		width := uint64(1) << (code - packInt8)
		return signExtend(u.unsigned(width), int(width))
	case code >= packMap16:
		return u.fields(u.unsigned(2 << (code - packMap16)))
	case code >= packArray16:
		return u.items(u.unsigned(2 << (code - packArray16)))
	case code >= packStr8:
		return u.take(u.unsigned(1 << (code - packStr8)))
	}
	u.s.Errorf("Bad data format in input.")
	return nil
}

// signExtend returns the signed integer in the low width bytes of n.
func signExtend(n uint64, width int) float64 {
	unused := 64 - 8*width
	return float64(int64(n<<unused) >> unused)
}

// items reads an array of count elements. The table grows as the elements are read, since the input may declare a
// count that it does not have.
func (u *unpacker) items(count uint64) *lua.Table {
	t := u.s.NewTable(0)
	u.s.Enter(2)
	for i := range count {
		u.s.SetItem(t, int(i)+1, u.value())
	}
	u.s.Leave(2)
	return t
}

func (u *unpacker) fields(count uint64) *lua.Table {
	t := u.s.NewTable(0)
	u.s.Enter(2)
	for range count {
		u.s.Set(t, u.value(), u.value())
	}
	u.s.Leave(2)
	return t
}
