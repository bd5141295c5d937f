package main

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/jsonform"
)

func newNameJSON(name client.RecordName) *jsonform.Name {
	return jsonform.NewName(name.Collection, name.Key)
}

func newRecordJSON(r client.Record) jsonform.Record {
	out := jsonform.Record{
		Key: jsonform.NewKey(r.Key), Revision: r.Revision, CreatedRevision: r.CreatedRevision, Cursor: r.Cursor,
		CreatedAt: timeJSON(r.CreatedAt), UpdatedAt: timeJSON(r.UpdatedAt), ExpiresAt: timeJSON(r.ExpiresAt),
		Rule: r.Rule, Ancestor: newNameJSON(r.Ancestor), Parent: newNameJSON(r.Parent),
		Held: r.Held, HoldInherited: r.HoldInherited, Problem: r.Problem, Expired: r.Expired,
		Holds: newHoldsJSON(r.Holds()...), RetainedUntil: timeJSON(r.RetainedUntil), FieldDeadlines: newFieldDeadlinesJSON(r),
	}
	if !r.ExpiresAt.IsZero() {
		out.TTLMillis = new(millisLeft(r))
	}
	if r.HasBody() {
		out.Value, out.ValueBase64 = bodyJSON(r)
	}
	return out
}

func newFieldDeadlinesJSON(r client.Record) (out []jsonform.FieldDeadline) {
	for _, f := range r.FieldDeadlines() {
		out = append(out, jsonform.FieldDeadline{Fields: f.Fields, ExpiresAt: timeJSON(f.ExpiresAt), Rule: f.Rule})
	}
	return out
}

// body is the body of a record or of an event.
type body interface {
	IsDocument() bool
	Bytes() []byte
}

// bodyJSON returns a body as a JSON value or, if it is opaque bytes that are not UTF-8, as those bytes.
func bodyJSON(b body) (value any, notUTF8 []byte) { return jsonform.Body(b.Bytes(), b.IsDocument()) }

// millisLeft returns the time until a record's deadline in milliseconds. A time.Duration would overflow for a far
// deadline.
func millisLeft(r client.Record) int64 { return max(r.ExpiresAt.UnixMilli()-r.AsOf.UnixMilli(), 0) }

func timeLeft(r client.Record) string {
	left, expires := r.TTL()
	switch {
	case r.HoldInherited:
		return "held with its parent"
	case r.Held:
		return "held"
	case !expires:
		return "never expires"
	case left == 0:
		return "already expired"
	// The time left is more than a time.Duration can hold, which is about 292 years.
	case left == math.MaxInt64:
		return fmt.Sprintf("expires in %dd", millisLeft(r)/int64(day/time.Millisecond))
	}
	return "expires in " + formatDuration(left)
}

// deadlineSource names the rule or the ancestor that gives a record its deadline. It is empty for the record's own
// deadline.
func deadlineSource(r client.Record) string {
	switch {
	case r.Rule != "":
		return " by rule " + quoted(r.Rule)
	case r.Ancestor.Collection != "":
		return " with " + recordName(r.Ancestor.Collection, r.Ancestor.Key)
	}
	return ""
}

func recordName(collection, key string) string {
	if key == "" {
		return quoted(collection)
	}
	return quoted(collection) + "/" + quoted(key)
}

func bodyText(r body) string {
	if r.IsDocument() {
		return printable(string(r.Bytes()), "")
	}
	return quoted(string(r.Bytes()))
}

// record prints a record with its time left, and its body if it has one.
func (p *printer) record(collection string, r client.Record) {
	state := timeLeft(r)
	if !r.ExpiresAt.IsZero() {
		state += " (" + r.ExpiresAt.Format(document.TimeLayout) + ")"
	}
	if state += deadlineSource(r); r.Parent.Collection != "" && r.Parent != r.Ancestor {
		state += ", child of " + recordName(r.Parent.Collection, r.Parent.Key)
	}
	if !r.RetainedUntil.IsZero() {
		state += ", retained until " + r.RetainedUntil.Format(document.TimeLayout)
	}
	p.describe(collection, r, state)
	if r.Problem != "" && !p.json {
		p.remark("warning: %s", printable(r.Problem, ""))
	}
}

func (p *printer) removed(collection string, r client.Record) { p.describe(collection, r, "deleted") }

// describe prints a record with a description of its state, or as JSON.
func (p *printer) describe(collection string, r client.Record, state string) {
	if p.json {
		p.object(newRecordJSON(r))
		return
	}
	p.printf("%s  revision %d  %s\n", recordName(collection, r.Key), r.Revision, state)
	p.fieldDeadlines(r)
	if p.holds(r); r.HasBody() {
		p.printf("%s\n", bodyText(r))
	}
}

// fieldDeadlines prints a line for each group of a record's fields that has a deadline.
func (p *printer) fieldDeadlines(r client.Record) {
	for _, f := range r.FieldDeadlines() {
		p.printf("  %s will be unset at %s%s\n", quoted(strings.Join(f.Fields, ",")), f.ExpiresAt.Format(document.TimeLayout), deadlineSource(client.Record{Rule: f.Rule}))
	}
}

// written prints the outcome of a write, unless that is an error.
func (p *printer) written(collection string, r client.Record, err error) error {
	if err != nil {
		return err
	}
	p.record(collection, r)
	if left, expires := r.TTL(); expires && left == 0 {
		p.remark("warning: the deadline of %s is already past, so the record is absent", recordName(collection, r.Key))
	}
	return nil
}

// row prints a record of a scan.
func (p *printer) row(r client.Record) {
	if p.json {
		p.object(newRecordJSON(r))
		return
	}
	p.printf("%-20s  revision %-6d %-18s  %s\n", quoted(r.Key), r.Revision, timeLeft(r)+deadlineSource(r), bodyText(r))
	if p.holds(r); r.Problem != "" {
		p.printf("  invalid: %s\n", printable(r.Problem, ""))
	}
}

// body prints opaque bytes exactly, and a document as one line.
func (p *printer) body(r client.Record) {
	if r.IsDocument() {
		p.printf("%s\n", bodyText(r))
	} else {
		p.printf("%s", r.Bytes())
	}
}
