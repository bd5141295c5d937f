package importer

import (
	"fmt"
	"strings"
	"time"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/policy"
	"github.com/lapse/lapse/ttl"
)

// An export has no rules and no settings. Where those gave a record or a field its deadline, and the collection that
// is being filled would not give the same, the deadline is carried over as the record's or the field's own.

// carryRetention puts off a record's own deadlines to the end of its minimum retention, unless this collection's
// minimum does that.
func (r *reader) carryRetention(rec *record, e *exported) {
	rec.Retained = !e.RetainedUntil.IsZero()
	if !rec.Retained || r.rules.minRetention > 0 && !rec.UpdatedAt.Add(r.rules.minRetention).Before(e.RetainedUntil) {
		return
	}
	rec.LosesRetention, rec.ExpiresEarly = true, r.rules.expireBy(rec, e.RetainedUntil.Add(-time.Millisecond))
	if !rec.Deadline.IsZero() && rec.Deadline.Before(e.RetainedUntil) {
		rec.Deadline = e.RetainedUntil
	}
	for name, deadline := range rec.OwnFieldDeadlines {
		if deadline.Before(e.RetainedUntil) {
			rec.OwnFieldDeadlines[name] = e.RetainedUntil
		}
	}
}

// carryDeadline makes a deadline that a rule gave the record's own, unless its own deadline or this collection's rules
// would expire it by then. It allows for the jitter by which the exported deadline may have been shortened.
func (r *reader) carryDeadline(rec *record, e *exported) {
	// A deadline that a minimum retention has put off does not name its rule.
	fromRule := e.Rule != "" || e.ExpiresAt.Equal(e.RetainedUntil) && e.Ancestor == nil && !everyFieldExpires(rec)
	if fromRule && !e.ExpiresAt.IsZero() && (rec.Deadline.IsZero() || rec.Deadline.After(e.ExpiresAt)) && !r.rules.expireBy(rec, e.ExpiresAt.Add(r.rules.jitter)) {
		rec.Deadline, rec.DeadlineFromRule = e.ExpiresAt, true
	}
}

// carryFieldDeadlines makes each deadline that a rule gave a field the field's own, unless this collection's rules would
// unset the field by then. It fails if the field cannot have a deadline of its own, unless the record expires by then. It
// also fails if the rules would unset a field that a minimum retention was to keep. e may be nil.
func (r *reader) carryFieldDeadlines(rec *record, e *exported) error {
	if e == nil || len(e.FieldDeadlines) == 0 {
		return nil
	}
	unsets := r.rules.evaluate(rec).Fields
	if rec.OwnFieldDeadlines == nil {
		rec.OwnFieldDeadlines = map[string]time.Time{}
	}
	// The deadlines come earliest first, so the first for a field is the one that counts.
	for _, f := range e.FieldDeadlines {
		for _, path := range f.Fields {
			if rec.LosesRetention && policy.IsUnsetNoLaterThan(unsets, path, ttl.At(e.RetainedUntil)-1) {
				return fmt.Errorf("%.80q was to be kept by a minimum retention, and a rule of %s would unset it before that ends; "+
					"set the minimum first: lapse collection set %[2]s --min-retention D", path, r.Collection)
			}
			if _, has := rec.OwnFieldDeadlines[path]; has || policy.IsUnsetNoLaterThan(unsets, path, ttl.At(f.ExpiresAt.Add(r.rules.jitter))) {
				continue
			}
			rec.OwnFieldDeadlines[path] = f.ExpiresAt
			var obstacle string
			switch {
			case len(unsets) > 0:
				obstacle = fmt.Sprintf("while the rule %q applies to the record", unsets[0].Rule)
			case strings.Contains(path, "."):
				obstacle = "since it is not at the top level"
			case everyFieldExpires(rec):
				obstacle = "since the record would expire with its last field"
			default:
				rec.FieldDeadlineFromRule = true
				continue
			}
			// The field needs no deadline if the record expires by then.
			if !rec.Deadline.IsZero() && !rec.Deadline.After(f.ExpiresAt) || r.rules.expireBy(rec, f.ExpiresAt) {
				delete(rec.OwnFieldDeadlines, path)
				continue
			}
			return fmt.Errorf("the rule %.80q was to unset %.80q at %s, and no rule of %s does so by then. The field cannot have that deadline as its own, %s; "+
				"import into a collection that already has that rule and the same --jitter, or remove field_deadlines from the line to give up the deadline",
				f.Rule, path, f.ExpiresAt.Format(document.TimeLayout), r.Collection, obstacle)
		}
	}
	return nil
}

// everyFieldExpires reports whether each field of a record has its own deadline, so that the record expires with the last.
func everyFieldExpires(rec *record) bool {
	if !rec.Document || len(rec.OwnFieldDeadlines) == 0 {
		return false
	}
	for name := range document.Fields(rec.Body) {
		if _, has := rec.OwnFieldDeadlines[string(name)]; !has {
			return false
		}
	}
	return true
}
