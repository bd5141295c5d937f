package lua

import (
	"math"
	"math/rand/v2"
)

func mathLibrary() map[string]any {
	library := map[string]any{
		"huge":       math.Inf(1),
		"pi":         math.Pi,
		"atan2":      binaryMath(math.Atan2),
		"pow":        binaryMath(power),
		"ldexp":      func(s *State, args Args) { s.Push(math.Ldexp(args.Number(1), args.Int(2))) },
		"fmod":       mathFmod,
		"mod":        mathFmod,
		"frexp":      mathFrexp,
		"modf":       mathModf,
		"max":        extreme(func(a, b float64) bool { return a > b }),
		"min":        extreme(func(a, b float64) bool { return a < b }),
		"random":     mathRandom,
		"randomseed": func(s *State, args Args) { s.seed(uint64(Truncate(args.Number(1)))) },
	}
	for name, f := range map[string]func(float64) float64{
		"abs": math.Abs, "ceil": math.Ceil, "floor": math.Floor, "sqrt": math.Sqrt,
		"exp": math.Exp, "log": math.Log, "log10": log10,
		"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
		"sinh": math.Sinh, "cosh": math.Cosh, "tanh": math.Tanh,
		"deg": func(x float64) float64 { return x / (math.Pi / 180) },
		"rad": func(x float64) float64 { return x * (math.Pi / 180) },
	} {
		library[name] = func(s *State, args Args) {
			s.Charge(2)
			s.Push(f(args.Number(1)))
		}
	}
	return library
}

// log10 is math.Log10, except that it is exact for powers of ten, as it is in C.
func log10(x float64) float64 {
	y := math.Log10(x)
	if whole := math.Round(y); power(10, whole) == x {
		return whole
	}
	return y
}

func binaryMath(f func(a, b float64) float64) func(*State, Args) {
	return func(s *State, args Args) {
		s.Charge(12)
		s.Push(f(args.Number(1), args.Number(2)))
	}
}

func mathFmod(s *State, args Args) {
	a, b := args.Number(1), args.Number(2)
	// math.Mod loops once for each bit by which the exponents differ.
	_, high := math.Frexp(a)
	_, low := math.Frexp(b)
	s.Charge(2 + max(high-low, 0))
	s.Push(math.Mod(a, b))
}

func mathFrexp(s *State, args Args) {
	fraction, exponent := math.Frexp(args.Number(1))
	s.Push(fraction)
	s.Push(float64(exponent))
}

func mathModf(s *State, args Args) {
	whole, fraction := math.Modf(args.Number(1))
	if math.IsInf(whole, 0) {
		fraction = 0
	}
	s.Push(whole)
	s.Push(fraction)
}

func extreme(better func(a, b float64) bool) func(*State, Args) {
	return func(s *State, args Args) {
		s.Charge(len(args.Values))
		best := args.Number(1)
		for n := 2; n <= len(args.Values); n++ {
			if f := args.Number(n); better(f, best) {
				best = f
			}
		}
		s.Push(best)
	}
}

func (s *State) seed(seed uint64) {
	s.Charge(8)
	s.random = rand.New(rand.NewPCG(seed, 0))
}

func mathRandom(s *State, args Args) {
	if s.random == nil {
		s.seed(rand.Uint64())
	}
	s.Charge(2)
	low, count := 1, len(args.Values)
	switch count {
	case 0:
		s.Push(s.random.Float64())
		return
	case 1:
	case 2:
		low = args.Int(1)
	default:
		s.Errorf("wrong number of arguments")
	}
	high := args.Int(count)
	if low > high {
		args.Reject(count, "interval is empty")
	}
	s.Push(float64(low + s.random.IntN(high-low+1)))
}
