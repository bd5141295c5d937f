package mql

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// unwinding is a parsed $unwind stage.
type unwinding struct {
	path []string
	// preserves is the option preserveNullAndEmptyArrays: a document is kept even if the value at the path is missing,
	// null or an empty array.
	preserves bool
	// indexPath is the option includeArrayIndex: the path at which to store the element's position. It is nil if the
	// option is not given.
	indexPath []string
}

func parseUnwind(v bson.RawValue) (_ Pipeline, err error) {
	given := []bson.RawValue{v, {}, {}}
	if v.Type == bson.TypeEmbeddedDocument {
		if given, err = expr.Arguments("$unwind", v, 1, "path", "preserveNullAndEmptyArrays", "includeArrayIndex"); err != nil {
			return nil, err
		}
	}
	u := unwinding{preserves: value.Truthy(given[1])}
	text, _ := given[0].StringValueOK()
	name, ok := strings.CutPrefix(text, "$")
	if u.path, err = Path(name); !ok || err != nil {
		return nil, code.Code(28818).Errorf("$unwind takes a path that starts with $")
	}
	if name, _ := given[2].StringValueOK(); given[2].Type != 0 {
		u.indexPath, err = Path(name)
	}
	return u.open, err
}

func (u unwinding) open(in Stream, run Run) Stream {
	// whole is the row that is being unwound, which counts towards the query's memory. rest has the encoded elements of
	// its array from the position next on.
	var whole *Row
	var rest []byte
	next := 0
	return run.Current(func(ctx context.Context) (*Row, error) {
		for whole == nil {
			row, err := in(ctx)
			if row == nil || err != nil {
				return nil, err
			}
			switch at := u.valueIn(row.Doc); {
			case at.Type == bson.TypeArray && len(at.Value) > bsoncore.EmptyDocumentLength:
				whole, rest, next = row, at.Value[4:len(at.Value)-1], 0 // This strips the array's length and its final zero.
				if err := run.Memory.Take(whole.Size()); err != nil {
					return nil, err
				}
			case at.Type == bson.TypeArray && u.preserves:
				return u.row(row, replaced(row.Doc, u.path, bson.RawValue{}), value.Null), nil
			case at.Type != bson.TypeArray && (u.preserves || !value.Nullish(at)):
				return u.row(row, row.Doc, value.Null), nil
			}
		}
		element, after, _ := bsoncore.ReadElement(rest)
		row := u.row(whole, replaced(whole.Doc, u.path, bson.RawElement(element).Value()), value.Long(int64(next)))
		row.Joined = whole.joinedFor(u.path, next)
		if rest, next = after, next+1; len(rest) == 0 {
			run.Memory.Give(whole.Size())
			whole, rest = nil, nil
		}
		return row, ctx.Err()
	})
}

// valueIn returns the value at u.path in doc. The path is not followed through arrays.
func (u unwinding) valueIn(doc bson.Raw) bson.RawValue {
	at := value.Object(doc)
	for _, part := range u.path {
		doc, _ := at.DocumentOK()
		at = document.Field(doc, part)
	}
	return at
}

// row returns one of the rows that are made from whole.
func (u unwinding) row(whole *Row, doc bson.Raw, position bson.RawValue) *Row {
	row := *whole
	if row.Doc, row.Derived, row.lookup = doc, true, nil; u.indexPath != nil {
		row.Doc = replaced(doc, u.indexPath, position)
	}
	return &row
}

// replaced returns a copy of doc in which the value at path is the argument with. Any field along the path that is not
// an object is replaced by an object. If with is missing, the field is removed.
func replaced(doc bson.Raw, path []string, with bson.RawValue) bson.Raw {
	if len(path) > 1 {
		inner, _ := document.Field(doc, path[0]).DocumentOK()
		with = value.Object(replaced(inner, path[1:], with))
	}
	var out value.Doc
	for name, v := range document.Fields(doc) {
		if string(name) == path[0] {
			v, with = with, bson.RawValue{}
		}
		out.Add(string(name), v)
	}
	return out.Add(path[0], with).Raw()
}
