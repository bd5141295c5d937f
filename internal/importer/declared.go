package importer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/client"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/mongoid"
)

// This file reads the CSV columns whose type the collection decides: the keys of a DynamoDB table and of its
// indexes, and the _id of a MongoDB collection.

// fetchIndexKeys returns the attributes that a table's indexes have as keys. An attribute's Type is empty if the
// server does not report it.
func fetchIndexKeys(ctx context.Context, c *client.Collection) (keys []dynamo.KeyAttribute, _ error) {
	indexes, err := c.Indexes(ctx)
	for _, x := range indexes {
		for i, name := range x.Fields {
			key := dynamo.KeyAttribute{Name: name}
			if i < len(x.Types) {
				key.Type = dynamo.Type(x.Types[i])
			}
			keys = append(keys, key)
		}
	}
	return keys, err
}

// declare gives each column that matches one of a DynamoDB table's key attributes the type of that attribute. It
// also changes the column's entry in names to the table's spelling. text has the columns that --text names.
func (t *table) declare(names []string, attributes []dynamo.KeyAttribute, text []string) error {
	for _, a := range attributes {
		i := findName(names, a.Name)
		if i < 0 {
			continue
		}
		c := t.columns[i]
		if a.Type == "" {
			c.indexed = true
			continue
		}
		if a.Type != dynamo.String && findName(text, a.Name) >= 0 {
			return fmt.Errorf("the table declares %.80q as %s; leave it out of --text", a.Name, a.Type)
		}
		names[i], c.declared = a.Name, a.Type
	}
	return nil
}

// decideIndexedType adjusts the inferred kind of a column that is the key of an index whose type the server has not
// reported. A DynamoDB key cannot be a date or a boolean, so such a column becomes text. A column of numbers keeps
// its kind, with a warning, since the table may declare it as text.
func (c *column) decideIndexedType() (remark string) {
	switch {
	case !c.indexed || c.declared != "":
	case c.kind == dates, c.kind == booleans:
		c.kind = texts
	case c.kind == numbers:
		return fmt.Sprintf("warning: the column %.80q is the key of an index, whose type the server does not report, and is read as numbers; "+
			"if the table declares it as S, give --text %.80q", c.name, c.name)
	}
	return ""
}

// declaredValue returns a cell as the type that the table declares.
func (c *column) declaredValue(cell string, times *timeReader) (bson.RawValue, error) {
	trimmed := strings.TrimSpace(cell)
	switch {
	case c.declared == dynamo.String:
		return textValue(cell), nil
	case c.declared == dynamo.Binary:
		return attribute(dynamo.Binary, trimmed)
	case isNumeric(trimmed):
		return readNumberAs(trimmed, c.decimal)
	}
	// DynamoDB's numbers include 007 and those of up to 38 digits, which other columns keep as text.
	v, err := attribute(dynamo.Number, trimmed)
	if err == nil || c.kind != deadlines {
		return v, err
	}
	t, err := times.parse(trimmed)
	if err != nil {
		return v, err
	}
	return secondsValue(t)
}

// attribute converts text to a DynamoDB value of a given type.
func attribute(kind dynamo.Type, text string) (bson.RawValue, error) {
	item, err := json.Marshal(map[string]map[dynamo.Type]string{"v": {kind: text}})
	var doc bson.Raw
	if err == nil {
		doc, err = dynamo.ParseItem(item)
	}
	if err != nil {
		needs := map[dynamo.Type]string{dynamo.Number: "a number of up to 38 digits", dynamo.Binary: "base64"}
		return bson.RawValue{}, fmt.Errorf("%.40q is not %s, and the table declares the type %s", text, needs[kind], kind)
	}
	return document.Field(doc, "v"), nil
}

// declaresText reports whether a table's attribute has to stay text.
func declaresText(attributes []dynamo.KeyAttribute, name string) bool {
	return slices.Contains(attributes, dynamo.KeyAttribute{Name: name, Type: dynamo.String})
}

// idValue returns the _id that a cell spells, if that is a whole number or an
// ObjectId. The cell alone decides, so that a row gets the same key in every file.
func idValue(cell string) (bson.RawValue, bool) {
	if strings.HasPrefix(cell, "=") { // mongoid.ID would read what follows "=" as JSON, but in a cell it is plain text.
		return bson.RawValue{}, false
	}
	whole := strings.TrimSuffix(cell, ".0") // Data-frame libraries write 7 as 7.0.
	id := mongoid.ID([]byte(whole))
	return id, id.IsNumber() || id.Type == bson.TypeObjectID && whole == cell
}
