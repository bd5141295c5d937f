package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

func aggregate(c *call) (*value.Doc, error) {
	c.ignore("allowDiskUse")
	if c.flag("explain") {
		c.ignore("cursor")
		return c.explainPipeline()
	}
	c.require("pipeline", "cursor")
	size, p, unchecked := c.batchSize(), c.queryParser(), c.flag("bypassDocumentValidation")
	stages, err := mql.Split(c.typed("pipeline", bson.TypeArray))
	if err != nil {
		return nil, err
	}
	if len(stages) > 0 && stages[0].Name == "$changeStream" {
		return c.watch(p, stages, size)
	}
	store, err := c.takeOutput(p, &stages, unchecked)
	if err != nil {
		return nil, err
	}
	root, rows, err := c.openPipeline(p, stages)
	if err != nil {
		return nil, err
	}
	if store == nil {
		return c.answer(root.pipelineCursor(rows), size)
	}
	defer root.memory.Close()
	if err := store(rows); err != nil {
		return nil, err
	}
	return c.answerWith(root.collection, nil, size)
}

// openPipeline finishes reading the arguments, and returns the results of a pipeline. root is the source of the
// collection that the command names. root.memory accounts for the memory of the whole pipeline, and the caller must
// close it.
func (c *call) openPipeline(p *mql.Parser, stages mql.Stages) (root *source, rows mql.Stream, err error) {
	p.Query = func(p *mql.Parser, name string, stages mql.Stages) (mql.Stream, error) {
		return c.openJoined(root, p, name, stages)
	}
	switch {
	case stages.HasReport():
		return c.openReport(p, stages)
	case c.subject.IsNumber() && stages.HasDocuments():
		root = &source{selection: &selection{collection: c.db + ".$cmd.aggregate"}, node: c.Node, memory: c.openAccount()}
		if err = c.done(); err == nil {
			rows, err = p.Documents(stages, root.memory)
		}
		return root, rows, err
	case c.subject.IsNumber():
		return nil, nil, code.Unsupported("a pipeline on a whole database, other than $changeStream, $currentOp and $documents; name a collection")
	}
	match := stages.Take("$match")
	if root, err = c.source(p, match, stages.Take("$sort")); err != nil {
		return nil, nil, err
	}
	rows, err = root.runStages(p, stages)
	return root, rows, err
}

// openReport is openPipeline for a pipeline whose first stage describes a collection or the member.
func (c *call) openReport(p *mql.Parser, stages mql.Stages) (root *source, rows mql.Stream, err error) {
	first := stages[0]
	switch {
	case c.inTransaction:
		return nil, nil, code.OperationNotSupportedInTransaction.Errorf("%s cannot be used in a transaction", first.Name)
	case first.Argument.Type != bson.TypeEmbeddedDocument:
		return nil, nil, code.TypeMismatch.Errorf("%s takes an object", first.Name)
	}
	var docs []bson.Raw
	spec := newArguments(first.Name, first.Argument.Value)
	root = &source{selection: &selection{collection: c.db + ".$cmd.aggregate"}, node: c.Node}
	if first.Name == "$currentOp" {
		docs, root.reportNeed, err = c.currentOpStage(spec)
	} else if root.collection, err = c.collection(); err == nil {
		report := c.collStatsStage
		if first.Name == "$indexStats" {
			report = c.indexStatsStage
		}
		root.reportNeed = access.Read(root.collection)
		docs, err = report(root.collection, spec)
	}
	if err != nil {
		return nil, nil, err
	}
	root.memory = c.openAccount()
	rows, err = p.Report(docs, stages[1:], root.memory)
	return root, rows, err
}

// runStages returns the results of running stages on the source's documents. If the stages do nothing but count
// documents, it gets the number from source.count, and does not run them.
func (s *source) runStages(p *mql.Parser, stages mql.Stages) (mql.Stream, error) {
	pipeline, err := p.Pipeline(stages)
	if err != nil {
		return nil, err
	}
	result := stages.Counter()
	if result == nil {
		return pipeline(s.open(stages.MaxRows())), nil
	}
	return mql.Deferred(func(ctx context.Context) (mql.Stream, error) {
		n, err := s.count(ctx)
		if n == 0 {
			return mql.Rows(nil), err
		}
		return mql.Rows([]*mql.Row{{Doc: result(n)}}), err
	}), nil
}

// openJoined returns the results of stages on another collection, for a $lookup or a $unionWith within the pipeline of
// root. It may be called during a later getMore, so it must not use the context of the command that opened the cursor.
func (c *call) openJoined(root *source, p *mql.Parser, name string, stages mql.Stages) (mql.Stream, error) {
	collection, err := c.qualify(c.db, name)
	if err != nil {
		return nil, err
	}
	s := &source{node: root.node, txn: c.txn, memory: root.memory, batch: root.batch}
	if s.selection, err = newSelection(p, collection, stages.Take("$match")); err != nil {
		return nil, err
	}
	if s.sort, err = p.Sort(stages.Take("$sort")); err != nil {
		return nil, err
	}
	rows, err := s.runStages(p, stages)
	return func(ctx context.Context) (*mql.Row, error) {
		// Only root's endBatch is called when a reply is sent. Call that of s once for each reply that s has missed,
		// which drops what s has read ahead.
		for s.batch < root.batch {
			s.endBatch()
		}
		row, err := rows(ctx)
		if row == nil || err != nil {
			return nil, err
		}
		return s.asJoined(row), nil
	}, err
}

// pipelineCursor returns a cursor over the results of a pipeline.
func (s *source) pipelineCursor(rows mql.Stream) *cursor {
	open := s.cursor(s.current(rows))
	if s.filter == nil { // The pipeline begins with $documents or with a report.
		open.need = s.reportNeed
	}
	return open
}
