package mongodb

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/model/index"
	"github.com/lapse/lapse/model/limit"
	"github.com/lapse/lapse/model/mongoid"
	"github.com/lapse/lapse/model/pb"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/records"
)

// pageBytes is the size of a page of records: one read stops once it has loaded this many bytes.
const pageBytes = 1 << 20

// selection is the documents of a collection that match a filter.
type selection struct {
	collection string
	filter     *mql.Filter
	// indexed is set if a hint names a sparse or partial index. It is the filter that a document must match to be
	// in that index.
	indexed *mql.Filter
	// listed is set if the filter limits _id to a list of values, as $eq and $in do. keys then has the keys of those
	// _ids, in the order of the _ids.
	keys   [][]byte
	listed bool
}

func newSelection(p *mql.Parser, collection string, spec bson.Raw) (*selection, error) {
	f, err := p.Filter(spec)
	if err != nil {
		return nil, err
	}
	s := &selection{collection: collection, filter: f}
	s.keys, s.listed = mongoid.ListedBy(f.Core.Terms())
	// No record has a key beyond the limit, so such keys are dropped. The rest are sorted by _id, without repeats.
	if s.keys = slices.DeleteFunc(s.keys, func(key []byte) bool { return len(key) > limit.Key }); len(s.keys) > 1 {
		byID := make(map[string][]byte, len(s.keys))
		for _, key := range s.keys {
			byID[string(mongoid.SortKey(key))] = key
		}
		s.keys = s.keys[:0]
		for _, id := range slices.Sorted(maps.Keys(byID)) {
			s.keys = append(s.keys, byID[id])
		}
	}
	return s, nil
}

// onlyKey returns the key of the only record that can match, or nil if several can.
func (s *selection) onlyKey() []byte {
	if len(s.keys) == 1 {
		return s.keys[0]
	}
	return nil
}

func (s *selection) matches(doc bson.Raw) (bool, error) {
	if s.indexed != nil {
		if matched, err := s.indexed.Match(doc); !matched {
			return false, err
		}
	}
	return s.filter.Match(doc)
}

// scan returns a scan of the selected records, in an order that depends only on their keys.
func (s *selection) scan() query.Scan {
	scan := query.Scan{Selection: query.Selection{Collection: s.collection, KeysAreIDs: true}}
	if !s.filter.Empty() || s.indexed != nil {
		scan.Filter, scan.Match = s.filter.Core, func(key []byte, r *pb.StoredRecord) (bool, error) {
			return s.matches(records.ToDocument(key, r.Body, r.Document))
		}
	}
	return scan
}

// plan returns the cheapest scan of the selection. ordered is set if that scan returns the records in the order of
// the sort's first field.
func (s *selection) plan(r *query.Reader, sort mql.Sort) (_ query.Scan, ordered bool, _ error) {
	scan, settings := s.scan(), r.Settings(s.collection)
	switch {
	// No scan gives the order of a collation, so the caller has to sort.
	case len(sort) > 0 && sort[0].Collation != nil:
	case len(sort) > 0 && sort[0].Name() == "_id" && s.listed:
		scan.Reverse = sort[0].Reverse
		return scan, true, nil
	case s.listed || settings == nil:
	// A capped collection is read in order of insertion, if the sort is $natural or there is none.
	case settings.Cap != nil && (len(sort) == 0 || sort[0].Path == nil):
		// Without a sort, an index that narrows the filter is used, as in MongoDB.
		if scan.AnyOrder = len(sort) == 0; scan.AnyOrder && scan.Filter != nil {
			if plan, err := r.Explain(scan); err != nil || plan.Index != "" || len(plan.Branches) > 0 {
				return scan, false, err
			}
		}
		scan.Filter, scan.AnyOrder, scan.Sort, scan.Reverse = nil, false, index.Natural, len(sort) > 0 && sort[0].Reverse
		return scan, len(sort) > 0, nil
	case len(sort) > 0 && sort[0].Path != nil:
		sorted := scan
		sorted.Sort, sorted.Reverse = sort[0].Name(), sort[0].Reverse
		plan, err := r.Explain(sorted)
		if err == nil && !plan.Sorts && plan.Bounded == 0 && sorted.Sort != "_id" {
			// If the filter selects few records, sorting them costs less than reading a whole index to get them in
			// order.
			plan.Sorts, err = s.isNarrow(r)
		}
		if err != nil || !plan.Sorts {
			return sorted, true, err
		}
	}
	scan.AnyOrder = true
	return scan, false, nil
}

// isNarrow reports whether the filter is likely to select few records: it bounds _id on both sides, or has an $or
// that indexes serve.
func (s *selection) isNarrow(r *query.Reader) (bool, error) {
	if ids := mongoid.IntervalOf(s.filter.Core.Terms()); ids.Low.Type != 0 && ids.High.Type != 0 {
		return true, nil
	}
	if !slices.ContainsFunc(s.filter.Core.Terms(), func(t filter.Term) bool { return t.Operator == "$or" }) {
		return false, nil
	}
	scan := s.scan()
	scan.AnyOrder = true
	plan, err := r.Explain(scan)
	return len(plan.Branches) > 0, err
}

// page reads one page of a scan. If the filter lists its _ids, it looks up each of their keys instead of scanning.
func (s *selection) page(ctx context.Context, r *query.Reader, scan query.Scan) (page query.Page, _ error) {
	if !s.listed {
		return r.Scan(ctx, scan)
	}
	next, step := 0, 1
	if scan.Reverse {
		next, step = len(s.keys)-1, -1
	}
	if scan.After != nil {
		last, _ := slices.BinarySearchFunc(s.keys, mongoid.SortKey(scan.After), func(key, id []byte) int { return bytes.Compare(mongoid.SortKey(key), id) })
		next = last + step
	}
	for read, size := 0, 0; 0 <= next && next < len(s.keys); read, next = read+1, next+step {
		if read == limit.PageRecords || size > pageBytes || len(page.Records) == scan.Limit {
			page.Cursor = s.keys[next-step]
			break
		}
		record, err := records.LookUp(r, s.collection, s.keys[next])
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
	matched, err := s.matches(records.Document(record))
	if matched {
		page.Records, page.Cursors = append(page.Records, record), append(page.Cursors, record.Key)
	}
	return err
}
