package mql

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/expr"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// This file has the stages that read another collection.

// maxNesting bounds how deeply pipelines can be nested in the stages of other pipelines.
const maxNesting = 20

// subpipeline is a pipeline within $lookup or $unionWith.
type subpipeline struct {
	outer *Parser
	// collection is empty if the first stage is $documents.
	collection string
	stages     Stages
}

func (p *Parser) subpipeline(stage string, collection, pipeline bson.RawValue) (s subpipeline, err error) {
	if s.stages, err = splitArray(stage, pipeline); err != nil {
		return s, err
	}
	s.outer = p
	s.collection, _ = collection.StringValueOK()
	switch {
	case p.Query == nil:
		return s, code.Unsupported("the pipeline stage %s here", stage)
	case p.nesting == maxNesting:
		return s, code.Code(232).Errorf("pipelines can be nested up to %d deep", maxNesting)
	case s.collection == "" && (collection.Type != 0 || !s.stages.HasDocuments()):
		return s, code.FailedToParse.Errorf("%s takes the name of a collection of the same database, or a pipeline that begins with $documents", stage)
	}
	return s, nil
}

// parser returns a parser for the stages, with the given values for their variables.
func (s subpipeline) parser(variables map[string]bson.RawValue) *Parser {
	p := *s.outer
	p.Parser, p.nesting = expr.Parser{Now: p.Now, Variables: variables, Collation: p.Collation}, p.nesting+1
	return &p
}

// check parses the stages, so that a mistake in them is found even if they are never run.
func (s subpipeline) check(variables map[string]bson.RawValue) error {
	p := s.parser(variables)
	_, err := s.open(p, nil, nil)
	return cmp.Or(err, s.outer.CountPatterns(p.PatternWork()))
}

// open parses the stages, and returns their results. If match is not nil, it is added as a $match before the
// stages, or after a leading $documents.
func (s subpipeline) open(p *Parser, match bson.Raw, memory *Account) (Stream, error) {
	stages, filterAt := s.stages, 0
	if s.collection == "" {
		filterAt = 1
	}
	if match != nil {
		stages = slices.Insert(slices.Clone(stages), filterAt, Stage{"$match", value.Object(match)})
	}
	if s.collection == "" {
		return p.Documents(stages, memory)
	}
	return p.Query(p, s.collection, stages)
}

// HasDocuments reports whether the first stage is $documents, so that the pipeline needs no collection.
func (s Stages) HasDocuments() bool { return len(s) > 0 && s[0].Name == "$documents" }

// Documents returns the results of a pipeline that begins with $documents.
func (p *Parser) Documents(stages Stages, memory *Account) (Stream, error) {
	e, err := p.Parse(stages[0].Argument)
	if err != nil {
		return nil, err
	}
	pipeline, err := p.Pipeline(stages[1:])
	if err != nil {
		return nil, err
	}
	documents := Deferred(func(context.Context) (Stream, error) {
		array, err := e.Evaluate(nil)
		var rows []*Row
		for _, v := range value.Elements(array) {
			if doc, isObject := v.DocumentOK(); isObject {
				rows = append(rows, &Row{Doc: doc})
			}
		}
		if err == nil && (array.Type != bson.TypeArray || len(rows) != value.Count(array.Value)) {
			err = code.Code(5858203).Errorf("$documents takes an array of objects")
		}
		return Rows(rows), cmp.Or(err, memory.Take(len(array.Value)+rowOverhead*len(rows)))
	})
	return pipeline(documents, withoutRecords(memory)), nil
}

func (p *Parser) union(v bson.RawValue) (_ Pipeline, err error) {
	given := []bson.RawValue{v, {}}
	if v.Type != bson.TypeString {
		if given, err = expr.Arguments("$unionWith", v, 0, "coll", "pipeline"); err != nil {
			return nil, err
		}
	}
	other, err := p.subpipeline("$unionWith", given[0], given[1])
	if err == nil {
		err = other.check(p.Variables)
	}
	return func(in Stream, run Run) Stream {
		var others Stream
		return func(ctx context.Context) (row *Row, err error) {
			if others == nil {
				if row, err = in(ctx); row != nil || err != nil {
					return row, err
				}
				if others, err = other.open(other.parser(p.Variables), nil, run.Memory); err != nil {
					return nil, err
				}
			}
			return others(ctx)
		}
	}, err
}

// join is a parsed $lookup stage.
type join struct {
	subpipeline
	as        []string
	variables func(bson.Raw) (map[string]bson.RawValue, error)
	// localPath is nil unless the join is by the equality of two fields.
	localPath    []string
	foreignField string
}

