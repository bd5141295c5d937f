package mongodb

import (
	"bytes"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/internal/migrate"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
)

// Model returns the rules and the checks of indexes that the MongoDB door derives from the given parts.
func (*sourceCollection) Model(parts []migrate.Part) (m migrate.Model, _ error) {
	var indexes []*index.Index
	for _, part := range parts {
		name, isIndex := strings.CutPrefix(part.Name, indexPrefix)
		if !isIndex {
			continue
		}
		spec, err := specOf(part)
		if err != nil {
			return m, err
		}
		key, _ := spec.Lookup("key").DocumentOK()
		when, _ := spec.Lookup("partialFilterExpression").DocumentOK()
		sparse, _ := spec.Lookup("sparse").BooleanOK()
		d := &pb.IndexDefinition{Name: name, Sparse: sparse, When: when}
		for field := range document.Fields(key) {
			d.Fields = append(d.Fields, string(field))
		}
		if seconds, _, ok := document.Integer(spec.Lookup("expireAfterSeconds")); ok && len(d.Fields) == 1 {
			m.Rules = append(m.Rules, &pb.Rule{
				Name: name, Path: d.Fields[0], After: seconds * 1000, When: when, Format: pb.Rule_FORMAT_DATE, KeepInvalid: true,
			})
		}
		// The entries of an index with a collation are not the values themselves, so such an index is not checked
		// here. The door checks it.
		if spec.Lookup("collation").Type == 0 {
			x, err := index.Compile(d)
			if err != nil {
				return m, fmt.Errorf("%s: %w", part.Name, err)
			}
			indexes = append(indexes, x)
		}
	}
	m.Equal = migrate.EqualBodies(func(a, b bson.Raw) bool { return bytes.Equal(a, b) })
	m.Check = func(r migrate.Record) error {
		stored := &pb.StoredRecord{Body: r.Body, Document: true}
		for _, x := range indexes {
			if _, err := x.Entries(r.Native.([]byte), stored); err != nil {
				return err
			}
		}
		return checkReplacement(r.Body)
	}
	return m, nil
}

// checkReplacement refuses a document that would not be stored as it is when it is written as a replacement.
func checkReplacement(doc bson.Raw) error {
	for name, v := range document.Fields(doc) {
		if seconds, counter, ok := v.TimestampOK(); ok && seconds == 0 && counter == 0 && string(name) != "_id" {
			return fmt.Errorf("its field %.80q is an empty timestamp, which a write replaces by the present time", name)
		}
		if bytes.HasPrefix(name, []byte("$")) {
			return fmt.Errorf("the name of its field %.80q starts with $, which a replacement cannot write", name)
		}
	}
	return nil
}
