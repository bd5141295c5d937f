package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lapse/lapse/internal/migrate"
)

// progressInterval is the time between two lines of progress when standard error is not a terminal.
const progressInterval = 10 * time.Second

// migrationReport prints what a migration reports. Results go to standard output. Progress goes to standard error,
// or with --json to standard output.
type migrationReport struct {
	*printer
	// inPlace is set if progress is shown by redrawing one line of a terminal. drawn is set while that line is showing.
	inPlace, drawn bool
	phase          migrate.Phase
	shownAt        time.Time
	fromLapse      bool
}

func newMigrationReport(p *printer) *migrationReport {
	return &migrationReport{printer: p, inPlace: !p.json && onTerminal(p.errOut), phase: migrate.Checking, shownAt: time.Now()}
}

func (r *migrationReport) clear() {
	if r.drawn {
		_, _ = fmt.Fprint(r.errOut, "\r\x1b[K")
		r.drawn = false
	}
}

func (r *migrationReport) remark(text string) {
	r.clear()
	r.printer.remark("%s", printable(text, ""))
}

func (r *migrationReport) warnOfLapse() {
	r.fromLapse = true
	r.remark("warning: the source is Lapse, and only what its door shows is copied. Rules, parents, holds and deadlines that it does not show " +
		"are left behind, so records may never expire. To keep everything, use lapse backup and restore; for one collection, see lapse export and import")
}

var phaseRemarks = map[migrate.Phase]string{
	migrate.Following: "the copy is complete. To cut over: stop the source's writers, wait until this is up to date, and press Ctrl-C",
	migrate.Draining:  "applying the last changes",
	migrate.Comparing: "comparing both sides; nothing more will be written",
}

func (r *migrationReport) progress(p migrate.Progress) {
	entered := p.Phase != r.phase
	r.phase = p.Phase
	if r.json {
		r.event(struct {
			Event string `json:"event"`
			migrate.Progress
		}{"progress", p})
		return
	}
	if entered && phaseRemarks[p.Phase] != "" {
		r.remark(phaseRemarks[p.Phase])
	}
	if r.inPlace {
		_, _ = fmt.Fprint(r.errOut, "\r\x1b[K"+progressLine(p))
		r.drawn = true
	} else if time.Since(r.shownAt) >= progressInterval {
		r.remark(progressLine(p))
		r.shownAt = time.Now()
	}
}

func progressLine(p migrate.Progress) string {
	switch p.Phase {
	case migrate.Checking, migrate.Comparing:
		return fmt.Sprintf("%s: %s read", p.Phase, counted(int(p.Read), "record"))
	case migrate.Copying:
		return fmt.Sprintf("%s: %s of about %s (%d%%)", p.Phase, humanize.Comma(p.Copied), counted(int(p.Total), "record"), 100*p.Copied/max(p.Total, 1))
	}
	lag := "up to date"
	if p.LagMillis > 0 {
		lag = fmt.Sprintf("%.1fs behind", float64(p.LagMillis)/1000)
	}
	line := fmt.Sprintf("%s: %s, %s applied", p.Phase, lag, counted(int(p.Changes), "change"))
	if p.Waiting > 0 {
		line += fmt.Sprintf(", %d waiting for a unique value", p.Waiting)
	}
	return line
}

func (r *migrationReport) event(object any) {
	r.object(object)
	_ = r.flush() // The command reports the error when it ends.
}

func (r *migrationReport) plan(p migrate.Plan) {
	if r.json {
		r.event(struct {
			Event string `json:"event"`
			migrate.Plan
		}{"plan", p})
		return
	}
	r.clear()
	if p.LeftOut {
		r.printf("%s: refused: %s\n", quoted(p.Collection), printable(p.RefusedParts[0].Reason, ""))
	} else {
		r.printf("%s: %s, %s\n", quoted(p.Collection), counted(int(p.Records), "record"), humanize.IBytes(uint64(p.Bytes)))
		for _, part := range p.RefusedParts {
			r.printf("  refused: %s\n", printable(part.Part+": "+part.Reason, ""))
		}
	}
	r.count(p.Refused, "would be refused")
	r.count(p.Expired, "would expire at once")
	r.count(p.Invalid, "would never expire, for want of a valid time")
	r.count(p.Exempt, "would never expire, since no TTL applies")
	_ = r.flush() // As in event.
}

func (r *migrationReport) count(c migrate.Count, what string) {
	if c.Count == 0 {
		return
	}
	r.printf("  %s %s\n", humanize.Comma(c.Count), what)
	for _, sample := range c.Samples {
		r.printf("    %s\n", printable(sample, ""))
	}
	if more := c.Count - int64(len(c.Samples)); more > 0 {
		r.printf("    and %s more\n", humanize.Comma(more))
	}
}

func (r *migrationReport) comparison(c migrate.Comparison) {
	if r.json {
		r.event(struct {
			Event string `json:"event"`
			migrate.Comparison
		}{"comparison", c})
		return
	}
	r.clear()
	r.printf("%s: %s the same", quoted(c.Collection), humanize.Comma(c.Same))
	if c.Expired > 0 {
		r.printf(", %s expired in Lapse and still in the source", humanize.Comma(c.Expired))
	}
	r.printf("\n")
	r.count(c.Refused, "refused")
	r.count(c.Missing, "only in the source")
	r.count(c.Extra, "only in Lapse")
	r.count(c.Different, "different")
	if len(c.DifferentParts) > 0 {
		r.printf("  changed in Lapse: %s\n", printable(strings.Join(c.DifferentParts, ", "), ""))
	}
	_ = r.flush() // As in event.
}

func (r *migrationReport) finish(o migrate.Options, err error) {
	r.clear()
	switch {
	case r.json:
		r.event(struct {
			Event      string `json:"event"`
			OK         bool   `json:"ok"`
			DryRun     bool   `json:"dry_run"`
			Source     string `json:"source"`
			Checkpoint string `json:"checkpoint"`
		}{"end", err == nil, o.DryRun, o.Source.String(), o.Checkpoint})
	case err != nil:
	case o.DryRun:
		r.printf("this was a dry run; nothing was written\n")
	default:
		what := "what the source has"
		if r.fromLapse {
			what = "what the source's door shows"
		}
		if o.SkipRefused || len(o.Exclude) > 0 {
			what += ", except what was refused or excluded"
		}
		r.printf("Lapse has %s. After the cutover, delete %s\n", what, quoted(o.Checkpoint))
	}
}
