package main

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
)

type keyJSON struct {
	Key       string `json:"key,omitempty"`
	KeyBase64 []byte `json:"key_base64,omitempty"`
}

func newKeyJSON(key string) keyJSON {
	if utf8.ValidString(key) {
		return keyJSON{Key: key}
	}
	return keyJSON{KeyBase64: []byte(key)}
}

type recordJSON struct {
	keyJSON
	Value           any                 `json:"value,omitempty"`
	ValueBase64     []byte              `json:"value_base64,omitempty"`
	Revision        uint64              `json:"revision"`
	CreatedRevision uint64              `json:"created_revision"`
	CreatedAt       *string             `json:"created_at"`
	UpdatedAt       *string             `json:"updated_at"`
	ExpiresAt       *string             `json:"expires_at"`
	TTLMillis       *int64              `json:"ttl_ms"`
	Rule            string              `json:"rule,omitempty"`
	Ancestor        *nameJSON           `json:"ancestor,omitempty"`
	Parent          *nameJSON           `json:"parent,omitempty"`
	Held            bool                `json:"held,omitempty"`
	HoldInherited   bool                `json:"hold_inherited,omitempty"`
	Holds           []holdJSON          `json:"holds,omitempty"`
	RetainedUntil   *string             `json:"retained_until,omitempty"`
	FieldDeadlines  []fieldDeadlineJSON `json:"field_deadlines,omitempty"`
	Problem         string              `json:"problem,omitempty"`
	Expired         bool                `json:"expired,omitempty"`
	Cursor          string              `json:"cursor,omitempty"`
}

type fieldDeadlineJSON struct {
	Fields    []string `json:"fields"`
	ExpiresAt *string  `json:"expires_at"`
	Rule      string   `json:"rule"`
}

type nameJSON struct {
	Collection string `json:"collection"`
	keyJSON
}

func newNameJSON(name client.RecordName) *nameJSON {
	if name.Collection == "" {
		return nil
	}
	return &nameJSON{name.Collection, newKeyJSON(name.Key)}
}

func newRecordJSON(r client.Record) recordJSON {
	out := recordJSON{
		keyJSON: newKeyJSON(r.Key), Revision: r.Revision, CreatedRevision: r.CreatedRevision, Cursor: r.Cursor,
		CreatedAt: timeJSON(r.CreatedAt), UpdatedAt: timeJSON(r.UpdatedAt), ExpiresAt: timeJSON(r.ExpiresAt),
		Rule: r.Rule, Ancestor: newNameJSON(r.Ancestor), Parent: newNameJSON(r.Parent),
		Held: r.Held, HoldInherited: r.HoldInherited, Problem: r.Problem, Expired: r.Expired,
		Holds: newHoldsJSON(r.Holds()...), RetainedUntil: timeJSON(r.RetainedUntil),
	}
	if !r.ExpiresAt.IsZero() {
		out.TTLMillis = new(millisLeft(r))
	}
	for _, f := range r.FieldDeadlines() {
		out.FieldDeadlines = append(out.FieldDeadlines, fieldDeadlineJSON{f.Fields, timeJSON(f.ExpiresAt), f.Rule})
	}
	if r.HasBody() {
		out.Value, out.ValueBase64 = bodyJSON(r)
	}
	return out
}

// body is the body of a record or of an event.
type body interface {
	IsDocument() bool
	Bytes() []byte
}

// bodyJSON returns a body as a JSON value or, if it is opaque bytes that are not UTF-8, as those bytes.
func bodyJSON(b body) (value any, notUTF8 []byte) {
	switch data := b.Bytes(); {
	case b.IsDocument():
		return json.RawMessage(data), nil
	case utf8.Valid(data):
		return string(data), nil
	default:
		return nil, data
	}
}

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
	case left == math.MaxInt64:
		return fmt.Sprintf("expires in %dd", millisLeft(r)/int64(day/time.Millisecond))
	}
	return "expires in " + formatDuration(left)
}

// reason names the rule or the ancestor that gives a record its deadline. It is empty for the record's own
// deadline.
func reason(r client.Record) string {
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
	if state += reason(r); r.Parent.Collection != "" && r.Parent != r.Ancestor {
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

func (p *printer) describe(collection string, r client.Record, state string) {
	if p.json {
		p.object(newRecordJSON(r))
		return
	}
	p.printf("%s  revision %d  %s\n", recordName(collection, r.Key), r.Revision, state)
	for _, f := range r.FieldDeadlines() {
		p.printf("  %s will be unset at %s by rule %s\n", quoted(strings.Join(f.Fields, ",")), f.ExpiresAt.Format(document.TimeLayout), quoted(f.Rule))
	}
	if p.holds(r); r.HasBody() {
		p.printf("%s\n", bodyText(r))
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
	p.printf("%-20s  revision %-6d %-18s  %s\n", quoted(r.Key), r.Revision, timeLeft(r)+reason(r), bodyText(r))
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
