package lua

import "strings"

// Buffer builds a string, and counts its memory against a run.
type Buffer struct {
	s       *State
	builder strings.Builder
}

// NewBuffer returns an empty Buffer.
func (s *State) NewBuffer() *Buffer {
	s.AllocateString(0)
	return &Buffer{s: s}
}

// Add appends text.
func (b *Buffer) Add(text string) {
	b.reserve(len(text))
	b.builder.WriteString(text)
}

// AddByte appends one byte.
func (b *Buffer) AddByte(c byte) {
	b.reserve(1)
	b.builder.WriteByte(c)
}

func (b *Buffer) reserve(n int) {
	b.s.Charge(1 + n/bytesPerStep)
	if capacity := b.builder.Cap(); b.builder.Len()+n > capacity {
		// Grow doubles the capacity and adds n.
		n = max(n, 32)
		b.s.Allocate(capacity + n)
		b.builder.Grow(n)
	}
}

// String returns what was added.
func (b *Buffer) String() string { return b.builder.String() }
