package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/ttl"
)

// A put can give deadlines to fields at the top level of a document. These own field deadlines appear in
// Evaluation.Fields with an empty Rule, and from there on are treated like those of a rule: see unset.go. These must
// hold:
//
//   - StoredRecord.OwnFieldDeadlines names only fields that the body has, each once, in the order of the body.
//   - If that list names every field of the body, the record is due at the latest of those deadlines. So own
//     field deadlines never leave a record with an empty body.
//   - No rule, index or key of a table depends on such a field, and no rule unsets another field of the same record.
//     Otherwise the record's deadline would depend on how soon the sweeper removed a field.

// ownFieldOverhead is about what a record stores for an own field deadline, beside the field's name. It is part of
// format 2.
const ownFieldOverhead = 32

// OwnFieldBytes returns about how much own field deadlines add to a stored record, which has each name in two lists.
func OwnFieldBytes(own []*pb.OwnFieldDeadline) (size int) {
	for _, field := range own {
		size += 2*len(field.Name) + ownFieldOverhead
	}
	return size
}

// ValidateOwnFields checks the field deadlines of a put whose body is well formed.
func ValidateOwnFields(put *pb.Put) error {
	if len(put.FieldDeadlines) == 0 {
		return nil
	}
	if !put.Document {
		return errors.New("the body is opaque bytes, and only the fields of a document can have deadlines")
	}
	if err := checkOwnFieldLimits(put.FieldDeadlines); err != nil {
		return err
	}
	unmatched := make(map[string]bool, len(put.FieldDeadlines))
	for _, field := range put.FieldDeadlines {
		switch name := field.GetName(); {
		case document.ValidatePath(name) != nil || strings.Contains(name, ".") || hasCommaOrControl(name):
			return fmt.Errorf("the field %.80q cannot have a deadline; its name must be text without dots, commas or control characters", name)
		case name == "_id":
			return errors.New("_id identifies a document, so it cannot have a deadline")
		case unmatched[name]:
			return fmt.Errorf("the field %.80q is given two deadlines", name)
		}
		if err := ttl.CheckDeadline(ttl.Time(field.Deadline)); err != nil {
			return fmt.Errorf("the field %.80q: %w", field.Name, err)
		}
		unmatched[field.Name] = true
	}
	for name := range document.Fields(put.Body) {
		delete(unmatched, string(name))
	}
	for _, field := range put.FieldDeadlines {
		if unmatched[field.Name] {
			return fmt.Errorf("the field %.80q is given a deadline, and is not at the top level of the document", field.Name)
		}
	}
	return nil
}

func checkOwnFieldLimits(own []*pb.OwnFieldDeadline) error {
	size := 0
	for _, field := range own {
		size += len(field.GetName())
	}
	switch {
	case len(own) > limit.OwnFieldDeadlines:
		return fmt.Errorf("%d fields would have deadlines, and the limit for a record is %d", len(own), limit.OwnFieldDeadlines)
	case size > limit.OwnFieldNameBytes:
		return fmt.Errorf("the names of the fields with deadlines come to %d bytes, and the limit is %d MiB", size, limit.OwnFieldNameBytes>>20)
	}
	return nil
}

// OwnFieldsIn returns those of the deadlines whose fields a record's body has, in the order of the body. Of two
// deadlines for one field, it takes the one that comes later in the list.
func OwnFieldsIn(r *pb.StoredRecord, own []*pb.OwnFieldDeadline) (present []*pb.OwnFieldDeadline) {
	if len(own) == 0 || !r.Document {
		return nil
	}
	byName := make(map[string]*pb.OwnFieldDeadline, len(own))
	for _, field := range own {
		byName[field.Name] = field
	}
	for name := range document.Fields(r.Body) {
		if field := byName[string(name)]; field != nil {
			present = append(present, field)
		}
	}
	return present
}

// LastFieldDeadline returns the latest of a record's own field deadlines if every field has one, and otherwise
// ttl.Never.
func LastFieldDeadline(r *pb.StoredRecord) ttl.Time {
	if len(r.OwnFieldDeadlines) == 0 {
		return ttl.Never
	}
	fields := 0
	for range document.Fields(r.Body) {
		if fields++; fields > len(r.OwnFieldDeadlines) {
			return ttl.Never
		}
	}
	return ttl.Time(slices.MaxFunc(r.OwnFieldDeadlines, byDeadline).Deadline)
}

