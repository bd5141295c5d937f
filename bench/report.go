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
	// target is how many times better than etcd Lapse should be; 0 if the row is only shown.
	target float64
}

var rows = []row{
	{"lag_p99", "Deadline to event, p99, ms", true, 20},
	{"sweep", "Records removed/s", false, 40},
	{"sweep_write_p99", "Other writes meanwhile, p99, ms", true, 15},
	{"put", "Puts/s", false, 2.5},
	{"get", "Gets/s", false, 1.5},
	{"failover", "Failover, ms", true, 1.7},
	{"lag_p50", "Deadline to event, median, ms", true, 0},
	{"lag_unseen", "Of 3,000 events, not seen in time", true, 0},
	{"sweep_unseen", "Of 100,000 removals, not seen in time", true, 0},
	{"shared_sweep", "Records removed/s, a hundred to a lease", false, 0},
	{"shared_sweep_write_p99", "Other writes meanwhile, p99, ms", true, 0},
	{"failover_longest", "Failover, longest of five, ms", true, 0},
	{"elections", "Elections under load", true, 0},
}

type report struct {
	// VsEtcd says, by row name, how many times better Lapse's median is than etcd's.
	VsEtcd  map[string]float64  `json:"vs_etcd"`
	Machine string              `json:"machine"`
	Systems map[string]*results `json:"systems"`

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
	r := &report{VsEtcd: map[string]float64{}, Machine: machine(), Systems: map[string]*results{}}
	for _, s := range systems {
		r.order, r.Systems[s.name] = append(r.order, s.name), &results{Summary: map[string]spread{}}
		for range rounds {
			r.Systems[s.name].Rounds = append(r.Systems[s.name].Rounds, figures{})
		}
	}
	return r
}

func (r *report) summarise() {
	for _, s := range r.Systems {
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
	ours, theirs := cmp.Or(r.Systems["lapse"], &results{}), cmp.Or(r.Systems["etcd"], &results{})
	for _, row := range rows {
		if ratio := timesBetter(ours.Summary[row.name], theirs.Summary[row.name], row.lessIsBetter); row.target > 0 && ratio > 0 {
			r.VsEtcd[row.name] = ratio
		}
	}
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
	lines := [][]string{append(head, "Against etcd", "Aim")}
	for _, row := range rows {
		cells := make([]string, len(lines[0]))
		for i, name := range r.order {
			if s, measured := r.Systems[name].Summary[row.name]; measured {
				cells[0], cells[i+1] = row.label, s.String()
			}
		}
		if ratio, compared := r.VsEtcd[row.name]; compared {
			cells[len(head)], cells[len(head)+1] = fmt.Sprintf("%.2f×", ratio), fmt.Sprint(row.target, "×")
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
