package importer

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/humantime"
	"github.com/lapse/lapse/ttl"
)

// record is a row that is ready to send, or has been refused. Only its exported fields are kept when it waits on
// disk.
type record struct {
	Place    place
	Key      string
	Body     []byte
	Document bool
	Parent   client.RecordName
	// Detach is set if the file says which rows have parents. A row without a parent then loses the parent of any
	// record that it replaces.
	Detach              bool
	Held, HoldInherited bool
	Holds               []client.Hold
	// Persist is set if a record without a deadline of its own must not get the collection's default TTL.
	Persist                        bool
	Deadline, CreatedAt, UpdatedAt time.Time
	OwnFieldDeadlines              map[string]time.Time
	// EffectiveDeadline is an exported record's effective deadline, whether its own, a rule's or an ancestor's.
	EffectiveDeadline time.Time
	// DeadlineFromRule is set if Deadline came from a rule that this collection lacks, and so becomes the record's own.
	// LacksDeadlineField is set if the row lacks the field for its deadline.
	DeadlineFromRule, LacksDeadlineField bool
	// FieldDeadlineFromRule is like DeadlineFromRule, for any of OwnFieldDeadlines.
	FieldDeadlineFromRule bool
	// Retained is set if an exported record was within a minimum retention, and LosesRetention if this collection
	// would not retain it for as long. ExpiresEarly is set if a rule of this collection also expires it before that end.
	Retained, LosesRetention, ExpiresEarly bool

	cause   Cause
	problem error
	remarks []string
}

func (r *record) size() int {
	const deadlineBytes = 32
	size := len(r.Key) + len(r.Body) + len(r.Parent.Key)
	for name := range r.OwnFieldDeadlines {
		size += len(name) + deadlineBytes
	}
	return size
}

// reader converts a file's rows into records.
type reader struct {
	*Options
	rules  rules
	wanted fields
	times  timeReader
	source source
	rows   func() (row, error)
	// table is the DynamoDB table whose rows are imported, if the file names tables.
	table string
	// warnedOfSpelling has the names of the rules for which a warning has said that a row spells the rule's field
	// differently.
	warnedOfSpelling map[string]bool
	// nullNoted is set once a remark has said that the text NULL is stored as null.
	nullNoted bool
	// warnings are the remarks that the method check has made on the whole file. They are reported with the first
	// record.
	warnings []string
}

// newReader fails if the first rows show that the options do not fit the file.
func newReader(in io.Reader, o *Options, rules rules) (_ *reader, err error) {
	r := &reader{Options: o, rules: rules, times: timeReader{humantime.Reader{Order: o.DateOrder, Zone: o.Zone}}, warnedOfSpelling: map[string]bool{}}
	r.wanted = fields{key: o.Key, parent: o.ParentKey}
	if len(o.Key) == 0 {
		r.wanted.key = []string{defaultKey}
	}
	if rules.table != nil {
		if r.wanted.key, err = tableKeys(o, rules.table); err != nil {
			return nil, err
		}
		r.wanted.declared = slices.Concat(rules.table, rules.indexKeys)
	}
	r.wanted.parentID, r.wanted.parentText = parentIsID(o, r.wanted.key)
	r.wanted.optionTimes = slices.DeleteFunc([]string{o.ExpiresField, o.CreatedField, o.UpdatedField}, func(path string) bool { return path == "" })
	for _, rule := range rules.fields {
		r.wanted.ruleTimes = append(r.wanted.ruleTimes, rule.Field)
	}
	if r.source, err = openSource(in, o, r.wanted, &r.times); err != nil {
		return nil, err
	}
	first, err := r.readFirstRows()
	if err != nil {
		return nil, err
	}
	return r, r.check(first)
}