func byDeadline(a, b *pb.OwnFieldDeadline) int { return cmp.Compare(a.Deadline, b.Deadline) }

// addOwnFields adds a record's own field deadlines to an evaluation, with one element of Fields for each distinct time.
func (f *Evaluation) addOwnFields(r *pb.StoredRecord) {
	if len(r.OwnFieldDeadlines) == 0 {
		return
	}
	f.Deadline = min(f.Deadline, LastFieldDeadline(r))
	f.Work += filter.Work(len(r.Body) + OwnFieldBytes(r.OwnFieldDeadlines))
	sorted := slices.Clone(r.OwnFieldDeadlines)
	slices.SortFunc(sorted, func(a, b *pb.OwnFieldDeadline) int { return cmp.Or(byDeadline(a, b), strings.Compare(a.Name, b.Name)) })
	var group *pb.FieldDeadline
	for _, field := range sorted {
		if deadline := max(field.Deadline, int64(f.RetainedUntil)); group == nil || group.Deadline != deadline {
			group = &pb.FieldDeadline{Deadline: deadline}
			f.Fields = append(f.Fields, group)
		}
		group.Paths = append(group.Paths, field.Name)
	}
}

// lowerOwnFields returns a copy of own field deadlines in which those that were given as TTLs are earlier by some
// milliseconds.
func lowerOwnFields(own []*pb.OwnFieldDeadline, by int64) []*pb.OwnFieldDeadline {
	lowered := slices.Clone(own)
	for i, field := range own {
		if field.FromTtl {
			lowered[i] = &pb.OwnFieldDeadline{Name: field.Name, Deadline: field.Deadline - by, FromTtl: true}
		}
	}
	return lowered
}

// CheckOwnFields refuses a record that is being written, if its own field deadlines are over a limit or conflict with
// its collection's rules or with the key of a DynamoDB table. evaluation is the result of those rules for the record.
func CheckOwnFields(r *pb.StoredRecord, evaluation Evaluation, rules []*pb.Rule, table []*pb.KeyAttribute) error {
	if len(r.OwnFieldDeadlines) == 0 {
		return nil
	}
	for _, fields := range evaluation.Fields {
		if fields.Rule != "" {
			return fmt.Errorf("the rule %q unsets %.80q, so no field of this record can have a deadline of its own", fields.Rule, fields.Paths[0])
		}
	}
	return cmp.Or(checkOwnFieldLimits(r.OwnFieldDeadlines), checkIndependent(r, dependents(rules, nil, table)))
}

// CheckOwnFieldsNotIndexed refuses a record if an index depends on one of its fields that has a deadline of its own.
func CheckOwnFieldsNotIndexed(r *pb.StoredRecord, x *pb.Index) error {
	if len(r.OwnFieldDeadlines) == 0 {
		return nil
	}
	return checkIndependent(r, dependents(nil, []*pb.Index{x}, nil))
}

func checkIndependent(r *pb.StoredRecord, all []dependent) error {
	neededBy := map[string]string{}
	for _, d := range all {
		for _, path := range d.paths {
			first, _, _ := strings.Cut(path, ".")
			neededBy[first] = d.name
		}
	}
	for _, field := range r.OwnFieldDeadlines {
		if name, needed := neededBy[field.Name]; needed {
			return fmt.Errorf("%s depends on the field %.80q, so that field cannot have a deadline of its own", name, field.Name)
		}
	}
	return nil
}

// CheckRuleWithOwnFields refuses to set a rule that reads or unsets fields, while some records of the collection have own
// field deadlines. Which fields those are is not known without reading every record. It allows a rule that reads
// the same fields as one in force, since each of the records has passed CheckOwnFields with that one.
func CheckRuleWithOwnFields(rules []*pb.Rule, set *pb.Rule, records uint64) error {
	paths := pathsReadBy(set)
	covers := func(old *pb.Rule) bool {
		return proto.Equal(old, set) || !RemovesFields(set) && slices.Equal(pathsReadBy(old), paths)
	}
	if records == 0 || len(paths) == 0 && !RemovesFields(set) || slices.ContainsFunc(rules, covers) {
		return nil
	}
	return fmt.Errorf("the rule %q reads or unsets fields, and %d of the records have fields with deadlines of their own; "+
		"remove those deadlines or wait until they have been swept, or give the rule only a lifetime or an idle time", set.Name, records)
}