func (p *Parser) lookup(v bson.RawValue) (Pipeline, error) {
	given, err := expr.Arguments("$lookup", v, 1, "as", "from", "localField", "foreignField", "let", "pipeline")
	if err != nil {
		return nil, err
	}
	as, _ := given[0].StringValueOK()
	local, byFields := given[2].StringValueOK()
	definitions, isObject := given[4].DocumentOK()
	var j join
	if j.foreignField, _ = given[3].StringValueOK(); !byFields && (given[2].Type != 0 || given[3].Type != 0 || given[5].Type == 0) || given[4].Type != 0 && !isObject {
		return nil, code.FailedToParse.Errorf("$lookup takes a localField and a foreignField, or a pipeline and perhaps an object let, or both")
	}
	var errs [5]error
	j.as, errs[0] = Path(as)
	j.subpipeline, errs[1] = p.subpipeline("$lookup", given[1], given[5])
	j.variables, errs[2] = p.Definitions(definitions)
	if byFields {
		j.localPath, errs[3] = Path(local)
		_, errs[4] = Path(j.foreignField)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	// The pipeline is parsed again for each row, with that row's values of the variables. Here it is only
	// checked, with null for each of those variables.
	placeholders := map[string]bson.RawValue{}
	maps.Copy(placeholders, p.Variables)
	for name := range document.Fields(definitions) {
		placeholders[string(name)] = value.Null
	}
	return j.open, j.check(placeholders)
}

func (j join) open(in Stream, run Run) Stream {
	return func(ctx context.Context) (*Row, error) {
		row, err := in(ctx)
		if row == nil || err != nil {
			return nil, err
		}
		return row, j.extend(ctx, row, run.Memory)
	}
}

// extend adds to a row's document, at the path j.as, the array of documents that the $lookup finds for it.
func (j join) extend(ctx context.Context, row *Row, memory *Account) error {
	variables, err := j.variables(row.Doc)
	if err != nil {
		return err
	}
	// The memory that is taken for this row's join is given back once the row is complete.
	before := memory.Used()
	defer func() { memory.Give(memory.Used() - before) }()
	if err := memory.Take(row.Size()); err != nil {
		return err
	}
	others, err := j.subpipeline.open(j.parser(variables), j.equality(row.Doc), memory)
	if err != nil {
		return err
	}
	var results value.List
	row.Joined, row.lookup = slices.Clip(row.Joined), &lookupResult{j.as, []int{len(row.Joined)}}
	if err := others.Each(ctx, func(other *Row) error {
		row.Joined = append(row.Joined, other.Joined...)
		row.lookup.bounds = append(row.lookup.bounds, len(row.Joined))
		return cmp.Or(appendResult(&results, other, memory), memory.Take(joinedSize(other.Joined)))
	}); err != nil {
		return err
	}
	if row.Doc, row.Derived = replaced(row.Doc, j.as, results.Value()), true; len(row.Doc) > value.Largest {
		return value.ErrTooLarge
	}
	return nil
}

// equality returns the filter that matches the documents whose foreignField equals one of the values of doc's
// localField. It returns nil if the $lookup has no localField.
func (j join) equality(doc bson.Raw) bson.Raw {
	if j.localPath == nil {
		return nil
	}
	var values value.List
	var branches []bson.RawValue
	matching := func(operator string, argument bson.RawValue) bson.RawValue {
		return value.With(j.foreignField, value.With(operator, argument).Value()).Value()
	}
	for _, v := range localValues(value.Object(doc), j.localPath, nil) {
		// Within $in, a pattern would be matched, and an object that begins with $ would be taken for an operator.
		if v.Type == bson.TypeRegex || value.Operator(v) != "" {
			branches = append(branches, matching("$eq", v))
		} else {
			values.Add(v)
		}
	}
	// A document without a local value joins those whose foreign field is null or missing.
	if values.Len() == 0 && branches == nil {
		values.Add(value.Null)
	}
	if branches == nil {
		return matching("$in", values.Value()).Value
	}
	return value.With("$or", value.Array(append(branches, matching("$in", values.Value()))...)).Raw()
}

// localValues appends to values the values at a path in v. If the path ends at an array, each element is
// appended separately.
func localValues(v bson.RawValue, path []string, values []bson.RawValue) []bson.RawValue {
	switch {
	case len(path) == 0 && v.Type == bson.TypeArray:
		return append(values, value.Elements(v)...)
	case len(path) == 0 && v.Type != 0:
		return append(values, v)
	case v.Type == bson.TypeEmbeddedDocument, v.Type == bson.TypeArray && document.Field(v.Value, path[0]).Type != 0:
		return localValues(document.Field(v.Value, path[0]), path[1:], values)
	}
	for _, element := range value.Elements(v) {
		if element.Type == bson.TypeEmbeddedDocument {
			values = localValues(element, path, values)
		}
	}
	return values
}