// readFirstRows returns a sample of the rows, and sets the fields rows and table.
func (r *reader) readFirstRows() (first []row, err error) {
	next := r.source.next
	if r.Table != "" {
		next = onlyTable(next, r.Table)
	}
	if first, r.rows, err = sample(next, row.size); err != nil {
		return nil, err
	}
	if r.table = r.Table; r.table == "" {
		r.table, err = defaultTable(first, !isFullSample(first, row.size), r.Collection)
	}
	return first, err
}

func (r *reader) isOfOtherTable(row row) bool { return row.table != "" && row.table != r.table }

func (r *reader) next() (*record, error) {
	row, err := r.rows()
	if err != nil {
		return nil, err
	}
	rec := r.convert(row)
	if r.warnings != nil {
		rec.remarks, r.warnings = append(r.warnings, rec.remarks...), nil
	}
	return rec, nil
}

func (r *reader) convert(row row) *record {
	rec := &record{Place: row.place, Body: row.doc, Document: row.doc != nil, remarks: row.remarks}
	if r.isOfOtherTable(row) {
		rec.cause, rec.problem = causeTable, fmt.Errorf("it is for the table %.80q; to take the rows of one table and leave out the rest, give --table NAME", row.table)
	} else if row.problem != nil {
		rec.cause, rec.problem, rec.Body = causeUnreadable, row.problem, nil
	} else if rec.problem = r.setKeyAndParent(rec, row); rec.problem != nil {
		rec.cause = causeKey
	} else if rec.problem = r.setTimes(rec, row); rec.problem != nil {
		rec.cause = causeTime
	} else if rec.problem = r.carryFieldDeadlines(rec, row.exported); rec.problem != nil {
		rec.cause = causeCollection
	}
	return rec
}

func (r *reader) takesExportedKey(row row) bool {
	return row.exported != nil && (len(r.Key) == 0 || slices.Equal(r.Key, []string{"key"}))
}

// setKeyAndParent gives a record its key and its parent.
func (r *reader) setKeyAndParent(rec *record, row row) (err error) {
	rec.Detach = row.exported != nil && !row.exported.archived || len(r.ParentKey) > 0
	if e := row.exported; e != nil && e.Parent != nil {
		// A parent that was in the exported record's own collection is looked for in the collection that is being
		// filled.
		if rec.Parent = (client.RecordName{Collection: e.Parent.Collection, Key: e.Parent.key()}); e.Parent.Collection == e.Collection {
			rec.Parent.Collection = r.Collection
		}
	}
	if r.rules.table != nil {
		if rec.Key, err = itemKey(row.doc, r.rules.table); err != nil {
			return fmt.Errorf("it is no item of the table: %w", err)
		}
	} else if r.takesExportedKey(row) {
		rec.Key = row.exported.key()
	} else if rec.Key, err = recordKey(r.Collection, row.doc, r.wanted.key); err != nil {
		return fmt.Errorf("it has no key: %w", err)
	}
	if !slices.ContainsFunc(r.ParentKey, func(path string) bool { v, _ := lookup(row.doc, path); return !isBlank(v) }) {
		return nil
	}
	rec.Parent.Collection = r.ParentCollection
	if rec.Parent.Key, err = r.parentKey(row.doc); err != nil {
		return fmt.Errorf("its parent has no key: %w", err)
	}
	return nil
}

