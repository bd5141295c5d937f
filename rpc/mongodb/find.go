package mongodb

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lapse/lapse/fsm/query"
	"github.com/lapse/lapse/model/access"
	"github.com/lapse/lapse/model/document"
	"github.com/lapse/lapse/model/filter"
	"github.com/lapse/lapse/rpc/mongodb/code"
	"github.com/lapse/lapse/rpc/mongodb/mql"
	"github.com/lapse/lapse/rpc/mongodb/value"
	"github.com/lapse/lapse/rpc/mongodb/wire"
)

// source finishes reading the arguments, and returns a source of the documents that match.
func (c *call) source(p *mql.Parser, spec, order bson.Raw) (_ *source, err error) {
	hint := c.hint()
	collection, err := c.collection()
	if err != nil {
		return nil, err
	}
	s, err := c.newSource(p, collection, spec)
	if err != nil {
		return nil, err
	}
	if name, _ := value.First(hint); name == "$natural" && value.Count(order) == 0 {
		order = hint.Value
	} else if hint.Type != 0 {
		err = s.read(c.ctx, func(r *query.Reader) error { return s.applyHint(r, hint) })
	}
	if err == nil {
		s.sort, err = p.Sort(order)
	}
	return s, err
}

// newSource returns a source of a collection's documents that match a filter, as the call's transaction sees them if
// it has one. The caller must close its memory.
func (c *call) newSource(p *mql.Parser, collection string, spec bson.Raw) (*source, error) {
	selected, err := newSelection(p, collection, spec)
	if err != nil {
		return nil, err
	}
	return &source{selection: selected, node: c.Node, txn: c.txn, memory: c.openAccount()}, nil
}

// cursor returns a cursor over rows that are derived from the source.
func (s *source) cursor(rows mql.Stream) *cursor {
	fill := fillFrom(rows)
	return &cursor{namespace: s.collection, need: access.Read(s.collection), memory: s.memory, fill: func(ctx context.Context, b *wire.Batch) (bool, error) {
		defer s.endBatch()
		s.expect(b.MaxCount)
		return fill(ctx, b)
	}}
}

// rowsNeeded returns how many rows a query with a skip and a limit has to read, or 0 if it has to read all of them.
func rowsNeeded(skip, limit int64) int64 {
	if limit == 0 || skip > math.MaxInt64-limit {
		return 0
	}
	return skip + limit
}

func find(c *call) (*value.Doc, error) {
	projection, skip, limit := c.object("projection"), c.count("skip"), c.count("limit")
	size, single, noTimeout := c.countOr("batchSize", firstBatch), c.flag("singleBatch"), c.flag("noCursorTimeout")
	c.ignore("allowDiskUse", "allowPartialResults", "oplogReplay")
	tailable, awaits := c.flag("tailable"), c.flag("awaitData")
	c.refuse("min", "max", "returnKey", "showRecordId")
	p := c.queryParser()
	s, err := c.source(p, c.object("filter"), c.object("sort"))
	if err != nil {
		return nil, err
	}
	project, err := p.Projection(projection, s.filter)
	if err != nil {
		return nil, err
	}
	switch {
	case awaits && !tailable:
		return nil, code.FailedToParse.Errorf("awaitData needs tailable")
	case tailable && single:
		return nil, code.BadValue.Errorf("a tailable cursor cannot have singleBatch")
	case tailable:
		return c.tail(&tail{source: s, project: project, awaits: awaits, skip: skip, limit: limit}, size)
	}
	rows, _ := s.open(rowsNeeded(skip, limit))
	open := s.cursor(rows.Window(skip, limit).Map(project))
	if noTimeout {
		open.idle = sessionMinutes * time.Minute
	}
	// Close the cursor with the batch that reaches the limit, or with the only batch, so that the client needs no
	// getMore to find the end.
	if fill := open.fill; single || limit > 0 && limit <= size {
		open.fill = func(ctx context.Context, b *wire.Batch) (bool, error) {
			if single {
				b.MaxBytes = value.Largest // No getMore follows, so the only batch may be as large as in MongoDB.
			}
			more, err := fill(ctx, b)
			limit -= int64(b.Count)
			return more && !single && limit > 0, err
		}
	}
	return c.answer(open, size)
}

func count(c *call) (*value.Doc, error) {
	skip := c.count("skip")
	limit, _, _ := document.Integer(c.number("limit"))
	c.ignore("fields")
	s, err := c.source(c.queryParser(), c.object("query"), nil)
	if err != nil {
		return nil, err
	}
	n, err := s.count(c.ctx)
	// A negative limit counts as its absolute value. The absolute value of MinInt64 does not fit in an int64, so
	// that limit is ignored.
	if n = max(n-skip, 0); limit != 0 && limit != math.MinInt64 {
		n = min(n, max(limit, -limit))
	}
	return value.With("n", value.Int(n)), err
}

// count returns the number of matching documents. Unless the filter lists _ids or the source is in a transaction, it
// counts in one read, and without a filter reads no record.
func (s *source) count(ctx context.Context) (n int64, err error) {
	if s.listed || s.txn != nil {
		err = mql.Stream(s.next).Each(ctx, func(*mql.Row) error { n++; return nil })
		return n, err
	}
	err = s.read(ctx, func(r *query.Reader) error {
		counted, err := r.Count(ctx, s.selection.scan().Selection)
		n = int64(counted)
		return err
	})
	return n, err
}

func distinct(c *call) (*value.Doc, error) {
	c.require("key")
	key := c.text("key")
	p := c.queryParser()
	s, err := c.source(p, c.object("query"), nil)
	if err != nil {
		return nil, err
	}
	defer s.memory.Close()
	path, err := mql.Path(key)
	if err != nil {
		return nil, err
	}
	found, size := map[string]bson.RawValue{}, 0
	note := func(v bson.RawValue) error {
		identity := p.Collation.Identity(v)
		if _, seen := found[identity]; seen {
			return nil
		}
		found[identity] = bson.RawValue{Type: v.Type, Value: slices.Clone(v.Value)}
		// The 8 bytes are an allowance for the type and the index that precede an element of an array.
		if size += len(v.Value) + 8; size > value.Largest {
			return code.Code(17217).Errorf("the distinct values come to more than %d MiB; use $group", value.Largest>>20)
		}
		return s.memory.Take((&mql.Row{Doc: v.Value}).Size() + len(identity))
	}
	err = mql.Stream(s.next).Each(c.ctx, func(row *mql.Row) (err error) {
		if costly := filter.Values(row.Doc, path, new(filter.Work), func(v bson.RawValue) bool {
			values := value.Elements(v)
			if v.Type != bson.TypeArray && v.Type != 0 {
				values = []bson.RawValue{v}
			}
			for i := 0; i < len(values) && err == nil; i++ {
				err = note(values[i])
			}
			return err == nil
		}); costly != nil {
			return code.BadValue.Errorf("%v", costly)
		}
		return err
	})
	var values value.List
	for _, identity := range slices.Sorted(maps.Keys(found)) {
		values.Add(found[identity])
	}
	return value.With("values", values.Value()), err
}
