package dynamodb

import (
	"maps"
	"slices"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/dynamo"
	"github.com/lapse/lapse/model/dynamo/expression"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/pb"
)

// source is what a query or a scan reads: a table, or one of its indexes.
type source struct {
	table *table
	// index is empty for the table.
	index  string
	global bool
	// key is the key's attributes. hashes is how many of them, from the first, are hash attributes.
	key    []dynamo.KeyAttribute
	hashes int
	// positionNames are the attributes that determine an item's position, which is the key of its record or of its
	// index entry. They are the key attributes of the table and of the index. projected are the attributes that
	// the index returns, or nil if it returns all.
	positionNames, projected map[string]bool
}

func (t *table) source(r *query.Reader, indexName string) (*source, error) {
	if indexName == "" {
		return &source{table: t, key: t.key, hashes: 1, positionNames: t.keyNames}, nil
	}
	s, stored := t.indexSource(indexName), storedIndex(r, t.name, indexName)
	switch {
	case s == nil || stored == nil:
		return nil, dynamo.Invalid("The table does not have the specified index: %.255s", indexName)
	case stored.State == pb.Index_STATE_FAILED:
		return nil, dynamo.Invalid("the index %s could not be built, so delete it: %s", indexName, stored.Problem)
	case stored.State != pb.Index_STATE_READY:
		return nil, dynamo.Invalid("Cannot read from backfilling global secondary index: %s", indexName)
	}
	return s, nil
}

// indexSource returns the source for an index, or nil if the table's definition has no such index.
func (t *table) indexSource(name string) *source {
	if i := slices.IndexFunc(t.indexSources, func(s *source) bool { return s.index == name }); i >= 0 {
		return t.indexSources[i]
	}
	return nil
}

func (t *table) newIndexSource(x indexDefinition) *source {
	s := &source{
		table: t, index: x.IndexName,
		key: t.attributesOf(x.KeySchema), hashes: hashes(x.KeySchema), positionNames: maps.Clone(t.keyNames),
	}
	for _, a := range s.key {
		s.positionNames[a.Name] = true
	}
	if x.Projection.ProjectionType != "ALL" {
		s.projected = maps.Clone(s.positionNames)
		for _, name := range x.Projection.NonKeyAttributes {
			s.projected[name] = true
		}
	}
	return s
}

// maxKeyBytes returns DynamoDB's limit on the size of a key attribute's value. position is the attribute's index
// in s.key.
func (s *source) maxKeyBytes(position int) int {
	if position < s.hashes {
		return dynamo.LongestHash
	}
	return dynamo.LongestRange
}

// indexesItem reports whether DynamoDB would have an item in the index. The stored index can have more items, because it
// allows range values up to the limit for hash values. Making the stored index stricter would need a new format.
func (s *source) indexesItem(item dynamo.Item) bool {
	for i, a := range s.key {
		if v := item.Get(a.Name); v.Type() != a.Type || a.Check(v, s.maxKeyBytes(i)) != nil {
			return false
		}
	}
	return true
}

// project returns the attributes of an item that the index holds.
func (s *source) project(item dynamo.Item) dynamo.Item {
	if s.projected == nil {
		return item
	}
	return item.Only(s.projected)
}

// itemIn returns a record as an item, or nil if it is not one of the source's items.
func (s *source) itemIn(key []byte, record *pb.StoredRecord) dynamo.Item {
	item := s.table.key.ItemIn(key, record.Body, record.Document)
	if item == nil || s.index != "" && !s.indexesItem(item) {
		return nil
	}
	return item
}

// position converts an ExclusiveStartKey into a position in the table or index. Its item need not exist.
func (s *source) position(start dynamo.Item) ([]byte, error) {
	key, err := s.table.key.Record(start)
	entry := dynamo.IndexKey(s.key).Entry(start)
	if err != nil || entry == nil || start.Len() != len(s.positionNames) {
		return nil, dynamo.Invalid("The provided starting key is invalid: The provided key element does not match the schema")
	}
	if s.index == "" {
		return key, nil
	}
	return append(entry, key...), nil
}

// span returns exactly the positions that a key condition selects.
func (s *source) span(terms map[string]expression.Term) (index.Range, error) {
	var span index.Range
	used := 0
	for i, a := range s.key {
		term, given := terms[a.Name]
		if i < s.hashes && !given {
			return span, dynamo.Invalid("Query condition missed key schema element: %s", a.Name)
		} else if !given {
			break
		}
		if i < s.hashes && term.Operator != expression.Equal {
			return span, dynamo.Invalid("Query key condition not supported: %s is a hash key, which needs =", a.Name)
		}
		for _, v := range term.Values {
			if v.Type() != a.Type {
				return span, invalidParameter("Condition parameter type does not match schema type: %s is of type %s", a.Name, a.Type)
			}
			if err := a.Check(v, s.maxKeyBytes(i)); err != nil {
				return span, err
			}
		}
		if span, used = s.narrow(span, i, term), used+1; term.Operator != expression.Equal {
			break
		}
	}
	if used < len(terms) {
		return span, dynamo.Invalid("Query key condition not supported: it names an attribute that is not the next of the key")
	}
	return span, nil
}

// narrow returns the part of the range all in which the key attribute s.key[attribute] satisfies term. Each
// earlier attribute of the key must have a single value throughout the range.
func (s *source) narrow(all index.Range, attribute int, term expression.Term) index.Range {
	prefix := slices.Clip(all.Start)
	equal := func(v dynamo.Value) index.Range {
		if s.index != "" {
			return index.Prefixed(dynamo.AppendEntryPart(prefix, v))
		}
		key := s.table.key.AppendPart(prefix, attribute, v)
		if attribute < len(s.key)-1 {
			return index.Prefixed(key)
		}
		return index.Range{Start: key, End: following(key)}
	}
	switch v := term.Values[0]; term.Operator {
	case expression.Less:
		all.End = equal(v).Start
	case expression.AtMost:
		all.End = equal(v).End
	case expression.Greater:
		all.Start = equal(v).End
	case expression.AtLeast:
		all.Start = equal(v).Start
	case expression.Between:
		all = index.Range{Start: equal(v).Start, End: equal(term.Values[1]).End}
	case expression.BeginsWith:
		// In an index, the prefix to look for is the encoding of v without its terminator. In a table's key the
		// range attribute comes last, so the key for v is itself the prefix.
		if all = index.Prefixed(dynamo.AppendEntryStart(prefix, v)); s.index == "" {
			all = index.Prefixed(equal(v).Start)
		}
	default:
		all = equal(v)
	}
	return all
}

// following returns the lowest position above the given one.
func following(position []byte) []byte { return append(slices.Clip(position), 0) }
