package metrics_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.yaml.in/yaml/v3"
)

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	must(0, json.Unmarshal(must(os.ReadFile("../../deploy/grafana/lapse.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	return queries
}

func alertQueries() (queries []string) {
	var alerts struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	must(0, yaml.Unmarshal(must(os.ReadFile("../../deploy/prometheus/alerts.yml")), &alerts))
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr)
		}
	}
	return queries
}

// startBusy returns a member that has every metric.
func startBusy(t *testing.T) *member {
	m := startThree(t, secured(t))[0]
	m.put("c", "k")
	m.consumer("c", "mail")
	m.action("c", "hook")
	return m
}

var (
	// notNames is PromQL's strings, ranges, functions and operators.
	notNames = regexp.MustCompile(`"[^"]*"|\[[^]]*]|\w+\(|\b(sum|min|max|by|on|and|or|unless|group_left)\b`)
	name     = regexp.MustCompile(`\b[a-z_]\w*`)
)

// names returns those of the metrics and labels in a query or a series.
func names(text string) []string { return name.FindAllString(notNames.ReplaceAllString(text, " "), -1) }

func TestEveryNameInTheDashboardAndTheAlertsIsInAScrape(t *testing.T) {
	served := map[string][]string{"up": nil} // Prometheus adds that, and the labels job and instance.
	for series := range startBusy(t).scrape() {
		found := names(series)
		served[found[0]] = found[1:]
	}
	for file, queries := range map[string][]string{"dashboard": dashboardQueries(t), "alerts": alertQueries()} {
		if len(queries) == 0 {
			t.Errorf("the %s has no query", file)
		}
		for _, query := range queries {
			known := []string{"job", "instance"}
			for _, name := range names(query) {
				if labels, ok := served[name]; ok {
					known = append(append(known, name), labels...)
				}
			}
			if unknown := slices.DeleteFunc(names(query), func(name string) bool { return slices.Contains(known, name) }); len(unknown) > 0 || len(known) == 2 {
				t.Errorf("%s: a scrape has no %q for %s", file, unknown, query)
			}
		}
	}
}

func TestMetricsAreWellNamedAndAllDocumented(t *testing.T) {
	m := startBusy(t)
	_, text := m.get(m.token)
	for _, problem := range must(promlint.New(strings.NewReader(text)).Lint()) {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
	found := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		return slices.Compact(slices.Sorted(slices.Values(names)))
	}
	served, documented := found(`# TYPE (lapse_\w+)`, text), found("`(lapse_\\w+)`", string(must(os.ReadFile("../../docs/monitoring.md"))))
	if !slices.Equal(served, documented) {
		t.Errorf("a scrape has\n%q\nand the manual\n%q", served, documented)
	}
}
