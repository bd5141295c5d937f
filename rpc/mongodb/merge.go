package mongodb

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/update"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// merge is a parsed $merge stage.
type merge struct {
	*call
	parser           *mql.Parser
	collection       string
	bypassValidation bool
	// on has the sorted fields that are used to match a result of the pipeline with a document of the target
	// collection.
	on []string
	// whenMatched is the pipeline that updates the matching document. It is the zero value for whenMatched:
	// "fail". let computes that pipeline's variables, such as $$new, from a result.
	whenMatched    bson.RawValue
	let            func(bson.Raw) (map[string]bson.RawValue, error)
	whenNotMatched string
}

func (c *call) parseMerge(p *mql.Parser, v bson.RawValue, bypassValidation bool) (m *merge, err error) {
	doc, isObject := v.DocumentOK()
	if !isObject {
		doc = value.With("into", v).Raw()
	}
	a := newArguments("$merge", doc)
	a.require("into")
	m = &merge{call: c, parser: p, bypassValidation: bypassValidation, whenNotMatched: a.choice("whenNotMatched", "insert", "insert", "discard", "fail")}
	into, on, let := a.take("into"), a.typed("on", bson.TypeString, bson.TypeArray), a.object("let")
	m.whenMatched = a.typed("whenMatched", bson.TypeString, bson.TypeArray)
	if err := a.done(); err != nil {
		return m, err
	}
	if m.collection, err = c.outputCollection("$merge.into", into); err != nil {
		return m, err
	}
	if m.on, err = mergeFields(on); err != nil {
		return m, err
	}
	if mode, _ := m.whenMatched.StringValueOK(); m.whenMatched.Type != bson.TypeArray {
		newRoot, known := map[string]bson.RawValue{
			"merge": value.With("$mergeObjects", value.Texts("$$ROOT", "$$new")).Value(), "replace": value.Text("$$new"), "keepExisting": value.Text("$$ROOT"), "fail": {},
		}[cmp.Or(mode, "merge")]
		if !known || let != nil || m.whenNotMatched != "insert" && (mode == "fail" || mode == "keepExisting") {
			return m, code.Code(51189).Errorf("whenMatched is merge, replace, or a pipeline, which may have a let; or keepExisting or fail, if whenNotMatched is insert")
		}
		if m.whenMatched = newRoot; newRoot.Type != 0 {
			m.whenMatched = value.Array(value.With("$replaceWith", newRoot).Value())
		}
	}
	m.let, err = p.Definitions(value.With("new", value.Text("$$ROOT")).Extend(let).Raw())
	return m, err
}

func mergeFields(on bson.RawValue) (fields []string, _ error) {
	names := value.Elements(on)
	if on.Type != bson.TypeArray {
		names = []bson.RawValue{on}
	}
	for _, v := range names {
		name, _ := v.StringValueOK()
		if v.Type == 0 {
			name = "_id"
		}
		if _, err := expr.Path(name); err != nil {
			return nil, err
		}
		fields = append(fields, name)
	}
	if slices.Sort(fields); len(fields) == 0 {
		return nil, code.Code(51187).Errorf("the option on of $merge names at least one field")
	}
	return fields, nil
}

func (m *merge) store(rows mql.Stream) error {
	t, err := m.inspect(m.collection)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(t.indexes(), func(x indexSpec) bool {
		isUnique := x.name == idIndex.name || x.unique && x.when == nil && x.collation.Equal(m.parser.Collation)
		return isUnique && slices.Equal(slices.Sorted(slices.Values(x.fields())), m.on)
	}) {
		return code.Code(51183).Errorf("%s needs a unique index on the fields that $merge joins on", m.collection)
	}
	var mustMatch error
	if m.whenNotMatched == "fail" {
		mustMatch = code.Code(13113).Errorf("$merge could not find a matching document in %s for at least one result", m.collection)
	}
	return m.writeRows(m.collection, rows, m.bypassValidation, mustMatch, func(row *mql.Row) (*statement, error) {
		s, err := m.statement(row.Doc)
		if err == nil {
			s.origins = m.originsOf(row)
		}
		return s, err
	})
}

// originsOf returns the records of the target collection that a result has been computed from, as far as its row tells.
func (m *merge) originsOf(row *mql.Row) []mql.JoinedRecord {
	origins := slices.DeleteFunc(slices.Clone(row.Joined), func(j mql.JoinedRecord) bool { return j.Collection != m.collection })
	if row.Key != nil && m.startsFrom(m.collection) {
		origins = append(origins, mql.JoinedRecord{Key: row.Key, Created: row.Created, Expiring: row.Expiring})
	}
	return origins
}

// isStale reports whether a $merge is about to write a record back under its own key, although the record has expired or
// been removed since the pipeline read it. It fails if only a field has expired. present is the record that is there now,
// or nil.
func (s *statement) isStale(key []byte, present *pb.Record) (bool, error) {
	for _, origin := range s.origins {
		switch {
		case !bytes.Equal(origin.Key, key):
		case present.GetCreatedRevision() != origin.Created:
			return true, nil
		case len(origin.Expiring) > 0 && (!present.Document || !document.HasAll(present.Body, origin.Expiring)):
			return true, code.QueryPlanKilled.Errorf("a field has expired since this pipeline read it; run it again")
		}
	}
	return false, nil
}

// statement returns the statement that writes one result of the pipeline to the target collection.
func (m *merge) statement(result bson.Raw) (s *statement, err error) {
	if slices.Contains(m.on, "_id") && document.Field(result, "_id").Type == 0 {
		result = value.WithID(value.ObjectID(bson.NewObjectID()), result)
	}
	if m.whenMatched.Type == 0 {
		return insertion(result)
	}
	var match value.Doc
	for _, field := range m.on {
		v, _ := result.LookupErr(strings.Split(field, ".")...) // If the lookup fails, v is the zero value, which is refused below.
		if value.Nullish(v) || v.Type == bson.TypeArray {
			return nil, code.Code(51132).Errorf("$merge joins on %.80q, which cannot be missing, null or an array", field)
		}
		match.Add(field, value.With("$eq", v).Value())
	}
	// Each statement gets its own parser, so that the limit on the size of regular expressions applies to each
	// statement, and not to their total.
	p := mql.NewParser(m.parser.Now)
	if p.Variables, err = m.let(result); err != nil {
		return nil, err
	}
	// A match by _id alone uses no collation, since the index of _id has none. The update below always uses the
	// collation.
	if !slices.Equal(m.on, idIndex.fields()) {
		p.Collation = m.parser.Collation
	}
	s = &statement{upsert: m.whenNotMatched == "insert", upserted: result, lockKey: match.Raw()}
	if s.selection, err = newSelection(p, m.collection, match.Raw()); err != nil {
		return nil, err
	}
	s.key, p.Collation = s.onlyKey(), m.parser.Collation
	s.update, err = update.Parse(p, m.whenMatched, nil, s.filter)
	return s, err
}
