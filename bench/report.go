package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// row is a line of the table.
type row struct {
	name, label  string
	lessIsBetter bool
}

// headlineRows are plotted, and have ratios to the peers.
var headlineRows = []row{
	{"lag_p99", "Deadline to event, p99, ms", true},
	{"sweep", "Records removed/s", false},
	{"sweep_write_p99", "Other writes meanwhile, p99, ms", true},
	{"put", "Puts/s, 64 connections", false},
	{"get", "Gets/s, 64 connections", false},
	{"failover", "Failover, ms", true},
}

var rows = slices.Concat(headlineRows, []row{
	{"bundled_put", "Puts/s, 64 callers on one client", false},
	{"bundled_get", "Gets/s, 64 callers on one client", false},
	{"quiet_write_p99", "Writes with no sweep, p99, ms", true},
	{"lag_p50", "Deadline to event, median, ms", true},
	{"lag_unseen", "Of 3,000 events, not seen in time", true},
	{"sweep_unseen", "Of 100,000 removals, not seen in time", true},
	{"lag_repeated", "Repeats among the 3,000 events", true},
	{"sweep_repeated", "Repeats among the 100,000 removals", true},
	{"shared_sweep", "Records removed/s, a hundred to a lease", false},
	{"shared_sweep_write_p99", "Other writes meanwhile, p99, ms", true},
	{"failover_longest", "Failover, longest, ms", true},
	{"elections", "Elections under load", true},
})

type report struct {
	// VsEtcd says, by row name, how many times better Lapse's median is than etcd's.
	VsEtcd map[string]float64 `json:"vs_etcd"`
	// VsBest is the same for the better of etcd and NATS. It has a row only if both were measured, and counts only
	// linearizable gets.
	VsBest  map[string]float64  `json:"vs_best"`
	Targets []targetResult      `json:"targets"`
	Machine string              `json:"machine"`
	Systems map[string]*results `json:"systems"`
	// Floor is the latency of a bare replicated write, in milliseconds.
	Floor *results `json:"floor"`

	order []string
}

type results struct {
	Version  string            `json:"version"`
	Summary  map[string]spread `json:"summary"`
	Rounds   []figures         `json:"rounds"`
	Failures []string          `json:"failures,omitempty"`
}

type spread struct {
	Median float64 `json:"median"`
	Least  float64 `json:"least"`
	Most   float64 `json:"most"`
}

func machine() string {
	return fmt.Sprintf("%s %s/%s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
}

func newReport(systems []system, rounds int) *report {
	r := &report{
		VsEtcd: map[string]float64{}, VsBest: map[string]float64{},
		Machine: machine(), Systems: map[string]*results{}, Floor: newResults(rounds),
	}
	for _, s := range systems {
		r.order, r.Systems[s.name] = append(r.order, s.name), newResults(rounds)
	}
	return r
}

func newResults(rounds int) *results {
	s := &results{Summary: map[string]spread{}}
	for range rounds {
		s.Rounds = append(s.Rounds, figures{})
	}
	return s
}

func (s *results) summarise() {
	byName := map[string][]float64{}
	for _, round := range s.Rounds {
		for name, value := range round {
			byName[name] = append(byName[name], value)
		}
	}
	for name, values := range byName {
		slices.Sort(values)
		last := len(values) - 1
		s.Summary[name] = spread{(values[last/2] + values[(last+1)/2]) / 2, values[0], values[last]}
	}
}

func (r *report) summarise() {
	r.Floor.summarise()
	for _, s := range r.Systems {
		s.summarise()
	}
	for _, row := range headlineRows {
		against := func(peer string) float64 {
			return timesBetter(r.summaryOf("lapse")[row.name], r.summaryOf(peer)[row.name], row.lessIsBetter)
		}
		if ratio := against("etcd"); ratio > 0 {
			r.VsEtcd[row.name] = ratio
		}
		best := min(against("etcd"), against("nats"))
		if best > 0 && row.name == "get" {
			best = against("etcd") // NATS has no linearizable get.
		}
		if best > 0 {
			r.VsBest[row.name] = best
		}
	}
	r.Targets = r.judgeTargets()
}

// summaryOf returns a system's summary, which is empty if the system was not measured.
func (r *report) summaryOf(system string) map[string]spread {
	return cmp.Or(r.Systems[system], &results{}).Summary
}

// timesBetter returns the ratio of two medians, which is above 1 if ours is better. It is 0 unless both are positive.
func timesBetter(ours, theirs spread, lessIsBetter bool) float64 {
	switch {
	case ours.Median <= 0 || theirs.Median <= 0:
		return 0
	case lessIsBetter:
		return theirs.Median / ours.Median
	}
	return ours.Median / theirs.Median
}

func (s spread) String() string {
	if s.Least == s.Most {
		return number(s.Median)
	}
	return fmt.Sprintf("%s (%s to %s)", number(s.Median), number(s.Least), number(s.Most))
}

func number(value float64) string {
	if value >= 100 || value == float64(int64(value)) {
		return humanize.Comma(int64(value + 0.5))
	}
	return fmt.Sprintf("%.1f", value)
}

// table returns the results as a Markdown table.
func (r *report) table() string {
	head := []string{"Median (least to most)"}
	for _, name := range r.order {
		head = append(head, name+" "+r.Systems[name].Version)
	}
	lines := [][]string{append(head, "Against etcd", "Against the best peer")}
	for _, row := range rows {
		cells := make([]string, len(lines[0]))
		for i, name := range r.order {
			if s, measured := r.Systems[name].Summary[row.name]; measured {
				cells[0], cells[i+1] = row.label, s.String()
			}
		}
		for i, ratios := range []map[string]float64{r.VsEtcd, r.VsBest} {
			if ratio, compared := ratios[row.name]; compared {
				cells[len(head)+i] = fmt.Sprintf("%.2f×", ratio)
			}
		}
		if cells[0] != "" {
			lines = append(lines, cells)
		}
	}
	return markdownTable(lines)
}

// markdownTable formats lines of cells, of which the first is the heading.
func markdownTable(lines [][]string) string {
	var out strings.Builder
	for _, cells := range slices.Insert(lines, 1, slices.Repeat([]string{"---"}, len(lines[0]))) {
		fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
	}
	return out.String()
}

func (r *report) publish(o options) error {
	r.summarise()
	fmt.Printf("%s\n\n%s", r.Machine, r.table())
	if floor := r.Floor.Summary; len(floor) > 0 {
		fmt.Printf("\nA bare replicated write: median %.2f ms, p99 %.2f ms\n", floor["write_p50"].Median, floor["write_p99"].Median)
	}
	if len(r.Targets) > 0 {
		fmt.Printf("\n%s", targetTable(r.Targets))
	}
	for _, name := range r.order {
		for _, failure := range r.Systems[name].Failures {
			fmt.Printf("%s failed at %s\n", name, failure)
		}
	}
	return errors.Join(writeJSON(o.json, r), r.draw(o.plot))
}

func (f figures) print() error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if _, err := fmt.Printf("%-44s %12s\n", name, number(f[name])); err != nil {
			return err
		}
	}
	return nil
}

// writeJSON writes a value to a file. It does nothing if no file is named.
func writeJSON(file string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil || file == "" {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o644)
}
