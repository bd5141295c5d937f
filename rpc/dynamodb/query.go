package dynamodb

import (
	"cmp"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/dynamo/expression"
)

type queryRequest struct {
	paging
	KeyConditionExpression     *string
	KeyConditions, QueryFilter map[string]expression.Comparison
	ScanIndexForward           *bool
}

func (c *call) query(in *queryRequest) ([]byte, error) {
	scope := in.scope()
	condition := scope.KeyCondition(in.KeyConditionExpression, in.KeyConditions)
	p, err := in.pager(scope, "QueryFilter", in.QueryFilter)
	if err != nil {
		return nil, err
	}
	if condition == nil {
		return nil, dynamo.Invalid("Either the KeyConditions or KeyConditionExpression parameter must be specified in the request.")
	}
	terms, err := condition.Terms()
	if err != nil {
		return nil, err
	}
	return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) {
		s, err := p.open(r, t)
		if err != nil {
			return nil, err
		}
		selected, err := in.keyRange(s, terms)
		if err != nil {
			return nil, err
		}
		if err := s.checkFilter(p.filter); err != nil {
			return nil, err
		}
		return c.page(r, p, s, selected)
	})
}

// checkFilter refuses a query's filter that names an attribute of the key. DynamoDB allows that only in a scan.
func (s *source) checkFilter(filter *expression.Condition) error {
	for _, name := range filter.Attributes() {
		switch {
		case slices.ContainsFunc(s.key, func(a dynamo.KeyAttribute) bool { return a.Name == name }):
			return dynamo.Invalid("Filter Expression can only contain non-primary key attributes: Primary key attribute: %s", name)
		case s.global && s.projected != nil && !s.projected[name]:
			return invalidParameter("Secondary index %s does not project one or more filter attributes: [%.255s]", s.index, name)
		}
	}
	return nil
}

func (in *queryRequest) keyRange(s *source, terms map[string]expression.Term) (query.Range, error) {
	span, err := s.span(terms)
	selected := query.Range{From: span.Start, To: span.End, Reverse: in.ScanIndexForward != nil && !*in.ScanIndexForward}
	if err != nil || in.ExclusiveStartKey == nil {
		return selected, err
	}
	switch position, err := s.position(in.ExclusiveStartKey); {
	case err != nil:
		return selected, err
	case !span.Contains(position):
		return selected, dynamo.Invalid("The provided starting key is outside query boundaries based on provided conditions")
	case selected.Reverse:
		selected.To = position
	default:
		selected.From = following(position)
	}
	return selected, nil
}

type scanRequest struct {
	paging
	ScanFilter             map[string]expression.Comparison
	Segment, TotalSegments *int
}

func (c *call) scan(in *scanRequest) ([]byte, error) {
	p, err := in.pager(in.scope(), "ScanFilter", in.ScanFilter)
	switch {
	case err != nil:
	case (in.Segment == nil) != (in.TotalSegments == nil):
		err = dynamo.Invalid("Segment and TotalSegments are given together, or not at all")
	case in.Segment != nil:
		err = cmp.Or(within("TotalSegments", *in.TotalSegments, 1, maxSegments), within("Segment", *in.Segment, 0, *in.TotalSegments-1))
	}
	if err != nil {
		return nil, err
	}
	return c.readTable(in.TableName, func(r *query.Reader, t *table) (any, error) {
		s, err := p.open(r, t)
		if err != nil {
			return nil, err
		}
		position := s.position
		if in.Segment != nil {
			p.segment = &segment{source: s, number: *in.Segment, total: *in.TotalSegments}
			position = p.segment.position
		}
		var span query.Range
		if in.ExclusiveStartKey != nil {
			start, err := position(in.ExclusiveStartKey)
			if err != nil {
				return nil, err
			}
			span.From = following(start)
		}
		return c.page(r, p, s, span)
	})
}
