package main

import "fmt"

// targetResult is a bound on one of Lapse's figures, or on a ratio, and whether a run met it.
type targetResult struct {
	Name     string  `json:"name"`
	Measured float64 `json:"measured"`
	Bound    float64 `json:"bound"`
	// AtMost is set if Bound is an upper bound. Otherwise it is a lower bound.
	AtMost bool `json:"at_most"`
	Met    bool `json:"met"`
}

// judgeTargets returns the targets for which the summarised report has the figures.
func (r *report) judgeTargets() (judged []targetResult) {
	ours := r.summaryOf("lapse")
	// ratio is the median of a figure divided by that of base, or 0 if either is missing.
	ratio := func(of, base spread) float64 { return timesBetter(of, base, false) }
	for _, t := range []targetResult{
		{Name: "Deadline to event, p99, times the p99 of a bare replicated write", Measured: ratio(ours["lag_p99"], r.Floor.Summary["write_p99"]), Bound: 4, AtMost: true},
		{Name: "Deadline to event, p99, against the best peer", Measured: r.VsBest["lag_p99"], Bound: 50},
		{Name: "Records removed/s", Measured: ours["sweep"].Median, Bound: 100_000},
		{Name: "Records removed/s, against the best peer", Measured: r.VsBest["sweep"], Bound: 10},
		{Name: "Other writes meanwhile, p99, times their quiet p99", Measured: ratio(ours["sweep_write_p99"], ours["quiet_write_p99"]), Bound: 3, AtMost: true},
		{Name: "Puts/s, against the best peer", Measured: r.VsBest["put"], Bound: 2},
		{Name: "Gets/s, against the best peer", Measured: r.VsBest["get"], Bound: 1.5},
		{Name: "Failover, against the best peer", Measured: r.VsBest["failover"], Bound: 3},
	} {
		if t.Measured <= 0 {
			continue
		}
		if t.Met = t.Measured >= t.Bound; t.AtMost {
			t.Met = t.Measured <= t.Bound
		}
		judged = append(judged, t)
	}
	return judged
}

// targetTable formats targets as a Markdown table.
func targetTable(targets []targetResult) string {
	lines := [][]string{{"Target", "Measured", "Bound", "Result"}}
	for _, t := range targets {
		measured, bound, result := fmt.Sprintf("%.2f", t.Measured), "at least ", "missed"
		if t.Measured >= 100 {
			measured = number(t.Measured)
		}
		if t.AtMost {
			bound = "at most "
		}
		if t.Met {
			result = "met"
		}
		lines = append(lines, []string{t.Name, measured, bound + number(t.Bound), result})
	}
	return markdownTable(lines)
}
