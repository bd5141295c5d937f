package filter

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
)

// Term is one thing that every document that matches a filter satisfies.
type Term struct {
	// Path is empty for an operator that joins filters, such as $or.
	Path string
	// Operator is $eq for a plain value, and $regex for a pattern.
	Operator string
	Argument bson.RawValue
}

// Terms takes the filter apart. A document matches if and only if it satisfies them all.
func (f *Filter) Terms() []Term { return appendTerms(nil, f.source) }

func appendTerms(terms []Term, query bson.Raw) []Term {
	for name, v := range document.Fields(query) {
		switch path := string(name); {
		case path == "$comment":
		case path == "$and":
			for _, part := range document.Fields(v.Value) {
				terms = appendTerms(terms, part.Value)
			}
		case isOperator(name):
			terms = append(terms, Term{Operator: path, Argument: v})
		default:
			terms = appendCondition(terms, path, v)
		}
	}
	return terms
}

func appendCondition(terms []Term, path string, v bson.RawValue) []Term {
	switch {
	case v.Type == bson.TypeRegex:
		return append(terms, Term{path, "$regex", v})
	case firstOperator(v) == "":
		return append(terms, Term{path, "$eq", v})
	}
	for name, argument := range document.Fields(v.Value) {
		switch operator := string(name); {
		case operator == "$options":
		case operator == "$regex":
			terms = append(terms, Term{path, operator, v}) // With its options.
		case operator == "$all" && document.Field(argument.Value, "0").Type != 0:
			for _, element := range document.Fields(argument.Value) {
				terms = appendCondition(terms, path, element)
			}
		default:
			terms = append(terms, Term{path, operator, argument})
		}
	}
	return terms
}

// Values gives visit each value that an operator at a path would look at, until
// it returns false. A missing one has Type 0. An array at the path's end is given whole.
func Values(doc bson.Raw, path []string, work *Work, visit func(bson.RawValue) bool) error {
	testAtPath(work, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, path, func(_ *Work, v bson.RawValue) bool { return !visit(v) })
	if !work.spend(0) {
		return errTooCostly
	}
	return nil
}
