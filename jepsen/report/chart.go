package report

import (
	"math"
	"slices"
	"time"

	"github.com/lapse/lapse/jepsen/history"
	"github.com/lapse/lapse/jepsen/nemesis"
	"github.com/lapse/lapse/testkit/sample"
)

// The chart's geometry, in pixels. Latency runs from 0.1 ms to 10 s on a log scale.
const (
	left, rowHeight, plotHeight = 130, 16, 300
	decades                     = 5
	minWidth, maxWidth          = 1000, 20_000
	pixelsPerSecond             = 8
	// Operations that fall into one cell are drawn once, which bounds the page.
	cell = 3
)

// chart is the faults, a row for each kind, above the latency of every operation.
type chart struct {
	Width, Height, Left, Top, Bottom int
	Rows, Latencies, Times           []label
	Bars                             []bar
	// Dots holds the cells of each outcome's colour.
	Dots map[string][]point
}

type point struct{ X, Y int }

type label struct {
	point
	Text string
}

type bar struct {
	point
	Width int
	Fault nemesis.Fault
}

func newChart(r *Run) chart {
	length := max(r.End.Sub(r.Start), time.Second)
	width := min(max(minWidth, int(length.Seconds()*pixelsPerSecond)), maxWidth)
	x := func(t time.Time) int { return left + int(float64(width)*t.Sub(r.Start).Seconds()/length.Seconds()) }
	c := chart{Width: left + width + 40, Left: left, Dots: map[string][]point{}}

	var kinds []string
	for _, f := range r.Faults {
		if !slices.Contains(kinds, f.Name) {
			kinds = append(kinds, f.Name)
			c.Rows = append(c.Rows, label{point{left - 8, len(kinds) * rowHeight}, f.Name})
		}
		row := slices.Index(kinds, f.Name)
		c.Bars = append(c.Bars, bar{point{x(f.Start), row*rowHeight + 5}, max(x(f.End)-x(f.Start), 2), f})
	}
	c.Top = (len(kinds) + 1) * rowHeight
	c.Bottom, c.Height = c.Top+plotHeight, c.Top+plotHeight+30

	y := func(d time.Duration) int {
		// The factor 10 converts milliseconds to multiples of 0.1 ms, which is the bottom of the scale.
		return c.Bottom - int(plotHeight*min(max(math.Log10(10*sample.Millis(d))/decades, 0), 1))
	}
	for d := 100 * time.Microsecond; d <= 10*time.Second; d *= 10 {
		c.Latencies = append(c.Latencies, label{point{left - 8, y(d)}, d.String()})
	}
	// There is a label every 120 pixels.
	for t := r.Start; t.Before(r.End); t = t.Add(length / time.Duration(width) * 120) {
		c.Times = append(c.Times, label{point{x(t), c.Bottom + 18}, t.UTC().Format(time.TimeOnly)})
	}
	type dot struct {
		point
		colour string
	}
	drawn := map[dot]bool{}
	for _, op := range r.Ops {
		d := dot{point{x(op.Call) / cell * cell, y(op.Return.Sub(op.Call)) / cell * cell}, colour(op.Outcome)}
		if !drawn[d] {
			drawn[d], c.Dots[d.colour] = true, append(c.Dots[d.colour], d.point)
		}
	}
	return c
}

// colour names a class of the page's style. The classes are drawn in alphabetical order.
func colour(outcome history.Outcome) string {
	switch {
	case outcome.Answered():
		return "answered"
	case outcome == history.NotApplied, outcome == history.ClockAhead:
		return "unapplied"
	}
	return "unknown"
}
