package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/rpc/jsonform"
)

func newRulesJSON(policy client.Policy) []jsonform.Rule {
	rules := []jsonform.Rule{}
	for _, r := range policy.Rules {
		rules = append(rules, jsonform.Rule{
			Name: r.Name, Field: r.Field, AfterMillis: r.After.Milliseconds(), Format: string(r.Format), OnInvalid: onInvalid(r),
			LifetimeMillis: r.Lifetime.Milliseconds(), IdleMillis: r.Idle.Milliseconds(), When: r.When, Unset: splitPaths(r.Unset),
		})
	}
	return rules
}

// splitPaths returns the paths in a list that the client package has separated by commas.
func splitPaths(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func onInvalid(r client.Rule) string {
	switch {
	case r.Field == "":
		return ""
	case r.KeepInvalid:
		return "keep"
	}
	return "reject"
}

// orNull returns a pointer to a value, or nil for the zero value, which JSON then shows as null.
func orNull[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

func (p *printer) policy(policy client.Policy, c client.CollectionInfo) {
	if p.json {
		out := jsonform.Policy{
			Collection: c.Name, Rules: newRulesJSON(policy), Version: policy.Version, Since: timeJSON(policy.Since), Paused: c.Paused,
			SweepRate: orNull(c.SweepRate), Records: c.Records, Backlog: c.Backlog, Invalid: c.Invalid, Held: c.Held,
		}
		if c.Rebuilding {
			out.Rebuild = &jsonform.Rebuild{Done: c.Rebuilt, Total: c.RebuildTotal}
		}
		p.object(out)
		return
	}
	rows := [][]string{{"collection", quoted(c.Name)}}
	for _, r := range policy.Rules {
		rows = append(rows, []string{"rule " + quoted(r.Name), describeRule(r)})
	}
	if len(policy.Rules) == 0 {
		rows = append(rows, []string{"rules", "none"})
	}
	invalid := itoa(c.Invalid)
	if c.Invalid > 0 {
		invalid += "; list them with: lapse policy invalid"
	}
	rows = append(rows, []string{"records", describeRecords(c)}, []string{"invalid", invalid}, []string{"sweeper", describeSweeper(c)})
	if c.Rebuilding {
		rows = append(rows, []string{"rebuilding", fmt.Sprintf("%d of %d records indexed; reads follow the rules already", c.Rebuilt, c.RebuildTotal)})
	}
	p.table(rows)
}

func describeRule(r client.Rule) (text string) {
	switch {
	case r.Lifetime != 0:
		text = formatSetting(r.Lifetime) + " after creation"
	case r.Idle != 0:
		text = formatSetting(r.Idle) + " after the last write or touch"
	case r.After != 0:
		text = formatSetting(r.After) + " after the time in " + quoted(r.Field)
	default:
		text = "at the time in " + quoted(r.Field)
	}
	if r.Unset != "" {
		text = "unset " + quoted(r.Unset) + " " + text
	}
	if r.Field != "" {
		text += fmt.Sprintf(" (format %s, on invalid %s)", r.Format, onInvalid(r))
	}
	if when, ok := r.When.(json.RawMessage); ok {
		text += ", when " + printable(string(when), "")
	}
	return text
}

func describeRecords(c client.CollectionInfo) string {
	text := fmt.Sprintf("%d live, %d due and not yet swept", c.Records, c.Backlog)
	if c.Held > 0 {
		text += fmt.Sprintf(", %d held", c.Held)
	}
	return text
}

func describeSweeper(c client.CollectionInfo) string {
	text := "running"
	if c.Paused {
		text = "paused"
	}
	if c.SweepRate > 0 {
		text += fmt.Sprintf(", limited to %d records a second", c.SweepRate)
	}
	return text
}

func settingOrNone(d time.Duration) string {
	if d == 0 {
		return "none"
	}
	return formatSetting(d)
}

func records(n uint64) string {
	if n == 1 {
		return "1 record"
	}
	return itoa(n) + " records"
}

func samples(b client.Bucket) string {
	keys := make([]string, len(b.Samples))
	for i, key := range b.Samples {
		keys[i] = quoted(key)
	}
	return strings.Join(keys, ", ")
}

type sampleJSON struct {
	jsonform.Key
	Problem string `json:"problem,omitempty"`
}

func (p *printer) preview(rule client.Rule, v client.Preview) {
	buckets := []struct {
		field, label string
		client.Bucket
	}{
		{"now", "now", v.Now}, {"within_hour", "within an hour", v.WithinHour}, {"within_day", "within a day", v.WithinDay},
		{"within_week", "within a week", v.WithinWeek}, {"later", "later", v.Later}, {"never", "never", v.Never},
		{"invalid", "invalid", v.Invalid},
	}
	examples := map[string][]sampleJSON{}
	out, rows := map[string]any{"cascaded": v.Cascaded, "samples": examples}, [][]string{{"WOULD EXPIRE", "RECORDS", "SUCH AS"}}
	if rule.Unset != "" {
		rows[0][0] = "WOULD LOSE FIELDS"
	}
	for _, b := range buckets {
		out[b.field], examples[b.field] = b.Count, []sampleJSON{}
		for _, key := range b.Samples {
			examples[b.field] = append(examples[b.field], sampleJSON{Key: jsonform.NewKey(key)})
		}
		rows = append(rows, []string{b.label, itoa(b.Count), samples(b.Bucket)})
	}
	for i, problem := range v.Problems {
		examples["invalid"][i].Problem = problem
	}
	if p.json {
		p.object(out)
		return
	}
	p.table(rows)
	for i, problem := range v.Problems {
		p.printf("%s: %s\n", quoted(v.Invalid.Samples[i]), printable(problem, ""))
	}
	if v.Cascaded > 0 {
		p.printf("%s of other collections would go at once, with their parents\n", records(v.Cascaded))
	}
	p.printf("nothing was changed\n")
}
