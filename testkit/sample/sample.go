// Package sample summarises measured durations, for the demo, the benchmark and the chaos suite.
package sample

import (
	"math"
	"slices"
	"time"
)

// Durations is a set of measurements.
type Durations []time.Duration

// Percentile returns the least measurement that p percent do not exceed; 0 if there are none.
func (d Durations) Percentile(p float64) time.Duration {
	if len(d) == 0 {
		return 0
	}
	rank := int(math.Ceil(p / 100 * float64(len(d))))
	return slices.Sorted(slices.Values(d))[max(rank, 1)-1]
}

// Millis returns d in milliseconds.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
