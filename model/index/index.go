// Package index works out which entries a record has in a secondary index, and which part of an index holds the
// records that match a filter.
//
// Every member must find the same entries, so they depend on the definition and the record alone. The state
// machine stores the entries, and knows which records are live. Start with Index.Entries and Index.Plan.
package index

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// Index is a compiled index definition.
type Index struct {
	*pb.IndexDefinition
	paths     [][]string
	when      *filter.Filter
	collation *collation.Collation
	// typed is set for an index of a DynamoDB table.
	typed dynamo.IndexKey
}

// DefaultName returns the name of an index that was created without one.
func DefaultName(fields []string) string { return strings.Join(fields, ",") }

// Validate refuses a malformed definition. It does not check the definition's filter, which the caller must
// do.
func Validate(d *pb.IndexDefinition) error {
	if n := len(d.GetFields()); n == 0 || n > limit.IndexFields {
		return fmt.Errorf("an index has 1 to %d fields, not %d", limit.IndexFields, n)
	}
	for i, field := range d.Fields {
		if err := ValidateField(field); err != nil && len(d.Types) == 0 {
			return err
		}
		if slices.Contains(d.Fields[:i], field) {
			return fmt.Errorf("the index has the field %.80q twice", field)
		}
	}
	if d.Name == "" || len(d.Name) > limit.IndexName || strings.ContainsFunc(d.Name, unicode.IsControl) {
		return fmt.Errorf("%.40q cannot name an index: give a name of 1 to %d bytes without control characters", d.Name, limit.IndexName)
	}
	if len(d.Collation) > 0 {
		if err := document.Validate(d.Collation); err != nil {
			return err
		}
		if _, err := collation.Parse(d.Collation); err != nil {
			return err
		}
	}
	return validateTypes(d)
}

// ValidateField refuses a path that can be neither indexed nor sorted by.
func ValidateField(path string) error {
	if len(path) > limit.Key || strings.ContainsFunc(path, unicode.IsControl) || strings.HasPrefix(path, "$") {
		return fmt.Errorf("%.40q cannot be a field's path: use up to %d bytes, without control characters or a leading $", path, limit.Key)
	}
	return document.ValidatePath(path)
}

// Compile prepares a definition that has passed Validate.
func Compile(d *pb.IndexDefinition) (_ *Index, err error) {
	x := &Index{IndexDefinition: d, typed: typedKey(d)}
	for _, field := range d.Fields {
		x.paths = append(x.paths, strings.Split(field, "."))
	}
	if x.collation, err = collation.Parse(d.Collation); err == nil && len(d.When) > 0 {
		x.when, err = filter.ParseCollated(d.When, x.collation)
	}
	return x, err
}

// Entries is what an index lists for one record.
type Entries struct {
	// Values is sorted and has no duplicates. Each is the concatenation of one value of every field.
	Values [][]byte
	// Multivalued has a bit for each field that has several values.
	Multivalued uint32
	Work        filter.Work
}

// Has reports whether a value is among the entries.
func (e Entries) Has(value []byte) bool {
	_, found := slices.BinarySearchFunc(e.Values, value, bytes.Compare)
	return found
}

var (
	errTooMany = fmt.Errorf("it would have more than %d entries, or more than %d KiB of them", limit.IndexEntries, limit.IndexBytes>>10)
	errTooLong = fmt.Errorf("its values come to more than %d KiB for one entry", limit.IndexValue>>10)
)

// Entries returns the entries of a record, which may be nil. For a record that is over a limit it returns none,
// and an error.
func (x *Index) Entries(key []byte, r *pb.StoredRecord) (e Entries, err error) {
	if r == nil {
		return e, nil
	}
	if x.typed != nil {
		return x.typedEntries(r), nil
	}
	if IsNatural(x.IndexDefinition) {
		return Entries{Values: [][]byte{NaturalValue(r.CreatedRevision)}, Work: entryCost}, nil
	}
	if x.when != nil {
		if !r.Document {
			return e, nil
		}
		if matched, err := x.when.Match(r.Body, &e.Work); !matched {
			return e, err
		}
	}
	combined, present := [][]byte{nil}, false
	for i, path := range x.paths {
		var values [][]byte
		found, err := eachValue(r, path, x.collation, &e.Work, func(value []byte) error {
			if at, seen := slices.BinarySearchFunc(values, value, bytes.Compare); !seen {
				values = slices.Insert(values, at, value)
			}
			if len(value) > limit.IndexValue {
				return errTooLong
			}
			if len(values)*len(combined) > limit.IndexEntries {
				return errTooMany
			}
			return nil
		})
		if err == nil {
			combined, err = combine(combined, values, len(key), &e.Work)
		}
		if err != nil {
			return e, err
		}
		if present = present || found; len(values) > 1 {
			e.Multivalued |= 1 << i
		}
	}
	if present || !x.Sparse {
		e.Values = combined
	}
	return e, nil
}

// Duplicate returns the message for a record that has the same entry in a unique index as another record, the holder.
func (x *Index) Duplicate(entry []byte, record, holder string) string {
	message := fmt.Sprintf("%s has the same %.200s as %s, and the index %.80q is unique", record, strings.Join(x.Fields, " and "), holder, x.Name)
	if allNull(entry) && !x.Sparse {
		message += "; a missing field counts as null, unless the index is sparse"
	}
	return message
}

// combine returns every concatenation of a prefix and a value.
func combine(prefixes, values [][]byte, keyBytes int, work *filter.Work) ([][]byte, error) {
	combined, size := make([][]byte, 0, len(prefixes)*len(values)), 0
	for _, prefix := range prefixes {
		for _, value := range values {
			if len(prefix)+len(value) > limit.IndexValue {
				return nil, errTooLong
			}
			if size += len(prefix) + len(value) + keyBytes; size > limit.IndexBytes {
				return nil, errTooMany
			}
			combined = append(combined, slices.Concat(prefix, value))
		}
	}
	*work += filter.Work(size + entryCost*len(combined))
	return combined, nil
}

// entryCost is the Work of storing an entry, beyond its bytes.
const entryCost = 256

// SortValue returns what a record is sorted by: the lowest of its values at a path or, in reverse, the highest. The
// value is encoded by document.AppendOrdered, and cut to limit.IndexValue bytes.
func SortValue(r *pb.StoredRecord, path []string, reverse bool) (best []byte, err error) {
	_, err = eachValue(r, path, nil, new(filter.Work), func(value []byte) error {
		if best == nil || bytes.Compare(value, best) > 0 == reverse {
			best = value
		}
		return nil
	})
	return best[:min(len(best), limit.IndexValue)], err
}
