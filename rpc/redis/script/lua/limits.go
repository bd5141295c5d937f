package lua

import "fmt"

// These are the limits of one run.
const (
	// MaxSteps limits work. A step is about one node of an expression, or 10 nanoseconds.
	MaxSteps = 10_000_000
	// MaxMemory limits the bytes that a run allocates in total. Garbage is not subtracted.
	MaxMemory = 32 << 20
	// MaxDepth limits the Go stack. It is measured in levels. A call counts for more levels the more deeply
	// its function's syntax is nested, and a simple function can recurse about 2,000 times.
	MaxDepth = 20_000
	// MaxStack limits the local variables, arguments and results of all the calls in progress.
	MaxStack = 1 << 17
)

const (
	paceSteps = 20_000
	holdBytes = 32 << 10
	// freeLevels is the depth, in levels of MaxDepth, up to which the Go stack is not counted as memory.
	freeLevels = 64
	// bytesPerStep is how many bytes can be copied, compared or hashed in one step.
	bytesPerStep = 32
)

// These are sizes in memory, rounded up. A slot includes the number or string header that its Value points to.
const (
	slotBytes     = 32
	stringBytes   = 24
	tableBytes    = 80
	entryBytes    = 64
	indexBytes    = 96
	functionBytes = 64
	// levelBytes is the Go stack for one level of MaxDepth.
	levelBytes = 256
)

// LimitError says which limit stopped a run.
type LimitError string

func (e LimitError) Error() string { return string(e) }

// Meter is told what a run uses. An error from it stops the run.
type Meter interface {
	// Reserve is called before the run allocates more bytes.
	Reserve(bytes int) error
	// Pace is called after every paceSteps steps of work.
	Pace() error
}

// Charge counts work, and stops the run if it has done too much.
func (s *State) Charge(steps int) {
	s.steps += steps
	if s.steps >= s.nextPace {
		s.pace()
	}
}

func (s *State) pace() {
	if s.steps > MaxSteps {
		s.Stop(LimitError(fmt.Sprintf("the limit of %d steps of work", MaxSteps)))
	}
	s.nextPace = s.steps + paceSteps
	if err := s.meter.Pace(); err != nil {
		s.Stop(err)
	}
}

// Allocate counts memory that the caller is about to allocate and fill, and stops the run if that is too much.
func (s *State) Allocate(bytes int) {
	if bytes > MaxMemory-s.allocated {
		s.Stop(LimitError(fmt.Sprintf("the limit of %d MiB of memory", MaxMemory>>20)))
	}
	s.allocated += bytes
	if more := s.allocated - s.held; more >= holdBytes {
		s.held = s.allocated
		if err := s.meter.Reserve(more); err != nil {
			s.Stop(err)
		}
	}
	s.Charge(2 + bytes/bytesPerStep)
}

// AllocateString is Allocate for a string of the given length.
func (s *State) AllocateString(length int) { s.Allocate(stringBytes + length) }

// Enter counts levels of recursion, and stops the run if there are too many. The caller undoes it with Leave,
// which need not be deferred: Try restores the depth when it recovers from an error.
func (s *State) Enter(levels int) {
	s.depth += levels
	if s.depth > s.countedDepth {
		s.deepen()
	}
}

func (s *State) deepen() {
	if s.depth > MaxDepth {
		s.Stop(LimitError("the limit on the depth of calls"))
	}
	s.Allocate((s.depth - s.countedDepth) * levelBytes)
	s.countedDepth = s.depth
}

// Leave undoes Enter.
func (s *State) Leave(levels int) { s.depth -= levels }

// Stop ends the run with an error that Lua code cannot catch. It does not return.
func (s *State) Stop(err error) {
	s.stopped = err
	panic(err)
}

// grow returns list with room for n more elements, each of the given size in bytes.
func grow[T any](s *State, list []T, n, size int) []T {
	if len(list)+n <= cap(list) {
		return list
	}
	capacity := max(len(list)+n, 2*cap(list), 4)
	s.Allocate((capacity - cap(list)) * size)
	return append(make([]T, 0, capacity), list...)
}
