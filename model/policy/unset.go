package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A rule that names fields to unset gives its deadline to those fields, and none to the record. A field is absent
// from its deadline on, although the stored body has it until the sweeper rewrites the record.
//
// No other rule and no index may depend on such a field. So removing it changes no other deadline and no index entry,
// and a reader that hides the field gets the same results as one that comes after the rewrite.

// RemovesFields reports whether a rule removes fields, and not records.
func RemovesFields(r *pb.Rule) bool { return len(r.GetUnset()) > 0 }

// presentFields returns those of the fields that the rule unsets which a record has.
func (r rule) presentFields(record *pb.StoredRecord, work *filter.Work) (paths []string) {
	if !record.Document {
		return nil
	}
	for _, path := range r.Unset {
		if *work += filter.Work(len(record.Body)); document.Has(record.Body, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// DueFields returns the deadlines of the record's fields that are absent at a time, earliest first.
func (f Evaluation) DueFields(at ttl.Time) (due []*pb.FieldDeadline) {
	for _, fields := range f.Fields {
		if ttl.Due(FieldsAbsentFrom(fields, f.Held), at) {
			due = append(due, fields)
		}
	}
	slices.SortStableFunc(due, func(a, b *pb.FieldDeadline) int { return cmp.Compare(a.Deadline, b.Deadline) })
	return due
}

// FieldsAbsentFrom returns the time from which some fields of a record are absent. That is never if the record is held,
// unless the fields were already due when the hold was placed.
func FieldsAbsentFrom(fields *pb.FieldDeadline, held bool) ttl.Time {
	if held && !fields.Final {
		return ttl.Never
	}
	return ttl.Time(fields.Deadline)
}

// FinalFields returns the deadlines of a stored record's fields that are marked as final: they are due, and no later
// rule or hold brings them back.
func FinalFields(r *pb.StoredRecord) []*pb.FieldDeadline { return finalOf(r.FieldDeadlines) }

func finalOf(all []*pb.FieldDeadline) []*pb.FieldDeadline {
	return slices.DeleteFunc(slices.Clone(all), func(fields *pb.FieldDeadline) bool { return !fields.Final })
}

// PathsOf returns the paths of some fields, in order and each once.
func PathsOf(fields []*pb.FieldDeadline) (paths []string) {
	for _, f := range fields {
		paths = append(paths, f.Paths...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// IsUnsetNoLaterThan reports whether fields gives the field at path, or a field that holds it, a deadline that is no later than latest.
func IsUnsetNoLaterThan(fields []*pb.FieldDeadline, path string, latest ttl.Time) bool {
	covers := func(unset string) bool { return document.IsWithin(path, unset) }
	return slices.ContainsFunc(fields, func(f *pb.FieldDeadline) bool {
		return ttl.Time(f.Deadline) <= latest && slices.ContainsFunc(f.Paths, covers)
	})
}

// BodyWithout returns a record's body without some of its fields.
func BodyWithout(body []byte, fields []*pb.FieldDeadline) []byte {
	if len(fields) == 0 {
		return body
	}
	return document.Unset(body, PathsOf(fields))
}

// RemoveFields takes some fields out of a record's body and out of its own field deadlines. It replaces both, and
// modifies neither.
func RemoveFields(r *pb.StoredRecord, fields []*pb.FieldDeadline) {
	if len(fields) > 0 {
		r.Body = BodyWithout(r.Body, fields)
		r.OwnFieldDeadlines = OwnFieldsIn(r, r.OwnFieldDeadlines)
	}
}

// FinalizeFields marks the fields that are due at a time as final. It is called before a new version of the policy, or
// a hold, takes effect at that time.
func (f *Evaluation) FinalizeFields(at ttl.Time) {
	f.Fields = slices.Clone(f.Fields)
	for i, fields := range f.Fields {
		if ttl.Due(FieldsAbsentFrom(fields, f.Held), at) {
			f.Fields[i] = &pb.FieldDeadline{Rule: fields.Rule, Paths: fields.Paths, Deadline: fields.Deadline, Final: true}
		}
	}
}

func validateUnset(paths []string) error {
	if len(paths) > limit.UnsetFields {
		return fmt.Errorf("a rule unsets up to %d fields, not %d; unset the object that holds them, or add another rule", limit.UnsetFields, len(paths))
	}
	for _, path := range paths {
		if err := document.ValidatePath(path); err != nil {
			return err
		}
		switch {
		case len(path) > limit.Key || hasCommaOrControl(path):
			return fmt.Errorf("the path of a field to unset must have up to %d bytes, without commas or control characters", limit.Key)
		case overlaps(path, "_id"):
			return errors.New("_id identifies a document, so it cannot be unset")
		}
	}
	return nil
}

// hasCommaOrControl reports whether a path cannot be shown in a list of paths that is separated by commas.
func hasCommaOrControl(path string) bool {
	return strings.ContainsFunc(path, unicode.IsControl) || strings.Contains(path, ",")
}

// overlaps reports whether removing the field at one path may change the value at another. It ignores the parts that
// may be positions in arrays, other than the first, so it errs towards true.
func overlaps(a, b string) bool {
	names := func(path string) []string {
		parts := strings.Split(path, ".")
		return append(parts[:1], slices.DeleteFunc(parts[1:], func(part string) bool { return strings.Trim(part, "0123456789") == "" })...)
	}
	x, y := names(a), names(b)
	common := min(len(x), len(y))
	return slices.Equal(x[:common], y[:common])
}

// CheckUnset refuses a collection's rules if one of them unsets a field that is needed by another rule, by an index
// or by the key of a DynamoDB table.
func CheckUnset(rules []*pb.Rule, indexes []*pb.Index, table []*pb.KeyAttribute) error {
	for _, unsetting := range rules {
		if !RemovesFields(unsetting) {
			continue
		}
		for _, d := range dependents(Without(rules, unsetting.Name), indexes, table) {
			for _, path := range unsetting.Unset {
				if slices.ContainsFunc(d.paths, func(needed string) bool { return overlaps(path, needed) }) {
					return fmt.Errorf("the rule %q unsets %.80q, and %s depends on that field; drop or change one of the two", unsetting.Name, path, d.name)
				}
			}
		}
	}
	return nil
}

// dependent is something that reads the fields at some paths.
type dependent struct {
	name  string
	paths []string
}

func dependents(rules []*pb.Rule, indexes []*pb.Index, table []*pb.KeyAttribute) (all []dependent) {
	for _, r := range rules {
		all = append(all, dependent{fmt.Sprintf("the rule %q", r.Name), pathsReadBy(r)})
	}
	for _, x := range indexes {
		if x.State != pb.Index_STATE_FAILED {
			all = append(all, dependent{fmt.Sprintf("the index %.80q", x.Definition.Name), append(filter.Paths(x.Definition.When), x.Definition.Fields...)})
		}
	}
	for _, attribute := range table {
		all = append(all, dependent{"the table's key", []string{attribute.Name}})
	}
	return all
}

// pathsReadBy returns the paths of the fields that a rule tests or takes its deadline from.
func pathsReadBy(r *pb.Rule) []string {
	paths := filter.Paths(r.When)
	if r.Basis == pb.Rule_BASIS_FIELD {
		paths = append(paths, r.Path)
	}
	return paths
}
