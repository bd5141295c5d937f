package mongodb

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// explainedFilters has, for each command that can be explained, the field that selects its documents.
var explainedFilters = map[string]string{"find": "filter", "count": "query", "distinct": "query", "aggregate": "pipeline"}

// explain replies with the plan that a read would use. It does not run the read.
func explain(c *call) (*value.Doc, error) {
	c.ignore("verbosity")
	name, subject := value.First(c.subject)
	selects, known := explainedFilters[name]
	if !known {
		return nil, code.Unsupported("explain, other than of find, count, distinct and aggregate")
	}
	spec, affectPlan := newArguments(name, c.subject.Value), []string{selects, "hint", "collation", "let"}
	if name == "find" {
		affectPlan = append(affectPlan, "sort")
	}
	// Move these fields of the explained command to the call's own arguments, where the code below reads them.
	for _, name := range affectPlan {
		if v := spec.take(name); v.Type != 0 {
			c.left = append(c.left, argument{[]byte(name), v})
		}
	}
	c.fail(spec.err)
	if c.subject = subject; name == "aggregate" {
		return c.explainPipeline()
	}
	s, err := c.source(c.queryParser(), c.object(selects), c.object("sort"))
	if err != nil {
		return nil, err
	}
	defer s.memory.Close()
	return c.describePlan(s)
}

// explainPipeline returns the plan of a pipeline's leading $match and $sort, and then its other stages as given.
func (c *call) explainPipeline() (*value.Doc, error) {
	c.require("pipeline")
	p, bypassValidation := c.queryParser(), c.flag("bypassDocumentValidation")
	stages, err := mql.Split(c.typed("pipeline", bson.TypeArray))
	if err != nil {
		return nil, err
	}
	if c.subject.IsNumber() || stages.HasReport() || len(stages) > 0 && stages[0].Name == "$changeStream" {
		return nil, code.Unsupported("explain of a pipeline that does not read a collection's documents")
	}
	later := stages
	later.Take("$match")
	later.Take("$sort")
	if _, err := c.takeOutput(p, &stages, bypassValidation); err != nil {
		return nil, err
	}
	root, _, err := c.openPipeline(p, stages) // This only validates the stages. None of them runs, because no result is read.
	if err != nil {
		return nil, err
	}
	defer root.memory.Close()
	plan, err := c.describePlan(root)
	if err != nil || len(later) == 0 {
		return plan, err
	}
	var described value.List
	described.Add(value.With("$cursor", plan.Value()).Value())
	for _, stage := range later {
		described.Add(value.With(stage.Name, stage.Argument).Value())
	}
	return value.With("stages", described.Value()), nil
}

// describePlan returns the field queryPlanner for a source.
func (c *call) describePlan(s *source) (*value.Doc, error) {
	var plan *value.Doc
	err := s.read(c.ctx, func(r *query.Reader) error {
		scan, ordered, err := s.plan(r, s.sort)
		var path query.Explanation
		if s.listed {
			path.Index = query.IDIndex
		} else if err == nil && r.Settings(s.collection) != nil {
			path, err = r.Explain(scan)
		}
		if path.Index == index.Natural {
			path.Index = ""
		}
		plan = describePath(path)
		if len(s.sort) > 0 && !ordered {
			plan = value.With("stage", value.Text("SORT")).Add("inputStage", plan.Value())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return value.With("queryPlanner", value.With("namespace", value.Text(s.collection)).Add("winningPlan", plan.Value()).Add("rejectedPlans", value.Array()).Value()), nil
}

// describePath returns the stages of explain that find the documents.
func describePath(path query.Explanation) *value.Doc {
	indexScan := func(name string) bson.RawValue {
		return value.With("stage", value.Text("IXSCAN")).Add("indexName", value.Text(name)).Value()
	}
	fetch := value.With("stage", value.Text("FETCH"))
	switch {
	case len(path.Branches) > 0:
		var branches value.List
		for _, name := range path.Branches {
			branches.Add(indexScan(name))
		}
		return fetch.Add("inputStage", value.With("stage", value.Text("OR")).Add("inputStages", branches.Value()).Value())
	case path.Index != "":
		return fetch.Add("inputStage", indexScan(path.Index))
	}
	return value.With("stage", value.Text("COLLSCAN"))
}
