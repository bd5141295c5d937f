package mql

import (
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

const maxStages = 100

// Stage is one stage of an aggregation pipeline.
type Stage struct {
	Name     string
	Argument bson.RawValue
}

// Stages is a pipeline that has been split into stages, whose arguments are not yet parsed.
type Stages []Stage

// Split takes an array of stages apart.
func Split(pipeline bson.RawValue) (Stages, error) {
	if value.Count(pipeline.Value) > maxStages {
		return nil, code.FailedToParse.Errorf("a pipeline has up to %d stages", maxStages)
	}
	return mapOrFail(value.Elements(pipeline), func(v bson.RawValue) (Stage, error) {
		if name, argument := value.First(v); argument.Type != 0 && value.Count(v.Value) == 1 {
			return Stage{name, argument}, nil
		}
		return Stage{}, code.Code(40323).Errorf("a stage of a pipeline is an object with one field")
	})
}

// Take removes the first stage and returns its document, if the stage has the given name. Otherwise it returns nil.
// It also leaves in place a stage whose argument is not a document, or is an empty one, so that the parser reports
// the error. An empty $match is valid, and is taken.
func (s *Stages) Take(name string) bson.Raw {
	if len(*s) == 0 || (*s)[0].Name != name {
		return nil
	}
	doc, _ := (*s)[0].Argument.DocumentOK()
	if doc == nil || name != "$match" && value.Count(doc) == 0 {
		return nil
	}
	*s = (*s)[1:]
	return doc
}

// MaxRows returns the most input rows that the stages will read, or 0 if they may read all of them.
func (s Stages) MaxRows() int64 {
	var skipped int64
	for _, stage := range s {
		switch n, _ := value.Whole(stage.Argument); {
		case n < 0 || n > math.MaxInt32:
			return 0
		case stage.Name == "$limit":
			return skipped + n
		case stage.Name == "$skip":
			skipped += n
		default:
			return 0
		}
	}
	return 0
}

// Counter recognizes a pipeline that only counts, as a driver's countDocuments sends. It returns a function that
// builds that pipeline's result from the count, or nil for any other pipeline.
func (s Stages) Counter() func(int64) bson.Raw {
	if len(s) != 1 {
		return nil
	}
	name, id := "", bson.RawValue{}
	if s[0].Name == "$count" {
		name, _ = s[0].Argument.StringValueOK()
	} else if spec, _ := s[0].Argument.DocumentOK(); s[0].Name == "$group" && value.Count(spec) == 2 {
		one := value.With("$sum", value.Int(1)).Value()
		if id = document.Field(spec, "_id"); document.Field(spec, "n").Equal(one) && (id.IsNumber() || id.Type == bson.TypeNull) {
			name = "n"
		}
	}
	if name == "" {
		return nil
	}
	return func(n int64) bson.Raw { return value.With("_id", id).Add(name, value.Int(n)).Raw() }
}

// splitArray splits the pipeline within a stage. A missing pipeline has no stages.
func splitArray(stage string, pipeline bson.RawValue) (Stages, error) {
	if pipeline.Type != bson.TypeArray && pipeline.Type != 0 {
		return nil, code.TypeMismatch.Errorf("a pipeline of %s is an array of stages", stage)
	}
	return Split(pipeline)
}

// Pipeline applies its stages to a Stream.
type Pipeline func(Stream, Run) Stream

// Pipeline parses stages.
func (p *Parser) Pipeline(stages Stages) (Pipeline, error) {
	parsed := make([]Pipeline, len(stages))
	for i, stage := range stages {
		var err error
		if parsed[i], err = p.stage(stage, stages[i+1:]); err != nil {
			return nil, err
		}
	}
	return func(s Stream, run Run) Stream {
		for _, open := range parsed {
			s = open(s, run)
		}
		return s
	}, nil
}

func (p *Parser) stage(s Stage, later Stages) (Pipeline, error) {
	switch s.Name {
	case "$sort":
		doc, _ := s.Argument.DocumentOK()
		sort, err := p.Sort(doc)
		if err == nil && len(sort) == 0 {
			err = code.Code(15976).Errorf("$sort takes an object with at least one field")
		}
		return Sorting{Sort: sort, MaxRows: later.MaxRows()}.Open, err
	case "$skip", "$limit":
		n, ok := value.Whole(s.Argument)
		switch {
		case s.Name == "$skip" && ok && n >= 0:
			return func(in Stream, _ Run) Stream { return in.Window(n, 0) }, nil
		case ok && n > 0:
			return func(in Stream, _ Run) Stream { return in.Window(0, n) }, nil
		}
		return nil, code.Code(15958).Errorf("$skip takes a whole number from 0, and $limit one from 1")
	case "$group":
		return p.group(s.Argument)
	case "$count":
		return p.count(s.Argument)
	case "$sortByCount":
		return p.Pipeline(Stages{countingGroup(s.Argument, "count"), {"$sort", value.With("count", value.Int(-1)).Value()}})
	case "$bucket":
		return p.bucket(s.Argument)
	case "$unwind":
		return parseUnwind(s.Argument)
	case "$sample":
		return parseSample(s.Argument)
	case "$facet":
		return p.facet(s.Argument)
	case "$lookup":
		return p.lookup(s.Argument)
	case "$unionWith":
		return p.union(s.Argument)
	case "$collStats", "$indexStats", "$currentOp":
		return nil, code.Code(40602).Errorf("%s can only be the first stage of a whole pipeline", s.Name)
	case "$out", "$merge":
		return nil, code.Code(40601).Errorf("%s can only be the last stage of a whole pipeline", s.Name)
	}
	reshape, err := p.reshape(s)
	return func(in Stream, _ Run) Stream { return in.Map(reshape) }, err
}
