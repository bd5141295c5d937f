// Package update implements MongoDB's language for changing a document: operators, a replacement or a pipeline.
// Start with Parse and Update.Apply.
//
// It is internal to the server and not for import: it may change in any release.
package update

import (
	"cmp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// Update is a parsed update. It has either a replacement, a pipeline, or changes.
type Update struct {
	filter      *mql.Filter
	replacement bson.Raw
	pipeline    mql.Reshape
	changes     []change
	// arrayFilters has the array filter of each positional operator $[name], under that text.
	arrayFilters map[string]mql.ElementTest
}

// Moment is the time at which an update is applied. It gives the values of $currentDate and of empty
// timestamps.
type Moment struct {
	// Millis is Unix time in milliseconds. Revision is the counter of a BSON timestamp, which tells apart
	// timestamps within one second.
	Millis   int64
	Revision uint64
}

// Stamp fills each empty timestamp among a document's top-level fields, other than its _id, with the Moment.
// MongoDB does that to a document that is inserted, or that replaces another.
func (at Moment) Stamp(doc bson.Raw) bson.Raw {
	isEmpty := func(name []byte, v bson.RawValue) bool {
		return v.Type == bson.TypeTimestamp && v.Equal(value.Timestamp(0, 0)) && string(name) != "_id"
	}
	found := false
	for name, v := range document.Fields(doc) {
		found = found || isEmpty(name, v)
	}
	if !found {
		return doc
	}
	var out value.Doc
	for name, v := range document.Fields(doc) {
		if isEmpty(name, v) {
			v = value.Timestamp(at.Millis, at.Revision)
		}
		out.Add(string(name), v)
	}
	return out.Raw()
}

// change is what one operator does to one path.
type change struct {
	path []string
	edit edit
	// from is the path that a $rename takes its value from.
	from     []string
	onInsert bool
}

// edit returns the new value of a field, given the old. Either may be missing.
type edit func(old bson.RawValue, at Moment) (bson.RawValue, error)

// Parse parses the update spec. f is the statement's filter, which the positional operator and upserts need.
func Parse(p *mql.Parser, spec bson.RawValue, arrayFilters []bson.Raw, f *mql.Filter) (*Update, error) {
	u := &Update{filter: f}
	var err error
	switch {
	case spec.Type == bson.TypeArray:
		u.pipeline, err = parsePipeline(p, spec)
	case spec.Type != bson.TypeEmbeddedDocument:
		err = code.FailedToParse.Errorf("an update is an object or an array of stages")
	case value.Operator(spec) == "":
		u.replacement = spec.Value
	default:
		err = u.parseOperators(p, spec.Value)
	}
	if err != nil {
		return nil, err
	}
	return u, u.parseArrayFilters(p, arrayFilters)
}

func parsePipeline(p *mql.Parser, spec bson.RawValue) (mql.Reshape, error) {
	stages, err := mql.Split(spec)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(stages, func(s mql.Stage) bool { return s.Name == "$match" }) {
		return nil, code.InvalidOptions.Errorf("$match is not allowed within an update")
	}
	return p.Reshape(stages)
}

func (u *Update) parseOperators(p *mql.Parser, spec bson.Raw) error {
	var paths [][]string
	for name, fields := range document.Fields(spec) {
		parse := operators[string(name)]
		if parse == nil {
			return code.FailedToParse.Errorf("Unknown modifier: %.40s", name)
		}
		if fields.Type != bson.TypeEmbeddedDocument {
			return code.FailedToParse.Errorf("%s takes an object of fields", name)
		}
		for field, argument := range document.Fields(fields.Value) {
			path, err := parsePath(string(field))
			if err != nil {
				return err
			}
			c := change{path: path, onInsert: string(name) == "$setOnInsert"}
			if c.edit, err = parse(p, argument); err == nil && string(name) == "$rename" {
				err = c.rename(argument)
				paths = append(paths, c.from)
			}
			if err != nil {
				return err
			}
			u.changes, paths = append(u.changes, c), append(paths, c.path)
		}
	}
	// New fields are added in order of name.
	slices.SortFunc(u.changes, func(a, b change) int { return slices.CompareFunc(a.path, b.path, compareNames) })
	if path := overlap(paths); path != "" {
		return conflict(path)
	}
	return nil
}

func conflict(path string) error {
	return code.ConflictingUpdateOperators.Errorf("Updating the path %.80q would create a conflict", path)
}

// compareNames orders the parts of paths: numbers first, by their value, and then other names.
func compareNames(a, b string) int {
	length := func(name string) int {
		if strings.Trim(name, "0123456789") != "" {
			return value.Largest
		}
		return len(name)
	}
	return cmp.Or(cmp.Compare(length(a), length(b)), cmp.Compare(a, b))
}

// overlap returns a path that equals another or lies within another; "" if there is none.
func overlap(paths [][]string) string {
	slices.SortFunc(paths, slices.Compare)
	for i := 1; i < len(paths); i++ {
		if outer := paths[i-1]; len(outer) <= len(paths[i]) && slices.Equal(outer, paths[i][:len(outer)]) {
			return strings.Join(paths[i], ".")
		}
	}
	return ""
}

func parsePath(name string) ([]string, error) {
	if err := document.ValidatePath(name); err != nil {
		return nil, code.EmptyFieldName.Errorf("%v", err)
	}
	path := strings.Split(name, ".")
	switch first := slices.Index(path, "$"); {
	case isPositional(path[0]), first >= 0 && slices.Contains(path[first+1:], "$"):
		return nil, code.BadValue.Errorf("the path %.80q cannot begin with a positional operator, or have $ twice", name)
	case name[0] == '$':
		return nil, code.DollarPrefixedFieldName.Errorf("an update cannot name the field %.80q, which starts with $", name)
	}
	return path, nil
}

func isPositional(part string) bool {
	return part == "$" || strings.HasPrefix(part, "$[") && strings.HasSuffix(part, "]")
}

func (c *change) rename(to bson.RawValue) (err error) {
	name, ok := to.StringValueOK()
	if !ok {
		return code.BadValue.Errorf("$rename takes the new name as a string")
	}
	c.from = c.path
	if c.path, err = parsePath(name); err == nil && (slices.ContainsFunc(slices.Concat(c.from, c.path), isPositional) || overlap([][]string{c.from, c.path}) != "") {
		err = code.BadValue.Errorf("$rename takes two paths without positional operators, neither within the other")
	}
	return err
}

// Replaces reports whether the update is a replacement document.
func (u *Update) Replaces() bool { return u.replacement != nil }

// Apply returns the updated form of a document that has an _id.
func (u *Update) Apply(doc bson.Raw, at Moment) (bson.Raw, error) { return u.apply(doc, at, false) }

// Upsert returns the document to insert if none matches. It may lack an _id.
func (u *Update) Upsert(at Moment) (bson.Raw, error) {
	seed := editor{root: tree{RawValue: new(value.Doc).Value()}}
	var paths [][]string
	for _, c := range equalities(u.filter.Core) {
		if u.Replaces() && c.path[0] != "_id" {
			continue
		}
		if err := document.ValidatePath(strings.Join(c.path, ".")); err != nil {
			return nil, code.EmptyFieldName.Errorf("%v", err)
		}
		paths = append(paths, c.path)
		// If paths overlap, the error for that is returned below, in place of this one.
		if err := seed.change(c.path, c.edit); err != nil && overlap(paths) == "" {
			return nil, err
		}
	}
	if path := overlap(paths); path != "" {
		return nil, code.NotSingleValueField.Errorf("cannot infer the fields to set from the filter, which matches %.80q twice", path)
	}
	return u.apply(seed.root.value().Value, at, true)
}

func (u *Update) apply(doc bson.Raw, at Moment, inserts bool) (next bson.Raw, err error) {
	switch {
	case u.Replaces():
		next = at.Stamp(u.replacement)
		for name := range document.Fields(next) {
			if len(name) > 0 && name[0] == '$' {
				err = code.DollarPrefixedFieldName.Errorf("a replacement cannot have the field %.80q, which starts with $", name)
			}
		}
	case u.pipeline != nil:
		next, err = u.pipeline(doc)
	default:
		next, err = u.edit(doc, at, inserts)
	}
	if err != nil {
		return nil, err
	}
	switch id, nextID := document.Field(doc, "_id"), document.Field(next, "_id"); {
	case id.Type == 0:
		return next, nil
	case nextID.Type == 0 && len(u.changes) > 0, nextID.Type != 0 && !value.Equal(id, nextID):
		return nil, code.ImmutableField.Errorf("Performing an update on the path '_id' would modify the immutable field '_id'")
	case len(u.changes) > 0 && id.Equal(nextID):
		return next, nil
	default:
		return value.WithID(id, next), nil
	}
}

// editor is the state of applying an update's operators to one document.
type editor struct {
	root  tree
	at    Moment
	grown growth
	// parts is the total length of the paths that have been resolved so far.
	parts int
}

func (u *Update) edit(doc bson.Raw, at Moment, inserts bool) (bson.Raw, error) {
	e := editor{root: tree{RawValue: value.Object(doc)}, at: at}
	// Resolve every path first, since positions refer to the document as it was before the update.
	targets := make([][][]string, len(u.changes))
	var all [][]string
	for i, c := range u.changes {
		if c.onInsert && !inserts {
			continue
		}
		if err := u.resolve(&e, nil, c.path, &targets[i]); err != nil {
			return nil, err
		}
		if all = append(all, targets[i]...); len(all) > maxPadding {
			return nil, code.BadValue.Errorf("an update can change up to %d fields of a document", maxPadding)
		}
	}
	if path := overlap(all); path != "" {
		return nil, conflict(path)
	}
	for i, c := range u.changes {
		for _, path := range targets[i] {
			var err error
			if c.from != nil {
				err = e.move(c.from, path)
			} else {
				err = e.change(path, c.edit)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return e.root.value().Value, nil
}

func (e *editor) change(path []string, edit edit) error {
	place, _ := e.root.find(path)
	old := place.value()
	next, err := edit(old, e.at)
	if err != nil || place == nil && next.Type == 0 {
		return err
	}
	if place == nil {
		if place, err = e.root.makePath(path, &e.grown); err != nil {
			return err
		}
	}
	// A document has at most limit.Body bytes for the update to remove. So once the update has added twice that, the
	// result is certain to be too large. Stop before encoding it.
	if e.grown.bytes += max(len(next.Value)-len(old.Value), 0); e.grown.bytes > 2*limit.Body {
		return code.BSONObjectTooLarge.Errorf("the update would take the document beyond the limit of %d bytes", limit.Body)
	}
	place.set(next)
	return nil
}

func (e *editor) move(from, to []string) error {
	source, fromArray := e.root.find(from)
	if source == nil && fromArray && e.root.namesFieldOfArray(from) {
		return code.PathNotViable.Errorf("$rename cannot follow the path %.80q, which names a field of an array", strings.Join(from, "."))
	}
	if source == nil {
		return nil
	}
	if _, intoArray := e.root.find(to); fromArray || intoArray {
		return code.BadValue.Errorf("$rename cannot move a field out of an array or into one")
	}
	moved := source.value()
	source.set(bson.RawValue{})
	return e.change(to, setTo(moved))
}
