package dynamodb

import (
	"cmp"
	"math"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/dynamo/expression"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/pb"
)

// A page ends once it has read pageBytes, as in DynamoDB. An index may project little of each item, so a page also
// ends once the whole items that it has loaded come to pageLoadedBytes. It ends too once evaluating its filter has
// handled pageWork bytes (see expression.Work).
const pageBytes, pageLoadedBytes, pageWork = 1 << 20, 16 << 20, limit.FilterWork / 2

const (
	allAttributes = "ALL_ATTRIBUTES"
	allProjected  = "ALL_PROJECTED_ATTRIBUTES"
	specific      = "SPECIFIC_ATTRIBUTES"
	countOnly     = "COUNT"
)

// paging is the parameters that Query and Scan share.
type paging struct {
	TableName         tableName
	IndexName, Select string
	Limit             *int
	ExclusiveStartKey dynamo.Item
	ConsistentRead    bool

	FilterExpression, ProjectionExpression *string
	placeholders
	AttributesToGet     []string
	ConditionalOperator string
	metering
}

// pager reads one page.
type pager struct {
	*paging
	maxItems   int
	filter     *expression.Condition
	projection *expression.Projection
	// segment is nil unless this is a parallel scan.
	segment *segment
}

// pager parses the parameters. legacy is the older form of filter, QueryFilter or ScanFilter, and legacyName says
// which. It closes the scope, so the caller must parse its own expressions first.
func (in *paging) pager(scope *expression.Scope, legacyName string, legacy map[string]expression.Comparison) (*pager, error) {
	p := &pager{
		paging:     in,
		filter:     cmp.Or(scope.Condition("FilterExpression", in.FilterExpression), scope.Comparisons(legacyName, legacy, in.ConditionalOperator)),
		projection: cmp.Or(scope.Projection(in.ProjectionExpression), scope.AttributesToGet(in.AttributesToGet)),
	}
	var err error
	p.maxItems, err = limitOf(in.Limit, math.MaxInt32)
	switch err = cmp.Or(err, scope.Close(), in.check(), oneOf("Select", in.Select, allAttributes, allProjected, specific, countOnly)); {
	case err != nil:
		return nil, err
	case in.Select != "" && (in.Select == specific) != (p.projection != nil):
		return nil, dynamo.Invalid("a ProjectionExpression or AttributesToGet goes with the Select %s, which needs one", specific)
	case in.Select == allProjected && in.IndexName == "":
		return nil, dynamo.Invalid("%s can be used only when reading an index", allProjected)
	}
	return p, nil
}

// open returns the table or index to read. On a global index it refuses a consistent read, and a request for
// attributes that the index does not project. Lapse could serve both, but DynamoDB refuses them.
func (p *pager) open(r *query.Reader, t *table) (*source, error) {
	s, err := t.source(r, p.IndexName)
	switch {
	case err != nil || !s.global:
		return s, err
	case p.ConsistentRead:
		return nil, dynamo.Invalid("Consistent reads are not supported on global secondary indexes")
	case s.projected == nil:
		return s, nil
	case p.Select == allAttributes:
		return nil, invalidParameter("Select type %s is not supported for global secondary index %s because its projection type is not ALL", allAttributes, s.index)
	}
	for _, name := range p.projection.Attributes() {
		if !s.projected[name] {
			return nil, invalidParameter("Global secondary index %s does not project [%.255s]", s.index, name)
		}
	}
	return s, nil
}

type page struct {
	Items               []dynamo.Item
	Count, ScannedCount *int
	LastEvaluatedKey    dynamo.Item
	ConsumedCapacity    *consumed
}

// page reads one page of a range, starting after the ExclusiveStartKey. A page always ends at a live item, so that
// LastEvaluatedKey never reveals the key of an expired item.
func (c *call) page(r *query.Reader, p *pager, s *source, span query.Range) (*page, error) {
	out := &page{Count: new(0), ScannedCount: new(0)}
	if p.Select != countOnly {
		out.Items = []dynamo.Item{}
	}
	var (
		size, loaded int
		work         expression.Work
		failed       error
	)
	visit := func(key []byte, record *pb.StoredRecord) bool {
		item := s.itemIn(key, record)
		if item == nil {
			return true
		}
		if loaded += len(item); p.segment.has(item) {
			var read int
			read, failed = p.take(out, s, item, &work)
			size += read
		}
		if *out.ScannedCount == p.maxItems || size >= pageBytes || loaded >= pageLoadedBytes || work >= pageWork || p.segment.exhausted() {
			out.LastEvaluatedKey = p.segment.lastKey(item.Only(s.positionNames))
		}
		return out.LastEvaluatedKey == nil && failed == nil
	}
	var err error
	if span.Collection, span.Index = s.table.name, s.index; p.segment != nil {
		err = r.WalkShare(c.ctx, span, p.segment.wants, visit)
	} else {
		err = r.Walk(c.ctx, span, visit)
	}
	if meter, at := p.meter(), plainRead(p.ConsistentRead); meter != nil {
		meter.charge(p.TableName, s, at.cost(size), at)
		out.ConsumedCapacity = meter.only()
	}
	return out, cmp.Or(err, failed)
}

// take adds an item to the page if it passes the filter, and returns the bytes that the item counts towards the
// page's size and the consumed capacity. A local index can return attributes that it does not project, as in
// DynamoDB.
func (p *pager) take(out *page, s *source, item dynamo.Item, work *expression.Work) (int, error) {
	shown := item
	if s.projected != nil && p.Select != allAttributes && (s.global || p.projection == nil) {
		shown = item.Only(s.projected)
	}
	if s.global {
		item = shown
	}
	held, err := p.filter.Holds(item, work)
	if *out.ScannedCount++; held {
		if *out.Count++; out.Items != nil {
			out.Items = append(out.Items, p.projection.Apply(shown))
		}
	}
	return shown.Size(), err
}
