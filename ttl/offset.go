package ttl

import "time"

// Offset is another member's wall clock minus ours.
type Offset struct {
	Estimate time.Duration
	// Error is how far Estimate can be out either way: half the round trip.
	Error time.Duration
}

// Measure derives an Offset from a peer's wall clock, which it read at some
// moment between our two readings.
func Measure(sent Reading, peer time.Time, received Reading) Offset {
	half := (received.Mono - sent.Mono) / 2
	return Offset{Estimate: peer.Sub(sent.Wall.Add(half)), Error: half}
}

// Within reports whether the clocks are certainly no more than bound apart.
func (o Offset) Within(bound time.Duration) bool { return o.Estimate.Abs() <= bound-o.Error }

// Beyond reports whether the clocks are certainly more than bound apart. A slow
// answer can be neither Within nor Beyond.
func (o Offset) Beyond(bound time.Duration) bool { return o.Estimate.Abs() > bound+o.Error }
