package mongodb

import (
	"bytes"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
)

// pageBytes is the size after which no more records are read at once.
const pageBytes = 1 << 20

// selection is the documents of a collection that match a filter.
type selection struct {
	collection string
	filter     *mql.Filter
	// If listed is set, the filter matches no _id but those of keys, which is sorted.
	keys   [][]byte
	listed bool
	// from and to bound the keys, if the filter allows only a range of ObjectIds.
	from, to []byte
}

func newSelection(p *mql.Parser, collection string, spec bson.Raw) (*selection, error) {
	f, err := p.Filter(spec)
	if err != nil {
		return nil, err
	}
	s := &selection{collection: collection, filter: f}
	for _, t := range f.Core.Terms() {
		if t.Path == "_id" && !s.listed {
			s.narrow(t)
		}
	}
	return s, nil
}

func (s *selection) narrow(t filter.Term) {
	switch list := value.Elements(t.Argument); {
	case t.Operator == "$eq":
		s.list([]bson.RawValue{t.Argument})
	case t.Operator == "$in" && !slices.ContainsFunc(list, func(v bson.RawValue) bool { return v.Type == bson.TypeRegex }):
		s.list(list)
	case t.Argument.Type != bson.TypeObjectID:
	case t.Operator == "$gt" || t.Operator == "$gte":
		s.from = []byte(t.Argument.ObjectID().Hex())
	case t.Operator == "$lt" || t.Operator == "$lte":
		s.to = []byte(t.Argument.ObjectID().Hex() + "\x00")
	}
}

func (s *selection) list(ids []bson.RawValue) {
	for _, id := range ids {
		if key, err := mongoid.Key(id); err == nil && len(key) <= limit.Key {
			s.keys = append(s.keys, key)
		}
	}
	slices.SortFunc(s.keys, bytes.Compare)
	s.keys, s.listed = slices.CompactFunc(s.keys, bytes.Equal), true
}

// onlyKey returns the key of the only record that can match, or nil if several can.
func (s *selection) onlyKey() []byte {
	if len(s.keys) == 1 {
		return s.keys[0]
	}
	return nil
}

func (s *selection) matches(r *pb.Record) (bool, error) {
	return s.filter.Match(toDocument(r.Key, r.Body, r.Document))
}

// scan returns a scan of the selected records in order of key.
func (s *selection) scan() query.Scan {
	scan := query.Scan{Selection: query.Selection{Collection: s.collection, From: s.from, To: s.to}}
	if !s.filter.Empty() {
		scan.Filter, scan.Match = s.filter.Core, func(key []byte, r *pb.StoredRecord) (bool, error) {
			return s.filter.Match(toDocument(key, r.Body, r.Document))
		}
	}
	return scan
}

// plan returns the cheapest scan, and whether it gives the records in the order of a sort's first field.
func (s *selection) plan(r *query.Reader, sort mql.Sort) (_ query.Scan, ordered bool, _ error) {
	scan := s.scan()
	if len(sort) > 0 && sort[0].Path != nil && !s.listed && r.Settings(s.collection) != nil {
		ordered := scan
		if ordered.Reverse = sort[0].Reverse; sort[0].Name() == "_id" && (s.from != nil || s.to != nil) {
			return ordered, true, nil
		}
		ordered.Sort = sort[0].Name()
		if way, err := r.Explain(ordered); err != nil || !way.Sorts {
			return ordered, true, err
		}
	}
	scan.AnyOrder = true
	return scan, false, nil
}

// page reads one page of a scan. If the keys are listed, it gets each of them instead.
func (s *selection) page(ctx context.Context, r *query.Reader, scan query.Scan) (page query.Page, _ error) {
	if !s.listed {
		return r.Scan(ctx, scan)
	}
	next, found := slices.BinarySearchFunc(s.keys, scan.After, bytes.Compare)
	if found {
		next++
	}
	size := 0
	for i, key := range s.keys[next:] {
		if i == limit.PageRecords || size > pageBytes || len(page.Records) == scan.Limit {
			page.Cursor = s.keys[next+i-1]
			break
		}
		record, err := lookUp(r, s.collection, key)
		if size += len(record.GetBody()); err == nil {
			err = s.addIfMatching(&page, record)
		}
		if err != nil {
			return page, err
		}
	}
	return page, nil
}

// addIfMatching adds a record, which may be nil, to a page if it matches.
func (s *selection) addIfMatching(page *query.Page, record *pb.Record) error {
	if record == nil {
		return nil
	}
	matched, err := s.matches(record)
	if matched {
		page.Records, page.Cursors = append(page.Records, record), append(page.Cursors, record.Key)
	}
	return err
}
