package main

import "fmt"

// redisRow is a line of the table that compares the Redis door with Redis.
type redisRow struct {
	name, label  string
	lessIsBetter bool
	// target says what meets demands of Lapse's median and of the ratio. Both are empty for a row that is only shown.
	target string
	meets  func(median, ratio float64) bool
}

var redisRows = []redisRow{
	{"set", "SET with EX, scattered keys, per s", false, "at least 1×", func(_, ratio float64) bool { return ratio >= 1 }},
	{"get", "GET, per s", false, "at least 0.4×", func(_, ratio float64) bool { return ratio >= 0.4 }},
	{"incr", "INCR, one key, per s", false, "at least 5,000", func(median, _ float64) bool { return median >= 5000 }},
	{"limiter", "A limiter's script, one key, per s", false, "at least 5,000", func(median, _ float64) bool { return median >= 5000 }},
	{"lag_p99", "Deadline to notification, p99, ms", true, "under 20", func(median, _ float64) bool { return median < 20 }},
	{"lag_p50", "Deadline to notification, median, ms", true, "", nil},
	{"lag_unseen", "Of 3,000 notifications, not seen in time", true, "", nil},
}

type redisReport struct {
	// VsRedis says, by row name, how many times better Lapse's median is than Redis's.
	VsRedis map[string]float64 `json:"vs_redis"`
	// Met says, by row name, whether Lapse has met the row's target.
	Met     map[string]bool     `json:"met"`
	Machine string              `json:"machine"`
	Systems map[string]*results `json:"systems"`
}

func newRedisReport(measured *report) redisReport {
	measured.summarise()
	r := redisReport{VsRedis: map[string]float64{}, Met: map[string]bool{}, Machine: measured.Machine, Systems: measured.Systems}
	for _, row := range redisRows {
		ours, found := r.Systems["lapse"].Summary[row.name]
		if !found || row.meets == nil {
			continue
		}
		if ratio := timesBetter(ours, r.Systems["redis"].Summary[row.name], row.lessIsBetter); ratio > 0 {
			r.VsRedis[row.name] = ratio
		}
		r.Met[row.name] = row.meets(ours.Median, r.VsRedis[row.name])
	}
	return r
}

// table returns the results as a Markdown table.
func (r redisReport) table() string {
	ours, theirs := r.Systems["lapse"], r.Systems["redis"]
	lines := [][]string{{"Median (least to most)", "lapse " + ours.Version, "redis " + theirs.Version, "Against Redis", "Target"}}
	for _, row := range redisRows {
		if _, measured := ours.Summary[row.name]; !measured {
			continue
		}
		ratio, target := "", row.target
		if times, compared := r.VsRedis[row.name]; compared {
			ratio = fmt.Sprintf("%.2f×", times)
		}
		if r.Met[row.name] {
			target += ": met"
		} else if target != "" {
			target += ": MISSED"
		}
		lines = append(lines, []string{row.label, ours.Summary[row.name].String(), theirs.Summary[row.name].String(), ratio, target})
	}
	return markdownTable(lines)
}
