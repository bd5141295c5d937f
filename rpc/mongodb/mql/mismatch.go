package mql

import (
	"cmp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// maxMismatchBytes bounds the size of the result of ExplainMismatch.
const maxMismatchBytes = 16 << 10

// ExplainMismatch says why a document does not match the filter spec, which must be valid. The result has the form of
// the details in the errInfo of a failed validation. It is missing if no term can be blamed.
func (p *Parser) ExplainMismatch(spec, doc bson.Raw) bson.RawValue {
	var failed []bson.RawValue
	var details bson.RawValue
	position := int64(0)
	for name, v := range document.Fields(spec) {
		if one := p.explainTerm(string(name), v, doc); one != nil {
			details = one.Value()
			failed = append(failed, value.With("index", value.Int(position)).Add("details", details).Value())
		}
		position++
	}
	if position > 1 && failed != nil {
		details = value.With("operatorName", value.Text("$and")).Add("clausesNotSatisfied", listed(failed)).Value()
	}
	if len(details.Value) > maxMismatchBytes {
		return value.With("note", value.Text("detailed error was too large")).Value()
	}
	return details
}

// explainTerm returns nil if the document satisfies the term.
func (p *Parser) explainTerm(name string, v bson.RawValue, doc bson.Raw) *value.Doc {
	term := value.With(name, v)
	f, err := p.Filter(term.Raw())
	if err != nil {
		return nil
	}
	if matched, _ := f.Match(doc); matched { // An error counts as a mismatch.
		return nil
	}
	if name == "$jsonSchema" {
		violations, _ := p.schema(v) // This cannot fail, since p.Filter has just parsed the schema.
		return value.With("operatorName", value.Text(name)).Add("title", quoted(document.Field(v.Value, "title"))).
			Add("schemaRulesNotSatisfied", listed(violations(expr.NewScope(doc), value.Object(doc))))
	}
	operator, reason := cmp.Or(value.Operator(v), "$eq"), "comparison failed"
	if strings.HasPrefix(name, "$") {
		operator, reason = name, "expression did not match"
	} else if !document.Has(doc, name) {
		reason = "field was missing"
	}
	return value.With("operatorName", value.Text(operator)).Add("specifiedAs", quoted(term.Value())).Add("reason", value.Text(reason))
}
