package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/lapse/lapse/model/limit"
)

// table converts the rows of a CSV file into documents.
type table struct {
	columns []*column
	root    fieldNode
	times   *timeReader
}

// fieldNode is a field of the resulting documents. It is either a column, or an object that holds the columns whose
// dotted names share a prefix.
type fieldNode struct {
	name     string
	column   int
	children []*fieldNode
}

const maxColumns = 16 << 10 // This is a spreadsheet's limit.

var dotted = regexp.MustCompile(`^[\pL_][\pL\d_-]*(\.[\pL_][\pL\d_-]*)+$`)

func newTable(header []string, o *Options, wanted fields, times *timeReader) (*table, error) {
	if len(header) > maxColumns {
		return nil, fmt.Errorf("the header names %d columns, and the limit is %d", len(header), maxColumns)
	}
	t, names := &table{times: times}, make([]string, len(header))
	for i, name := range header {
		if names[i] = strings.TrimSpace(name); names[i] == "" {
			names[i] = fmt.Sprintf("column_%d", i+1)
		}
		if strings.Contains(name, "\x00") {
			return nil, fmt.Errorf("the name of the column %.80q holds a zero byte, which BSON cannot store", name)
		}
		if slices.Contains(names[:i], names[i]) {
			return nil, fmt.Errorf("the header names the column %.80q twice; rename one", names[i])
		}
		t.columns = append(t.columns, &column{})
	}
	// A column is renamed to the spelling by which an option or a rule names it. The rules come last and so win, since
	// a rule finds its field only under the exact spelling.
	for _, group := range []struct {
		names    []string
		kind     kind
		optional bool
	}{{wanted.optionTimes, deadlines, false}, {wanted.key, keys, false}, {wanted.parent, keys, false}, {o.Text, texts, false}, {wanted.ruleTimes, deadlines, true}} {
		for _, name := range group.names {
			if i := findName(names, name); i >= 0 {
				names[i], t.columns[i].kind = name, max(t.columns[i].kind, group.kind)
			} else if !group.optional {
				return nil, fmt.Errorf("the file has no column %.80q; its columns are %s", name, list(names))
			}
		}
	}
	if err := t.declare(names, wanted.declared, o.Text); err != nil {
		return nil, err
	}
	for i, name := range names {
		c := t.columns[i]
		c.name, c.isParent = name, slices.Contains(wanted.parent, name) && !slices.Contains(wanted.key, name)
		c.isID = name == defaultKey && isMongoKey(o.Collection, wanted.key) || c.isParent && wanted.parentID && !wanted.parentText
		path := []string{name}
		// A dotted name becomes a path into nested objects, unless the path is too deep, or another column is named as
		// one of those objects. The name of a declared attribute stays whole too, since to DynamoDB a dot is part of a
		// name.
		if c.declared == "" && dotted.MatchString(name) && strings.Count(name, ".") < limit.Depth &&
			!slices.ContainsFunc(names, func(other string) bool {
				return strings.HasPrefix(name, other) && strings.HasPrefix(name[len(other):], ".")
			}) {
			path = strings.Split(name, ".")
		}
		t.root.add(path, i)
	}
	return t, nil
}

func (t *table) names() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return names
}

func (n *fieldNode) add(path []string, column int) {
	for _, name := range path {
		i := slices.IndexFunc(n.children, func(other *fieldNode) bool { return other.name == name })
		if i < 0 {
			i, n.children = len(n.children), append(n.children, &fieldNode{name: name})
		}
		n = n.children[i]
	}
	n.column = column
}

// fill builds a row's document from its cells. An empty cell gives no field.
func (t *table) fill(r *row, values []string) {
	r.doc = bsoncore.BuildDocument(nil, t.fields(r, &t.root, values))
}

func (t *table) fields(r *row, parent *fieldNode, values []string) []byte {
	fields := make([]byte, 0, 256)
	for _, b := range parent.children {
		if b.children != nil {
			if inner := t.fields(r, b, values); len(inner) > 0 {
				fields = appendField(fields, b.name, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: bsoncore.BuildDocument(nil, inner)})
			}
		} else if cell := values[b.column]; !t.columns[b.column].isEmpty(cell) {
			fields = appendField(fields, b.name, t.columns[b.column].read(r, cell, t.times))
		}
	}
	return fields
}
