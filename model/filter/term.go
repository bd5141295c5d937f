package filter

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/collation"
	"github.com/lapse/lapse/model/document"
)

// Term is one of the conditions that a filter joins with AND.
type Term struct {
	// Path is empty for an operator that joins filters, such as $or.
	Path string
	// Operator is $eq for a plain value, and $regex for a pattern.
	Operator string
	Argument bson.RawValue
}

// AllTerms splits the filter into the terms that it joins with AND. A document matches if and only if it
// satisfies them all, under the filter's collation.
func (f *Filter) AllTerms() []Term { return appendTerms(nil, f.source) }

// Terms returns the terms that hold when strings are compared by their bytes. Without a collation, that is all of them.
func (f *Filter) Terms() []Term {
	if f.collation == nil {
		return f.AllTerms()
	}
	return slices.DeleteFunc(f.AllTerms(), Term.HasText)
}

// HasText reports whether the term is about strings, in which case only an index with the filter's collation
// can serve it.
func (t Term) HasText() bool { return t.Operator == "$regex" || collation.HasText(t.Argument) }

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
			// Each element is a term. An empty $all matches nothing, so it has to stay a term of its own.
			for _, element := range document.Fields(argument.Value) {
				terms = appendCondition(terms, path, element)
			}
		default:
			terms = append(terms, Term{path, operator, argument})
		}
	}
	return terms
}

// Values calls visit with each value that an operator at a path would test, until visit returns false.
// A missing value has Type 0. An array at the path's end is given whole.
func Values(doc bson.Raw, path []string, work *Work, visit func(bson.RawValue) bool) error {
	testAtPath(work, bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}, path, func(_ *Work, v bson.RawValue) bool { return !visit(v) })
	if !work.spend(0) {
		return errTooCostly
	}
	return nil
}