// setTimes gives a record its deadline, its times and its hold.
func (r *reader) setTimes(rec *record, row row) error {
	e := row.exported
	if e != nil {
		rec.CreatedAt, rec.UpdatedAt, rec.Deadline, rec.EffectiveDeadline = e.CreatedAt, e.UpdatedAt, e.OwnExpiresAt, e.ExpiresAt
		rec.Held, rec.HoldInherited, rec.Holds, rec.OwnFieldDeadlines = e.Held, e.HoldInherited, e.holds(), e.OwnFieldDeadlines
		if rec.Persist = r.Deadline == nil && !r.KeepTTL && !e.archived; !rec.Document {
			rec.Body = e.opaque
		}
	}
	for _, field := range []struct {
		path string
		into *time.Time
	}{{r.ExpiresField, &rec.Deadline}, {r.CreatedField, &rec.CreatedAt}, {r.UpdatedField, &rec.UpdatedAt}} {
		if field.path == "" {
			continue
		}
		var err error
		switch v, _ := lookup(row.doc, field.path); {
		case !isBlank(v) && !isNullText(v):
			*field.into, err = r.timeOf(v)
		case field.into == &rec.Deadline:
			rec.LacksDeadlineField = rec.Deadline.IsZero()
		default:
			err = errors.New("it is missing or empty, and the record's time would start again")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", field.path, err)
		}
	}
	if e == nil {
		return r.convertRuleFields(rec)
	}
	r.carryRetention(rec, e)
	r.carryDeadline(rec, e)
	return nil
}

// timeOf reads a time in any form that a rule of the format auto accepts, or that a spreadsheet writes.
func (r *reader) timeOf(v bson.RawValue) (time.Time, error) {
	var at ttl.Time
	var err error
	switch text, isText := v.StringValueOK(); {
	case v.Type == bson.TypeDateTime:
		at, err = ttl.FromDate(v.DateTime())
	case isText:
		t, err := r.times.parse(text)
		if n, isNumber := readNumber(strings.TrimSpace(text), '.'); isNumber && err != nil && !errors.As(err, new(ambiguity)) {
			return r.timeOf(n)
		}
		if err != nil {
			return t, err
		}
		return r.timeOf(dateValue(t))
	case v.IsNumber():
		n, ok := v.AsFloat64OK()
		if !ok {
			n, _ = strconv.ParseFloat(v.Decimal128().String(), 64) // A value out of range becomes an infinity, which is refused below.
		}
		const firstSerial, lastSerial = 30_000, 100_000 // As a spreadsheet's count of days, these are about the years 1982 and 2173.
		if at, err = ttl.FromNumber(n); n > firstSerial && n < lastSerial {
			err = fmt.Errorf("%w; if it is a spreadsheet's count of days, format the column as a date and save it again", err)
		}
	default:
		err = errors.New("a date, a number or text")
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("it is %.60s, and the import needs %w", jsonOf(v), err)
	}
	return at.Std(), nil
}

// convertRuleFields converts the times in a document to the forms that the collection's rules read.
func (r *reader) convertRuleFields(rec *record) error {
	for _, rule := range r.rules.fields {
		v, actualPath := lookup(rec.Body, rule.Field)
		if v.Type == 0 || !rule.covers(rec.Body) || declaresText(r.wanted.declared, rule.Field) {
			continue
		}
		if actualPath != rule.Field {
			if !r.warnedOfSpelling[rule.Name] {
				r.warnedOfSpelling[rule.Name] = true
				rec.remarks = append(rec.remarks, fmt.Sprintf("%v: warning: the rule %q reads %s, so it expires no row that spells the field %.80q",
					rec.Place, rule.Name, rule.Field, actualPath))
			}
			continue
		}
		converted, err := rule.convert(v, r.source.format(), &r.times)
		// The rule would refuse the text NULL, so it is stored as null. That is not done for CSV, where NULL is
		// still text at this point only if --text has asked for it.
		if isNullText(v) && !rule.KeepInvalid && r.source.format() != CSV {
			converted, err = bson.RawValue{Type: bson.TypeNull}, nil
			if !r.nullNoted {
				r.nullNoted = true
				rec.remarks = append(rec.remarks, fmt.Sprintf("%v: %s is the text %s, which gives no deadline; it is stored as null, as any more such text in a rule's field will be",
					rec.Place, rule.Field, v.StringValue()))
			}
		}
		if err == nil && converted.Type != 0 {
			rec.Body, err = document.Set(rec.Body, rule.Field, converted)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", rule.Field, err)
		}
	}
	return nil
}
