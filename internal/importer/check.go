package importer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/importer/foreign"
	"github.com/lapse/lapse/model/document"
)

// check refuses a file whose first rows do not fit the options or the collection. Nothing has been written yet.
func (r *reader) check(sampled []row) error {
	first := slices.DeleteFunc(slices.Clone(sampled), func(row row) bool { return row.problem != nil || r.isOfOtherTable(row) })
	if unclear := ambiguousRows(sampled); len(unclear) > len(sampled)/2 {
		return unclear[0]
	}
	if len(first) == 0 {
		return nil
	}
	has := func(path string) bool {
		return slices.ContainsFunc(first, func(row row) bool { v, _ := lookup(row.doc, path); return v.Type != 0 })
	}
	if r.source.format() != CSV { // For CSV, the same checks were made on the header.
		names := namesOf(first[0].doc)
		if !r.takesExportedKey(first[0]) && slices.ContainsFunc(r.wanted.key, func(path string) bool { return !has(path) }) {
			if err := foreign.CheckMetadataFile(names); err != nil {
				return err
			}
			if r.rules.table == nil {
				return fmt.Errorf("%w%s", noKey(r.Options, names), wrappedRows(first))
			}
		}
		for _, path := range slices.Concat(r.wanted.optionTimes, r.wanted.parent) {
			switch {
			case has(path):
			// The field for the parent's key may be missing from a full sample (sampleRows rows), since later rows may
			// have it.
			case path != r.ExpiresField && (len(first) < sampleRows || !slices.Contains(r.wanted.parent, path)):
				return fmt.Errorf("the rows have no field %.80q; their fields are %s", path, list(names))
			case path == r.ExpiresField && r.Deadline == nil:
				return fmt.Errorf("the first rows have no field %.80q, only %s; if that is meant, say what such rows get with --ttl or --persist", path, list(names))
			}
		}
	}
	for _, path := range slices.Concat(r.wanted.optionTimes, r.wanted.ruleTimes) {
		for _, row := range first {
			if v, _ := lookup(row.doc, path); v.Type == bson.TypeString {
				r.times.Learn(v.StringValue())
			}
		}
	}
	var unclear []error
	for _, row := range first {
		if rec := r.convert(row); errors.As(rec.problem, new(ambiguity)) {
			unclear = append(unclear, fmt.Errorf("%v: %w", row.place, rec.problem))
		}
	}
	// The remarks of the trial conversions above were discarded, so reset the flags that would keep the real
	// conversions from making them again.
	clear(r.warnedOfSpelling)
	r.nullNoted = false
	if len(unclear) > len(first)/2 {
		return unclear[0]
	}
	return r.checkRuleFields(first, isFullSample(sampled, row.size))
}

// ambiguousRows returns the error of each row that could not be read because it is ambiguous without an option.
func ambiguousRows(rows []row) (unclear []error) {
	for _, row := range rows {
		if errors.As(row.problem, new(ambiguity)) {
			unclear = append(unclear, fmt.Errorf("%v: %w", row.place, row.problem))
		}
	}
	return unclear
}

// wrappedRows returns advice for a file that is one JSON object with its rows in an array, and "" for any other.
func wrappedRows(rows []row) string {
	for name, v := range document.Fields(rows[0].doc) {
		if len(rows) == 1 && v.Type == bson.TypeArray && document.Field(v.Value, "0").Type == bson.TypeEmbeddedDocument {
			return fmt.Sprintf("; if the rows are those in %.40q, give that array alone", name)
		}
	}
	return ""
}

// checkRuleFields refuses a file in which none of the applicable rules finds its field, since those rules would expire
// none of its rows. If only some rules lack their field, each of those gets a warning. Nothing is checked for an
// export or an archive, or if an option gives the rows a deadline or says that they have none. more is set if the file
// may have rows beyond first.
func (r *reader) checkRuleFields(first []row, more bool) error {
	if r.Deadline != nil || r.ExpiresField != "" || r.source.format() == Export || r.source.format() == Archive {
		return nil
	}
	names, columns := namesOf(first[0].doc), []string(nil)
	if csv, ok := r.source.(*csvSource); ok {
		columns = csv.table.names()
		names = columns
	}
	none := "no row has"
	if more && columns == nil {
		none = fmt.Sprintf("none of the first %d rows has", len(first))
	}
	var lacks []string
	found := false
	for _, rule := range r.rules.fields {
		switch {
		case !slices.ContainsFunc(first, func(row row) bool { return rule.covers(row.doc) }):
		case slices.Contains(columns, rule.Field), slices.ContainsFunc(first, func(row row) bool { return hasPath(row.doc, rule.Field) }):
			found = true
		default:
			lacks = append(lacks, fmt.Sprintf("%s the field %.80q, which the rule %q reads", none, rule.Field, rule.Name))
		}
	}
	if len(lacks) > 0 && !found {
		return fmt.Errorf("%s; the rows have %s. Rename the field in the file, name the one with their deadline with --expires-field, "+
			"or say what they get with --ttl or --persist", lacks[0], list(names))
	}
	for _, lack := range lacks {
		r.warnings = append(r.warnings, "warning: "+lack)
	}
	return nil
}

// hasPath reports whether a document has a dotted path, with exactly that spelling. Like an expiry rule, it looks into
// the elements of arrays.
func hasPath(doc bson.Raw, path string) bool {
	if document.Field(doc, path).Type != 0 {
		return true
	}
	first, rest, nested := strings.Cut(path, ".")
	return nested && containsPath(document.Field(doc, first), rest)
}

func containsPath(v bson.RawValue, path string) bool {
	if v.Type == bson.TypeArray {
		for _, element := range document.Fields(v.Value) {
			if containsPath(element, path) {
				return true
			}
		}
	}
	return (v.Type == bson.TypeArray || v.Type == bson.TypeEmbeddedDocument) && hasPath(v.Value, path)
}
