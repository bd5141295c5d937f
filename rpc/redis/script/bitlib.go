package script

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/lapse/lapse/rpc/redis/script/lua"
)

// bitLibrary returns the library bit, which follows LuaBitOp. It works on 32 bits, and its results are
// signed.
func bitLibrary() map[string]any {
	return map[string]any{
		"tobit":   unaryBits(func(x uint32) uint32 { return x }),
		"bnot":    unaryBits(func(x uint32) uint32 { return ^x }),
		"bswap":   unaryBits(bits.ReverseBytes32),
		"band":    foldBits(func(x, y uint32) uint32 { return x & y }),
		"bor":     foldBits(func(x, y uint32) uint32 { return x | y }),
		"bxor":    foldBits(func(x, y uint32) uint32 { return x ^ y }),
		"lshift":  shiftBits(func(x uint32, n int) uint32 { return x << n }),
		"rshift":  shiftBits(func(x uint32, n int) uint32 { return x >> n }),
		"arshift": shiftBits(func(x uint32, n int) uint32 { return uint32(int32(x) >> n) }),
		"rol":     shiftBits(bits.RotateLeft32),
		"ror":     shiftBits(func(x uint32, n int) uint32 { return bits.RotateLeft32(x, -n) }),
		"tohex":   bitToHex,
	}
}

// bitsArgument rounds argument n to an integer, and returns its low 32 bits. Adding 2^52 + 2^51 puts those
// bits at the low end of the float's mantissa.
func bitsArgument(args lua.Args, n int) uint32 {
	return uint32(math.Float64bits(args.Number(n) + (1<<52 + 1<<51)))
}

func pushBits(s *lua.State, x uint32) { s.Push(float64(int32(x))) }

func unaryBits(op func(uint32) uint32) func(*lua.State, lua.Args) {
	return func(s *lua.State, args lua.Args) { pushBits(s, op(bitsArgument(args, 1))) }
}

func foldBits(op func(x, y uint32) uint32) func(*lua.State, lua.Args) {
	return func(s *lua.State, args lua.Args) {
		s.Charge(len(args.Values))
		x := bitsArgument(args, 1)
		for n := 2; n <= len(args.Values); n++ {
			x = op(x, bitsArgument(args, n))
		}
		pushBits(s, x)
	}
}

func shiftBits(op func(x uint32, n int) uint32) func(*lua.State, lua.Args) {
	return func(s *lua.State, args lua.Args) {
		pushBits(s, op(bitsArgument(args, 1), int(bitsArgument(args, 2)%32)))
	}
}

// bitToHex implements bit.tohex. It returns the last hexadecimal digits of a number. The second argument is
// the number of digits, and asks for upper case if it is negative.
func bitToHex(s *lua.State, args lua.Args) {
	format, digits := "%08x", args.IntOr(2, 8)
	if digits < 0 {
		format, digits = "%08X", -digits
	}
	s.AllocateString(8)
	s.Charge(12)
	s.Push(fmt.Sprintf(format, bitsArgument(args, 1))[8-min(digits, 8):])
}
